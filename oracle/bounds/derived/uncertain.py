"""An array that says, for each element, where a right kernel's value may lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....problems import Array, Shape
from ..rounding import LARGEST, Interval, U
from .arithmetic import F32, is_float
from .grid import Grid, either, grid_of
from .refusal import no_rule, refusal

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}  # by the name of the NumPy function or method

_FOLDS = {
    "reduce": {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"},
    "accumulate": {"add": "cumsum", "multiply": "cumprod", "maximum": "cummax", "minimum": "cummin"},
}
_FOLDS["reduce"]["logaddexp"], _FOLDS["accumulate"]["logaddexp"] = "logsumexp", "logcumsumexp"
_KEEP_IT = (
    "keep it an array: fill np.zeros_like(x, shape=...) and not np.zeros(...), join parts with np.stack, "
    "choose with np.where, and use NumPy's functions and not math's"
)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass(slots=True)
class Facts:
    """What holds for all of an array. Its views share them, so that a write through one reaches all."""

    grid: Grid | None = None  # if so, the radius applies only once an inexact step follows
    is_certain: bool = False  # the radius is 0
    is_tame: bool = True  # nothing is NaN, infinite, unbounded or too large for float32
    is_computed: bool = True  # and not yet rounded to the input's type
    summed: int = 0  # the terms in each element, if this is a matrix product
    open_terms: int = 0  # the same, also once it has been scaled or added to

    def joined(self, other: "Facts") -> "Facts":
        return Facts(
            either(self.grid, other.grid),
            self.is_certain and other.is_certain,
            self.is_tame and other.is_tame,
            self.is_computed or other.is_computed,
        )


class Uncertain(NDArrayOperatorsMixin):
    """A kernel's value lies within `radius` of `value`.

    An infinite radius admits anything, NaN included. A NaN or an infinity with radius 0 is certain. An
    interval that reaches past float32's range also admits the infinity on that side.
    """

    __slots__ = ("candidates", "dtype", "facts", "radius", "value")

    def __init__(self, value: Array, radius: Array, facts: Facts, dtype: np.dtype[Any] = F32) -> None:
        self.value, self.radius, self.facts = np.asarray(value), np.asarray(radius), facts
        self.dtype = dtype  # only what the reference sees; the arithmetic is float32's
        self.candidates: Array | None = None  # of an argmax: along a last axis, the indices that it may be

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def T(self) -> "Uncertain":
        return self.moved(np.transpose)

    @property
    def mT(self) -> "Uncertain":
        return self.moved(np.matrix_transpose)

    @property
    def is_exact(self) -> bool:
        return self.facts.is_certain or self.facts.grid is not None

    def ends(self) -> Interval:
        """For a step that rounds."""
        if self.facts.is_certain:
            return self.value, self.value
        return self.value - self.radius, self.value + self.radius

    def limits(self) -> Interval:
        """For a step that only reads the value, such as a comparison."""
        return (self.value, self.value) if self.is_exact else self.ends()

    def moved(self, move: Callable[[Array], Array]) -> "Uncertain":
        value, facts = np.asarray(move(self.value)), self.facts
        if not np.may_share_memory(value, self.value):
            facts = replace(facts)
        return Uncertain(value, move(self.radius), facts, self.dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name, out = ufunc.__name__, options.pop("out", (None,))[0]
        if method == "outer":
            inputs = (inputs[0][(..., *[None] * np.ndim(inputs[1]))], inputs[1])
        elif method != "__call__":
            name = _FOLDS.get(method, {}).get(name, f"{name}.{method}")
            options = options if method == "at" else {"axis": 0} | options
        if method == "__call__" and out is not None and "where" in options:
            return _deliver(apply("where", options.pop("where"), apply(name, *inputs, **options), out), out)
        return _deliver(apply(name, *inputs, **options), out)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        out = options.pop("out", None)
        return _deliver(apply(function.__name__, *arguments, **options), out)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name == "as_stored" or hasattr(np.ndarray, name)):
            raise AttributeError(f"an array has no attribute {name!r}")
        if f".{name}" not in RULES and name not in RULES:
            raise no_rule(f".{name}")
        step = f".{name}" if f".{name}" in RULES else name
        return lambda *arguments, **options: apply(step, self, *arguments, **options)

    def __getitem__(self, index: Any) -> Any:
        return RULES["getitem"](self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        RULES["setitem"](self, index, values)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"{self.value} ± {self.radius}"

    def __bool__(self) -> bool:
        return bool(decided(self != 0, "a branch"))

    def _escape(self, *_: Any, **__: Any) -> NoReturn:
        if not is_float(self.dtype):
            decided(self, "a plain number")
        raise refusal("a value becomes a plain array or number here, which would drop its error", _KEEP_IT)

    __array__ = __float__ = __int__ = __index__ = __complex__ = item = tolist = _escape


def apply(name: str, *arguments: Any, **options: Any) -> Any:
    if name not in RULES:
        raise no_rule(name)
    dtype = options.pop("dtype", None) if "dtype" in options and not name.endswith("_like") else None
    if name.endswith("astype") and dtype is not None:
        return RULES[name](*arguments, dtype, **options)
    try:
        result = RULES[name](*arguments, **options)
    except TypeError:
        try:
            signature(RULES[name]).bind(*arguments, **options)
        except TypeError as mismatch:
            raise no_rule(f"{name} with these arguments ({mismatch})") from None
        raise
    return result if dtype is None else RULES["astype"](lift(result), dtype)


def _deliver(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if isinstance(result, Uncertain) and not isinstance(out, Uncertain):
        raise refusal("this writes into a plain array, which would drop the error", _KEEP_IT)
    out[...] = result
    return out


def decided(choice: Any, use: str) -> Any:
    """Comparisons and indices are plain arrays unless rounding could change them."""
    if isinstance(choice, Uncertain):
        raise refusal(
            f"{use} depends on a near-tie, which a right kernel may decide either way",
            "compute both sides and choose with where, or pass the choice in as an operand",
        )
    return choice


def is_tame(sizes: Array) -> bool:
    return bool(sizes.max(initial=0) <= LARGEST)


def given(array: Array) -> Uncertain:
    """An operand, which the kernel receives exactly."""
    value = np.array(array, np.float64, order="C")
    facts = Facts(grid_of(value), True, is_tame(np.abs(value)), False)
    return Uncertain(value, np.zeros(value.shape), facts, array.dtype if is_float(array.dtype) else F32)


def lift(x: Any) -> Uncertain:
    """A constant that float32 cannot hold is rounded, and may have been computed in float32."""
    if isinstance(x, Uncertain):
        return x
    if isinstance(x, list | tuple) and any(isinstance(each, Uncertain) for each in x):
        return lift(RULES["stack"](x))
    if np.iscomplexobj(x):
        raise no_rule("complex numbers")
    constant = given(np.asarray(x))
    if not constant.facts.grid:
        value = constant.value
        if (rounds := np.isfinite(value) & (value != value.astype(np.float32))).any():
            constant.radius = np.where(rounds, 2 * U * np.abs(value), 0.0)
            constant.facts.is_certain, constant.facts.is_computed = False, True
    return constant


def seen_dtype(*operands: Any) -> np.dtype[Any]:
    dtypes = {each.dtype for each in operands if isinstance(each, Uncertain)}
    return dtypes.pop() if len(dtypes) == 1 and is_float(next(iter(dtypes))) else F32


def between(low: Array, high: Array) -> Interval:
    """The middle and the radius. Equal infinities, or two NaNs, are certain."""
    # The excess covers float64's own rounding, which loses the smaller of two very unequal ends.
    value, radius = low / 2 + high / 2, np.abs(high - low) * (0.5 + 2.0**-51)
    if np.isfinite(radius).all():
        return value, radius
    is_known, agree = np.isfinite(radius), (low == high) | (np.isnan(low) & np.isnan(high))
    return np.where(is_known | agree, value, 0), np.where(is_known, radius, np.where(agree, 0, np.inf))


def spanning(low: Array, high: Array, facts: Facts, dtype: np.dtype[Any]) -> Uncertain:
    value, radius = (np.asarray(each, order="C") for each in between(low, high))
    facts.is_tame = is_tame(np.abs(value) + radius)
    return Uncertain(value, radius, facts, dtype)
