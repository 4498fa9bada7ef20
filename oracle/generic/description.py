"""All that an author says about an operation."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...problems import Array, Shape
from ..errors import GateError
from .signature import BATCH, BATCH_AXES, Axis, Term

if TYPE_CHECKING:
    from ..bounds.bound import Admissible
    from ..model.call import Call
    from .data import Draw


@dataclass(frozen=True, kw_only=True)
class Input:
    """What an operand holds. Left alone, it holds any floats of the case's dtype.

    dtype: such as "f32", "s64", "bool" or "float8_e4m3fn"; or a function from the options to such a name.
    positive: every value is above 0.
    between: the least and the greatest value.
    index: a dimension, or a product such as "pages size". The values are positions along it.
    distinct: no index comes twice, where the dimension is large enough.
    length: as `index`, but the values are counts, from 1 to the whole.
    sometimes: values that take the place of others in some cases, such as a label that is ignored.
    finite: it holds no NaN, infinity or lowest finite value.
    infinite: False leaves out the last two, but not NaN.
    broadcast: any of its axes may have size 1; or only those named, as in "... heads".
    gradient: False leaves it out of the results of `.backward`.
    fill: a function from a `Draw` and a shape to the values, in place of the gate's own.
    saved: a function from a `Draw` to a result of the forward pass. Only a kernel that names it gets it.
    """

    dtype: Any = None
    positive: bool = False
    between: tuple[float, float] | None = None
    index: str = ""
    distinct: bool = False
    length: str = ""
    sometimes: tuple[float, ...] = ()
    finite: bool = False
    infinite: bool = True
    broadcast: bool | str = False
    gradient: bool = True
    fill: "Callable[[Draw, Shape], Array] | None" = None
    saved: "Callable[[Draw], Array] | None" = None

    @property
    def is_structured(self) -> bool:
        return bool(self.index or self.length or self.fill or self.saved)


@dataclass(frozen=True, kw_only=True)
class Output:
    """dtype: as an input's. option: the option, or optional input, without which it is not returned."""

    dtype: Any = None
    option: str = ""


@dataclass(frozen=True)
class Operand:
    name: str
    term: Term
    holds: Input
    is_optional: bool = False

    def thin_axes(self, sizes: Mapping[str, int]) -> set[Axis]:
        """Those that a problem asks to have size 1. Bit 0 of its "NAME.ones" stands for the last."""
        axes, ones = self.term.spelled(sizes), sizes.get(f"{self.name}.ones", 0)
        stated = self.holds.broadcast
        names = stated.replace("...", " ".join(BATCH_AXES)).split() if isinstance(stated, str) else None
        asked = (axis for bit, axis in enumerate(reversed(axes)) if ones >> bit & 1)
        return {axis for axis in asked if names is None or {*axis} <= {*names}}


@dataclass(frozen=True)
class Result:
    name: str
    term: Term
    holds: Output


@dataclass(frozen=True)
class Definition:
    """A reference, called as the gate calls any: the required operands by position, all else by name."""

    function: Callable[..., Any]
    by_name: tuple[str, ...]  # the last required operands, which the function cannot take by position
    ignored: frozenset[str]

    def __call__(self, *arrays: Any, **keywords: Any) -> Any:
        cut = len(arrays) - len(self.by_name)
        named = {name: value for name, value in keywords.items() if name not in self.ignored}
        return self.function(*arrays[:cut], **dict(zip(self.by_name, arrays[cut:], strict=True)), **named)


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str
    place: str  # the author's file and line
    definition: Callable[..., Any]
    libraries: tuple[str, ...]  # in which the reference may be written
    operands: tuple[Operand, ...]
    results: tuple[Result, ...]
    allowed: Mapping[str, Sequence[int]]  # in rising order
    computed: Mapping[str, Callable[..., int]]
    told: tuple[str, ...]  # the dimensions that are also passed by name
    options: Mapping[str, tuple[Any, ...]]
    defaults: Mapping[str, Any]
    unspoken: tuple[str, ...]  # the options that neither the reference nor a kernel is given
    dtypes: tuple[str, ...]
    independent: tuple[str, ...] = ()
    has_products: bool = False
    streams: bool = False  # the reference works in blocks, and never holds its intermediate whole
    work: tuple[str, ...] = ()
    intermediate: tuple[str, ...] = ()
    data: "Mapping[str, Callable[[Draw], None]]" = field(default_factory=dict)
    finish: "Callable[[Draw], None] | None" = None
    explain: "Callable[[Call, Any, Array], str | None] | None" = None
    # For a contract's name: a tensor, and how much further a kernel may move each of its elements.
    # That of "" applies under every contract.
    coarsenings: "Mapping[str, tuple[str, Callable[[Call], Array]]]" = field(default_factory=dict)
    # For a contract's name: from a call and what its outputs may be, to what they may be under it.
    conventions: "Mapping[str, Callable[[Call, list[Admissible]], list[Admissible]]]" = field(
        default_factory=dict
    )

    @cached_property
    def terms(self) -> dict[str, Term]:
        return {each.name: each.term for each in self.operands} | {
            each.name: each.term for each in self.results
        }

    @cached_property
    def dimensions(self) -> tuple[str, ...]:
        """Those that are drawn, apart from the batch axes."""
        names = dict.fromkeys(name for term in self.terms.values() for name in term.dimensions)
        return tuple(name for name in names | dict.fromkeys(self.told) if name not in self.computed)

    @cached_property
    def has_batch(self) -> bool:
        return any(BATCH in term.axes for term in self.terms.values())

    @cached_property
    def arguments(self) -> dict[str, tuple[str, ...]]:
        """Of the rule for each computed dimension."""
        return {name: tuple(inspect.signature(rule).parameters) for name, rule in self.computed.items()}

    @cached_property
    def shaping(self) -> dict[str, tuple[Any, ...]]:
        """The options on which a size depends. A problem holds the position of each one's value."""
        used = {name for names in self.arguments.values() for name in names}
        return {
            name: tuple(dict.fromkeys((self.defaults[name], *values)))
            for name, values in self.options.items()
            if name in used
        }

    @property
    def hooks(self) -> list[Any]:
        """Whatever may be a function of the author's, besides the reference."""
        held = [
            part for each in self.operands for part in (each.holds.fill, each.holds.saved, each.holds.dtype)
        ]
        return [*held, *self.data.values(), *self.computed.values(), self.finish, self.explain]

    def error(self, message: str) -> GateError:
        return GateError(f"{self.place}: {self.name}: {message}")
