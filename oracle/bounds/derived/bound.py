"""Running a reference on uncertain operands, and reading the admissible values from its result."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from math import log, sqrt
from typing import Any, Literal

import numpy as np

from ....problems import Array, dtype_name
from ...errors import GateError
from ...model.call import Call
from ..bound import Admissible, Bound, magnitude
from ..contracts import ALLOWANCES, FP8_INTERVALS, ONLY, STRICT, TELLING, Contract
from ..multilinear import FALSE_ALARM
from ..rounding import LARGEST, SMALLEST_NORMAL, SUBNORMAL_CUT, nearest, round_ends, smallest_normal
from .accumulation import FP8_UNIT
from .arithmetic import F32, Arithmetic, current, is_float, using
from .refusal import Refusal
from .uncertain import Facts, Uncertain, given, lift

_SUMS = 2**10  # that one output may depend on, for the union of their chances
_TELLING_SHARE = 1 / 8  # of a typical output
_ROUNDINGS = {"flush_subnormals", "tensor_core", "approximate_exp", "approximate_tanh", "tanh_sigmoid"}


class Derived(Bound):
    def __init__(
        self,
        call: Call,
        outputs: int,
        library: Literal["numpy", "torch"] = "numpy",
        coarsenings: Mapping[str, tuple[str, Callable[[Call], Array]]] | None = None,
    ) -> None:
        super().__init__(call, outputs)
        self.library, self._coarsenings = library, coarsenings or {}
        self._runs: dict[Contract, list[Any]] = {}

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """The input's type: that of the first output if an operand has it, or else of the first operand."""
        operands = (each.dtype for each in self.call.arrays.values())
        dtypes = [each for each in operands if is_float(each) and each.itemsize in (2, 4)]
        return self.call.result_dtype if self.call.result_dtype in dtypes else next(iter(dtypes), F32)

    @cached_property
    def value(self) -> Array:
        return lift(self.results(STRICT)[0]).value

    def results(self, contract: Contract) -> list[Any]:
        """For each output, an uncertain array, or a plain one if it holds integers that are certain."""
        contract = contract - ONLY - TELLING - {"ties_away"} - (FP8_INTERVALS.keys() - self.allowances())
        if contract not in self._runs:
            self._runs = {each: run for each, run in self._runs.items() if each == STRICT}
            confidence = sqrt(2 * log(2 * _SUMS * max(self.outputs, 1) / FALSE_ALARM) / 3)
            with using(Arithmetic(contract, self.storage, confidence)):
                self._runs[contract] = self._checked(self._run(contract))
            self._coarsen(
                dict(zip((each.name for each in self.call.outputs), self._runs[contract], strict=True)),
                contract,
            )
        return self._runs[contract]

    def _coarsen(self, tensors: Mapping[str, Any], contract: Contract) -> None:
        for key, (name, moved) in self._coarsenings.items():
            if key in {"", *contract} and name in tensors:
                _loosen(tensors[name], moved(self.call))

    def _run(self, contract: Contract) -> Any:
        call = self.call
        operands = {name: _operand(array, contract) for name, array in call.arrays.items()}
        self._coarsen(operands, contract)
        positional = [operands.pop(name) for name in call.operation.positional]
        try:
            if self.library == "numpy":
                return self.definition(*positional, **operands, **call.options)
            from .tensors import run_on_tensors

            return run_on_tensors(self.definition, positional, operands, call.options)
        except Refusal as error:
            raise GateError(str(error) if error.is_placed else f"{self._place}: {error}") from None
        except ValueError as error:
            # NumPy reports a failure to convert an element as its own error.
            raise error.__cause__ if isinstance(error.__cause__, GateError) else error from None

    @property
    def _place(self) -> str:
        code = getattr(getattr(self.definition, "forward", self.definition), "__code__", None)
        return f"{code.co_filename}:{code.co_firstlineno}" if code else self.call.operation.name

    def _checked(self, returned: Any) -> list[Any]:
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        shapes = [np.shape(each) for each in results]
        declared = [tuple(each.shape(self.call.problem)) for each in self.call.outputs]
        if shapes != declared or any(each is None for each in results):
            raise GateError(
                f"{self._place}: the reference returns {_listed(shapes)}, but its signature says "
                f"{_listed(declared)}; correct whichever is wrong"
            )
        return results

    @np.errstate(all="ignore")
    def admissible(self, contract: Contract) -> list[Admissible]:
        dtypes = [np.dtype(each.dtype(self.call)) for each in self.call.outputs]
        return [
            _floats(lift(x), dtype, contract) if is_float(dtype) else _integers(x)
            for x, dtype in zip(self.results(contract), dtypes, strict=True)
        ]

    def allowances(self) -> set[str]:
        names = _ROUNDINGS | self._coarsenings.keys()
        if self.storage == F32:
            names |= {"tf32", "bf16_inputs"}
        else:
            names |= {"round_twice", f"{dtype_name(self.storage)}_accumulate"}
        if any(_is_fp8(each.dtype) for each in self.call.arrays.values()):
            names |= FP8_INTERVALS.keys()
        dtypes = [np.dtype(each.dtype(self.call)) for each in self.call.outputs]
        if any(is_float(each) and each.itemsize == 2 for each in dtypes):
            names |= {"ties_away", "truncate"}
        return names & ALLOWANCES.keys()

    @np.errstate(all="ignore")
    def is_too_wide(self, contract: Contract) -> bool:
        """Whether zeros, or the negation, would pass for most of some output."""
        return any(map(_is_too_wide, self.results(contract), self.admissible(contract)))

    def short_of_a_term(self) -> Array:
        """A reference's terms are not known, so this is a result that is off by a quarter."""
        return np.where(self.value == 0, _typical(self.value) or 1.0, 0.75 * self.value)

    @np.errstate(all="ignore")
    def relative_errors(self, got: Array, allowed: Admissible) -> Array | None:
        dtype, radius = np.dtype(self.call.result_dtype), allowed.radius
        if isinstance(radius, float) or not is_float(dtype) or not got.size:
            return None
        rounded = nearest(self.value, dtype).astype(np.float64)
        # The least error that rounds to this value.
        errors = np.where(got == rounded, 0, (got + rounded) / 2 - self.value)
        errors = (got - rounded if dtype.itemsize >= 4 else errors) / radius
        return np.clip(np.nan_to_num(errors, posinf=0, neginf=0), -1, 1).astype(np.float32)


def _is_too_wide(x: Any, allowed: Admissible) -> bool:
    if not isinstance(x, Uncertain) or x.is_exact:
        return False
    if not is_float(x.dtype):
        return bool(2 * np.count_nonzero(x.radius) > x.size)
    # Zeros are right where a value is too small for the output's type.
    size = np.abs(x.value)
    matters = ((allowed.low != 0) | (allowed.high != 0)) & (size + x.radius > 4 * SMALLEST_NORMAL)
    is_loose = matters & (allowed.low <= 0) & (allowed.high >= 0)
    if 2 * np.count_nonzero(is_loose) <= np.count_nonzero(matters):
        return False
    # A few values that are large and tightly held may carry the output, as in a sharp softmax.
    return bool(size[~is_loose & np.isfinite(size)].sum() <= 2 * x.radius.sum())


def _listed(shapes: list[Any]) -> str:
    return f"the shape{'s' * (len(shapes) > 1)} {' and '.join(map(str, shapes))}"


def _operand(array: Array, contract: Contract) -> Any:
    if not is_float(array.dtype):
        return array.copy()  # a reference may write to it
    x = given(array)
    flushes = "flush_subnormals" in contract and array.dtype.itemsize > 1
    cut = SUBNORMAL_CUT * ("tensor_core" in contract and array.dtype.itemsize > 1)
    if _is_fp8(array.dtype) and current().fp8_interval:
        cut = 34 * FP8_UNIT
    if flushes or cut:
        tiny = smallest_normal(array.dtype)
        if (is_tiny := (x.value != 0) & (np.abs(x.value) < tiny)).any():
            _loosen(x, np.where(is_tiny, np.abs(x.value) * flushes + cut * tiny, 0))
    return x


def _loosen(x: Uncertain, moved: Array) -> None:
    x.radius, x.facts = x.radius + moved, Facts(None, False, x.facts.is_tame, False)


def _is_fp8(dtype: np.dtype[Any]) -> bool:
    """Of elements, not of scales."""
    return dtype.name.startswith(("float8_e4", "float8_e5"))


def _typical(values: Array) -> float:
    return float(np.sqrt(np.square(magnitude(np.atleast_1d(values))).mean())) if values.size else 0.0


def _floats(x: Uncertain, dtype: np.dtype[Any], contract: Contract) -> Admissible:
    if dtype.itemsize != 2:
        contract = contract - {"truncate"}
    if x.is_exact:
        least, most = round_ends(x.value, x.value, dtype, contract)
        return Admissible(np.asarray(least), np.asarray(most))
    radius, is_free = x.radius, np.isinf(x.radius)
    if contract >= TELLING:
        room = _TELLING_SHARE * np.maximum(np.nan_to_num(np.abs(x.value)), _typical(x.value))
        is_free = is_free & ~(np.abs(x.value) <= LARGEST)  # where float32 overflows on the way, nothing tells
        radius = np.where(is_free | (room == 0), radius, np.minimum(radius, room))
    low, high = x.value - radius, x.value + radius
    least, most = round_ends(low, high, dtype, contract)
    nan_too = is_free
    if dtype.itemsize == 1:  # a format without infinities overflows to NaN, or saturates
        largest = Arithmetic().format(dtype).largest
        nan_too = nan_too | np.isnan(least) | np.isnan(most)
        least = np.fmin(least, nearest(np.clip(low, -largest, largest), dtype))
        most = np.fmax(most, nearest(np.clip(high, -largest, largest), dtype))
    if not x.facts.is_tame:
        least, most = np.where(is_free, -np.inf, least), np.where(is_free, np.inf, most)
        most = np.where(high > LARGEST, np.inf, most)
    return Admissible(np.asarray(least), np.asarray(most), nan_too, radius)


def _integers(x: Any) -> Admissible:
    if not isinstance(x, Uncertain):
        exact = np.asarray(x)
        return Admissible(exact, exact)
    if x.candidates is not None:
        first = np.asarray(x.candidates.argmax(-1))
        return Admissible(first, first, others=partial(_is_candidate, x.candidates))
    low, high = x.limits()
    return Admissible(np.asarray(np.ceil(low)), np.asarray(np.floor(high)))


def _is_candidate(candidates: Array, got: Array) -> Array:
    index = np.clip(got, 0, candidates.shape[-1] - 1).astype(np.intp)
    is_one: Array = np.take_along_axis(candidates, index[..., None], -1)[..., 0] & (index == got)
    return is_one
