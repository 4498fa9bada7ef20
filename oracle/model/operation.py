"""An operation is all that the gate knows about one primitive. The rest of the gate knows none by name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...problems import DTYPES, FLOATS, Array, Shape
from .common import OUT, THREADS, call_settings, dtype_traits, layout_setting
from .geometry import Geometry
from .registry import OPERATIONS as OPERATIONS
from .registry import Name
from .registry import operation as operation
from .registry import register as register
from .setting import Setting, Trait

if TYPE_CHECKING:
    from .call import Call
    from .case import Case


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Callable[[Any], Shape]  # from the problem
    along: tuple[str, ...]  # the dimension of each leading axis
    labels: Callable[[Any], tuple[str, ...]]  # of its axes, for people
    is_structured: bool = False  # its values mean something together, so none may be repeated or moved
    # The rest is for outputs.
    dtype: Callable[["Call"], np.dtype[Any]] = lambda call: call.options.get("out_dtype", DTYPES[call.dtype])
    option: str = ""  # which asks for it, if it is not always returned

    def axis_of(self, dimension: str, array: Array) -> int | None:
        """A vector in place of the whole tensor has one value for each channel."""
        along = self.along[-1:] if array.ndim == 1 else self.along[: array.ndim]
        return along.index(dimension) if dimension in along else None


@dataclass(frozen=True)
class Data:
    """How an operation's operands are filled."""

    settings: tuple[Setting, ...]
    build: Callable[["Case"], "Call"]
    exact: Callable[[str], str]  # for a dtype, the kind of data that shows most
    plain: tuple[str, ...]  # the kinds with values of ordinary size
    # Where no data is exact: the same case on each kind of data that shows some fault best.
    variants: Callable[["Case"], Iterable["Case"]] | None = None
    large: tuple[
        str, ...
    ] = ()  # the kinds for large cases, each as often as it comes; by default, mostly exact
    further: Callable[["Case"], list["Case"]] = lambda _: []  # what a listed problem needs besides exact data


@dataclass(frozen=True)
class Operation:
    name: str
    definition: Callable[..., Any]
    geometry: Geometry
    operands: tuple[Tensor, ...]  # passed by position
    outputs: tuple[Tensor, ...]
    fixed: tuple[str, ...]  # the keywords that the problem fixes
    problem_of: Callable[..., Any]  # from the operands' shapes and those keywords
    terms: Callable[[Any], int]  # the most that one output sums
    data: Data
    bound: Callable[..., Any]
    options: tuple[Setting, ...] = ()
    optional: tuple[Tensor, ...] = ()  # operands passed by keyword, where the option of that name asks
    factors: tuple[str, ...] = ()  # the operands whose values are multiplied and summed
    dtypes: tuple[str, ...] = FLOATS
    share: float = 1.0  # of a run's effort
    # These are for an operation that has a signature.
    call_of: Callable[..., "Call"] | None = None  # from the operation, a caller's arrays and its keywords
    explain: Callable[["Call", Any, Array], str | None] | None = None  # from a result and its wrong values
    lookalikes: Callable[["Call"], Iterable[tuple[str, "Call"]]] = lambda _: ()  # that a bug may compute

    def __post_init__(self) -> None:
        name = Name(self.name)
        name.operation = self
        object.__setattr__(self, "name", name)

    @property
    def family(self) -> str:
        """A kernel that is marked by `implements` has an operation of its own, named "family.function"."""
        return self.name.partition(".")[0]

    @property
    def has_signature(self) -> bool:
        return self.call_of is not None

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {each.name: each for each in (*self.operands, *self.optional)} | {"out": self.outputs[0]}

    @cached_property
    def positional(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.operands)

    @cached_property
    def keywords(self) -> dict[str, Setting]:
        """The settings that a function may be told of."""
        return {each.name: each for each in (*self.options, OUT, THREADS) if each.role != "gate"}

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """Each is drawn and fitted after those before it."""
        layouts = [layout_setting(name, tensor, self.has_signature) for name, tensor in self.tensors.items()]
        every = (*self.options, OUT, THREADS, *self.data.settings, *layouts, *call_settings(self))
        return {each.name: each for each in every}

    @cached_property
    def traits(self) -> dict[str, Trait]:
        own = (trait for each in reversed(self.settings.values()) for trait in each.all_traits)
        return {each.name: each for each in (*own, *dtype_traits(self.dtypes), *self.geometry.traits())}

    def fixed_by(self, problem: Any) -> dict[str, Any]:
        return {name: self.geometry.told(problem, name) for name in self.fixed}
