"""The sizes of an operation that has a signature."""

import inspect
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from math import lcm, prod
from typing import Any

from ...problems import Shape, Sized
from ...problems.limits import MAX_EXTENT
from ..errors import GateError
from ..model.capability import Capability
from ..model.choices import Choices
from ..model.geometry import Dimension, Geometry, Large, Rule, Sizes, listed
from ..model.setting import Draft
from . import draws
from .declare import allowed_sizes
from .description import Description
from .signature import BATCH_AXES

_ANY, _RANKS = range(1, MAX_EXTENT), range(4)
# The gate's own keywords of `supports`. A size or an option of such a name goes in sizes= or options=.
_KEYWORDS = (
    "dtypes",
    "contract",
    "layout",
    "arrays",
    "device",
    "align",
    "empty",
    "finite",
    "timeout",
    "extreme",
)
_STEPS_AN_ELEMENT = 16  # a step of a product costs far less than an element of an intermediate
MOST_HELD = 5 * 2**19  # elements, in tensors and the largest intermediate, that are bounded at once
_MOST_UNCUT = 4 * MOST_HELD


def stated(capability: Capability, group: str, name: str) -> Any:
    """What a kernel has declared of a size or an option, by its own keyword or in its group; else ()."""
    own = () if name in _KEYWORDS else capability.declared.get(name, ())
    return capability.declared.get(group, {}).get(name, own)


class Axes(Geometry):
    problem_type = Sized

    def __init__(self, description: Description) -> None:
        self._description = description
        self._masks = [f"{each.name}.ones" for each in description.operands if each.holds.broadcast]
        self.dimensions = {
            name: Dimension(
                f"{name}={{}}", self.allowed(name)[0], 2, f"{name} size", name * (name in description.told)
            )
            for name in (*BATCH_AXES[: self._ranks()[-1]], *description.dimensions)
        }
        self.plainest = self.write(self.problem(dict.fromkeys(description.dimensions, 1)))
        self.rules = self._rules()

    def _ranks(self, capability: Capability | None = None) -> Sequence[int]:
        ranks = self._description.allowed.get("batch_axes", _RANKS) if self._description.has_batch else [0]
        return self._narrowed("batch_axes", _common(ranks, range(len(BATCH_AXES) + 1)), capability)

    def allowed(self, name: str, capability: Capability | None = None) -> Sequence[int]:
        return self._narrowed(name, self._description.allowed.get(name, _ANY), capability)

    def _narrowed(self, name: str, sizes: Sequence[int], capability: Capability | None) -> Sequence[int]:
        if capability is not None and capability.declared:
            if (own := stated(capability, "sizes", name)) != ():
                sizes = _common(sizes, allowed_sizes(own))
            if step := capability.declared.get("multiple_of", {}).get(name):
                sizes = _common(sizes, range(0, MAX_EXTENT, step))
            if name != "batch_axes" and not capability.declared.get("empty", True):
                sizes = _common(sizes, _ANY)
        if not sizes:
            raise self._description.error(
                f"supports() leaves {name} no size that the operation has; widen it"
            )
        return sizes

    def sizes(self, problem: Sized) -> Sizes:
        return dict(problem.entries)

    def extents(self, problem: Sized) -> Sizes:
        """With the dimensions that follow from the others."""
        return self._completed(self.sizes(problem))

    def _completed(self, sizes: Sizes) -> Sizes:
        for name, rule in self._description.computed.items():
            size = rule(**{each: sizes[each] for each in inspect.signature(rule).parameters})
            if size < 0:
                raise self._description.error(f"{name} comes to {size} at {sizes}; bound those in sizes=")
            sizes = sizes | {name: int(size)}
        return sizes

    def shape(self, name: str, sizes: Sizes) -> Shape:
        """`sizes` are a problem's extents."""
        whole, ones = self._description.terms[name].shape(sizes), sizes.get(f"{name}.ones", 0)
        return tuple(1 if ones >> axis & 1 else size for axis, size in enumerate(reversed(whole)))[::-1]

    def exactly(self, sizes: Sizes) -> Sized:
        """Whether or not the operation allows these sizes."""
        names = [name for name in (*BATCH_AXES, *self._description.dimensions) if name in sizes]
        entries = {name: sizes[name] for name in (*names, *filter(sizes.get, self._masks))}
        full = self._completed(entries)
        elements = sum(prod(self.shape(name, full)) for name in self._description.terms)
        return Sized(tuple(entries.items()), elements, self._effort(full)[0])

    def problem(self, sizes: Sizes) -> Sized:
        return self.exactly(self.nearest(sizes, None))

    def fit(self, problem: Sized, capability: Capability) -> Sized:
        sizes = self.nearest(self.sizes(problem), capability)
        return problem if sizes == self.sizes(problem) else self.exactly(sizes)

    def nearest(self, sizes: Sizes, capability: Capability | None) -> Sizes:
        rank = _at_least(self._ranks(capability), sum(name in sizes for name in BATCH_AXES))
        names = (*BATCH_AXES[:rank], *self._description.dimensions)
        fitted = {name: _at_least(self.allowed(name, capability), sizes.get(name, 1)) for name in names}
        return fitted | {name: sizes[name] for name in self._masks if sizes.get(name)}

    def _effort(self, sizes: Sizes) -> tuple[int, int]:
        """A guess at the steps, and at the largest intermediate: any two operands may meet in a product."""
        description = self._description
        # Of a table that is indexed, only the rows that are picked count.
        picked = {name for each in description.operands for name in each.holds.index.split()}
        spans = [
            {name for axis in each.term.spelled(sizes) for name in axis if name in sizes}
            for each in description.operands
        ]
        kept = {name for each in description.results for axis in each.term.spelled(sizes) for name in axis}
        steps = largest = max(prod(term.shape(sizes)) for term in description.terms.values())
        for one, other in combinations_with_replacement(spans, 2):
            met = (one | other) - picked
            steps = max(steps, prod(sizes[name] for name in met))
            largest = max(largest, prod(sizes[name] for name in met - (one & other - kept)))
        if description.work:
            steps = prod(sizes[name] for name in (*description.work, *BATCH_AXES) if name in sizes)
            largest = min(largest, steps)
        return steps, largest

    def held(self, sizes: Sizes) -> int:
        """What it costs to bound a problem, in elements."""
        full = self._completed(sizes)
        steps, largest = self._effort(full)
        elements = sum(prod(self.shape(name, full)) for name in self._description.terms)
        return max(elements, 2 * largest, steps // _STEPS_AN_ELEMENT)

    def cuts(self, sizes: Sizes) -> Iterator[str]:
        """The dimensions along which each output follows from the same slice of the operands."""
        for name in (*BATCH_AXES, *self._description.independent):
            axes = {
                tensor: [axis for axis in term.spelled(sizes) if name in axis]
                for tensor, term in self._description.terms.items()
            }
            is_whole = all(
                len(own) < 2 and all(name not in axis[1:] for axis in own) for own in axes.values()
            )
            if (
                sizes.get(name, 0) > 1
                and is_whole
                and all(axes[each.name] for each in self._description.results)
            ):
                yield name

    def unfit(self, problem: Sized, draft: Draft) -> str | None:
        sizes = self.sizes(problem)
        if self.held(sizes | dict.fromkeys(self.cuts(sizes), 1)) <= _MOST_UNCUT:
            return None
        return f'{self._description.name} is too large to bound whole; name its independent="..." dimensions'

    def draw(self, choose: Choices, capability: Capability, threads: int | None, effort: float) -> Sizes:
        rank = choose.pick(self._ranks(capability))
        allowed = {
            name: self.allowed(name, capability)
            for name in (*BATCH_AXES[:rank], *self._description.dimensions)
        }
        masks = {name: choose.below(64) * choose.below(2) for name in self._masks}
        return draws.usual(choose, allowed, self._inner(), self.held, effort) | masks

    def affordable(self, problem: Sized, capability: Capability) -> Sized:
        sizes = self.sizes(problem)
        allowed = {name: self.allowed(name, capability) for name in sizes if name in self.dimensions}
        return self.exactly(draws.within(sizes, allowed, self.held, MOST_HELD))

    def large(self) -> list[Large]:
        names = (*BATCH_AXES[: min(self._ranks()[-1], 1)], *self._description.dimensions)
        return draws.large_kinds({name: self.allowed(name) for name in names}, self._inner())

    def _inner(self) -> list[str]:
        """The dimensions that kernels tile: those of each tensor's last two axes."""
        terms = self._description.terms.values()
        inner = {name for term in terms for axis in term.axes[-2:] for name in axis}
        inner |= {BATCH_AXES[0]} if all(len(term.axes) < 3 for term in terms) else set()
        return [name for name in self.dimensions if name in inner]

    def simpler(self, problem: Sized) -> Iterator[Sized]:
        sizes = self.sizes(problem)
        yield from (self.exactly(sizes | {name: 0}) for name in self._masks if name in sizes)
        batch = [sizes.pop(name) for name in BATCH_AXES if name in sizes]
        for gone in range(len(batch)):
            yield self.problem(sizes | dict(zip(BATCH_AXES, batch[:gone] + batch[gone + 1 :], strict=False)))

    def told(self, problem: Sized, name: str) -> int:
        return self.extents(problem)[name]

    def write(self, problem: Sized) -> str:
        return str(problem)

    def read(self, text: str) -> Sized:
        pairs = [pair.partition("=")[::2] for pair in text.split(",") if pair]
        sizes = {name: int(size) for name, size in pairs if size.isdecimal() and len(size) < 13}
        if len(sizes) < len(pairs) or sizes != self.sizes(problem := self.problem(sizes)):
            raise GateError(
                f"{text[:80]!r} are not sizes that {self._description.name} takes; "
                f"the plainest are {self.plainest}"
            )
        return problem

    def _rules(self) -> dict[str, Rule]:
        description = self._description
        names = (*self.dimensions, *["batch_axes"] * description.has_batch)
        size: Rule = (lambda value: bool(allowed_sizes(value)), "an int, a list of ints or a rising range")
        option: Rule = (lambda value: bool(listed(value)), "a value, or a list of values")
        step: Rule = (lambda value: type(value) is int and value > 0, "a positive int")
        own = dict.fromkeys(names, size) | dict.fromkeys(description.options, option)
        return {name: rule for name, rule in own.items() if name not in _KEYWORDS} | {
            "sizes": _mapping(names, size),
            "options": _mapping([*description.options], option),
            "multiple_of": _mapping([*self.dimensions], step),
            "extreme": (lambda value: isinstance(value, bool), "True or False"),
        }


def _mapping(names: Sequence[str], rule: Rule) -> Rule:
    def test(value: Any) -> bool:
        return isinstance(value, Mapping) and value.keys() <= {*names} and all(map(rule[0], value.values()))

    return test, f"a mapping from some of ({', '.join(names)}) to {rule[1]}"


def _at_least(allowed: Sequence[int], size: int) -> int:
    """Or else the largest."""
    return allowed[min(bisect_left(allowed, size), len(allowed) - 1)]


def _common(one: Sequence[int], other: Sequence[int]) -> Sequence[int]:
    if not isinstance(one, range) or not isinstance(other, range):
        few, many = (other, one) if isinstance(one, range) else (one, other)
        return [size for size in few if size in many]
    fine, coarse = sorted((one, other), key=lambda each: each.step)
    starts = coarse[bisect_left(coarse, fine.start) :][: fine.step]
    first = next((size for size in starts if size in fine), None)
    return () if first is None else range(first, min(one.stop, other.stop), lcm(one.step, other.step))
