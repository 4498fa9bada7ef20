"""The sizes of an operation that has a signature."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any

from ...problems import Shape, Sized
from ...problems.limits import MAX_EXTENT
from ..errors import GateError
from ..model.capability import Capability
from ..model.choices import Choices
from ..model.geometry import Dimension, Geometry, Large, Sizes
from ..model.setting import Draft
from . import draws
from .description import Description
from .effort import Effort
from .narrowing import common, narrowed, rules_for, stated
from .signature import BATCH_AXES, allowed_sizes, extent
from .words import value_of, word_of

_ANY, _RANKS = range(1, MAX_EXTENT), range(4)
_STEPS_AN_ELEMENT = 64  # a step of a product costs far less than an element of an intermediate
MOST_HELD = 5 * 2**19  # elements, in tensors and the largest intermediate, that are bounded at once
MOST_DRAWN, _MOST_UNCUT, _MOST_STREAMED = 2 * MOST_HELD, 4 * MOST_HELD, 2**28


class Axes(Geometry):
    problem_type = Sized

    def __init__(self, description: Description) -> None:
        self._description, self._effort = description, Effort(description)
        self._masks = [f"{each.name}.ones" for each in description.operands if each.holds.broadcast]
        self._extras = [*self._masks, *(f"{name}.choice" for name in description.shaping)]
        self.dimensions = {
            name: Dimension(
                f"{name}={{}}", self.allowed(name)[0], 2, f"{name} size", name * (name in description.told)
            )
            for name in (*BATCH_AXES[: self._ranks()[-1]], *description.dimensions)
        }
        self.plainest = self.write(self.problem(dict.fromkeys(description.dimensions, 1)))
        roomy = self.problem(dict.fromkeys(self.dimensions, self.trivial_elements))
        self.trivial_elements = min(self.trivial_elements, roomy.elements)
        self.rules = rules_for(description, [*self.dimensions])

    def _ranks(self, capability: Capability | None = None) -> Sequence[int]:
        ranks = self._description.allowed.get("batch_axes", _RANKS) if self._description.has_batch else [0]
        return self._narrowed("batch_axes", common(ranks, range(len(BATCH_AXES) + 1)), capability)

    def allowed(self, name: str, capability: Capability | None = None) -> Sequence[int]:
        sizes = self._narrowed(name, self._description.allowed.get(name, _ANY), capability)
        for tied, other in self._ties(capability).items() if capability and capability.declared else ():
            sizes = common(sizes, self.allowed(tied, capability)) if other == name else sizes
        return sizes

    def _narrowed(self, name: str, sizes: Sequence[int], capability: Capability | None) -> Sequence[int]:
        if capability is not None and capability.declared:
            if (own := stated(capability, "sizes", name)) != () and not isinstance(own, str):
                sizes = common(sizes, allowed_sizes(own))
            if step := capability.declared.get("multiple_of", {}).get(name):
                sizes = common(sizes, range(0, MAX_EXTENT, step))
            if name != "batch_axes" and not capability.declared.get("empty", True):
                sizes = common(sizes, _ANY)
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
            known = sizes | self.chosen(sizes)
            size = rule(**{each: known[each] for each in self._description.arguments[name]})
            if size < 0:
                raise self._description.error(f"{name} comes to {size} at {sizes}; bound those in sizes=")
            sizes = sizes | {name: int(size)}
        return sizes

    def chosen(self, sizes: Sizes) -> dict[str, Any]:
        """The options on which sizes depend."""
        shaping = self._description.shaping.items()
        return {name: values[sizes.get(f"{name}.choice", 0) % len(values)] for name, values in shaping}

    def choices(self, options: Mapping[str, Any]) -> Sizes:
        """The inverse of `chosen`."""
        shaping = {name: values for name, values in self._description.shaping.items() if name in options}
        for name, values in shaping.items():
            if options[name] not in values:
                raise self._description.error(f"{name} is {options[name]!r:.60}; give one of {values}")
        return {f"{name}.choice": values.index(options[name]) for name, values in shaping.items()}

    def shape(self, name: str, sizes: Sizes) -> Shape:
        """`sizes` are a problem's extents."""
        term, operands = self._description.terms[name], self._description.operands
        if not sizes.get(f"{name}.ones"):
            return term.shape(sizes)
        # An axis is broadcast only against one that is there in full.
        full = {
            dimension
            for each in operands
            for axis in {*each.term.spelled(sizes)} - each.thin_axes(sizes)
            for dimension in axis * (not each.is_optional)
        }
        thin = next(each for each in operands if each.name == name).thin_axes(sizes)
        return tuple(
            1 if axis in thin and {*axis} <= full else extent(axis, sizes) for axis in term.spelled(sizes)
        )

    def exactly(self, sizes: Sizes) -> Sized:
        """Whether or not the operation allows these sizes."""
        names = [name for name in (*BATCH_AXES, *self._description.dimensions) if name in sizes]
        entries = {name: sizes[name] for name in (*names, *filter(sizes.get, self._extras))}
        full = self._completed(entries)
        counts = self._counts(full)
        return Sized(tuple(entries.items()), sum(counts), max(self._effort.steps(full), *counts))

    def problem(self, sizes: Sizes) -> Sized:
        return self.exactly(self.nearest(sizes, None))

    def fit(self, problem: Sized, capability: Capability) -> Sized:
        sizes = self.nearest(self.sizes(problem), capability)
        return problem if sizes == self.sizes(problem) else self.exactly(sizes)

    def nearest(self, sizes: Sizes, capability: Capability | None) -> Sizes:
        rank = _at_least(self._ranks(capability), sum(name in sizes for name in BATCH_AXES))
        names = (*BATCH_AXES[:rank], *self._description.dimensions)
        fitted = {name: _at_least(self.allowed(name, capability), sizes.get(name, 1)) for name in names}
        fitted = self._tied(fitted, capability)
        options = self.chosen(sizes)
        for name, values in self._description.shaping.items() if capability else ():
            assert capability is not None
            is_free = name in capability.named or name in self._description.unspoken
            words = narrowed(capability, name) or [*map(word_of, values if is_free else values[:1])]
            options[name] = options[name] if word_of(options[name]) in words else value_of(words[0])
        extras = sizes | self.choices(options)
        return fitted | {name: extras[name] for name in self._extras if extras.get(name)}

    def _ties(self, capability: Capability | None) -> dict[str, str]:
        """Each dimension that a kernel declares equal to another, with that other."""
        own = {name: stated(capability, "sizes", name) for name in self._description.dimensions if capability}
        ties = {name: other for name, other in own.items() if isinstance(other, str)}
        if chained := ties.keys() & ties.values():
            raise self._description.error(
                f"supports() ties {min(chained)} both ways; tie each to one that is free"
            )
        return ties

    def _tied(self, sizes: Sizes, capability: Capability | None) -> Sizes:
        if capability is None or not capability.declared:
            return sizes
        return sizes | {name: sizes[other] for name, other in self._ties(capability).items()}

    def _free(self, names: Iterable[str], capability: Capability) -> dict[str, Sequence[int]]:
        """The sizes that each may be drawn from. One that is tied is not drawn."""
        ties = self._ties(capability)
        return {name: self.allowed(name, capability)[: 1 if name in ties else None] for name in names}

    def held(self, sizes: Sizes) -> int:
        """What it costs to bound a problem, in elements."""
        full = self._completed(sizes)
        steps = self._effort.steps(full) // _STEPS_AN_ELEMENT
        return max(self._effort.elements(full), 2 * self._effort.intermediate(full), steps)

    def _counts(self, sizes: Sizes) -> list[int]:
        return [prod(self.shape(name, sizes)) for name in self._description.terms]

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
        piece = sizes | dict.fromkeys(self.cuts(sizes), 1)
        if self.held(piece) <= _MOST_UNCUT:
            return None
        if self._description.streams:
            counts = zip(self._description.terms, self._counts(self._completed(piece)), strict=True)
            given = sum(count for name, count in counts if draft.get(name) is not False)
            fits = given <= _MOST_UNCUT and self.held(piece) <= _MOST_STREAMED
            return None if fits else f"one head of {self._description.name} is too large to bound; shorten it"
        return f'{self._description.name} is too large to bound whole; name its independent="..." dimensions'

    def draw(self, choose: Choices, capability: Capability, threads: int | None, effort: float) -> Sizes:
        rank = choose.pick(self._ranks(capability))
        allowed = self._free((*BATCH_AXES[:rank], *self._description.dimensions), capability)
        extras = self._draw_extras(choose)
        return (
            draws.usual(
                choose,
                allowed,
                self._tiling,
                lambda sizes: self.held(self._tied(sizes, capability) | extras),
                effort,
            )
            | extras
        )

    def _draw_extras(self, choose: Choices) -> Sizes:
        options = {name: choose.pick(values) for name, values in self._description.shaping.items()}
        return {name: choose.below(64) * choose.below(2) for name in self._masks} | self.choices(options)

    def affordable(self, problem: Sized, capability: Capability) -> Sized:
        sizes = self.sizes(problem)
        names = [name for name in sizes if name in self.dimensions.keys() - self._ties(capability)]
        is_square = sum(size > draws.SPARED for size in self._tied(sizes, capability).values()) > 1
        budget = MOST_DRAWN * (3 if self._description.streams and is_square else 1)
        sizes = draws.within(
            sizes,
            self._free(names, capability),
            lambda own: self.held(self._tied(own, capability)),
            budget,
        )
        return self.exactly(self._tied(sizes, capability))

    def large(self) -> list[Large]:
        names = (*BATCH_AXES[: min(self._ranks()[-1], 1)], *self._description.dimensions)
        return draws.large_kinds(
            {name: self.allowed(name) for name in names}, self._tiling, self._draw_extras
        )

    @cached_property
    def _tiling(self) -> draws.Tiling:
        """Kernels tile the dimensions that mostly lie in a tensor's last two axes."""
        terms = self._description.terms.values()
        votes = Counter(name for term in terms for axis in term.axes[-2:] for name in axis)
        outer = Counter(name for term in terms for axis in term.axes[:-2] for name in axis)
        inner = {name for name in votes if votes[name] >= outer[name]}
        inner |= {BATCH_AXES[0]} if all(len(term.axes) < 3 for term in terms) else set()
        names = [name for name in self.dimensions if name in inner]
        pairs = list(combinations(names, 2))
        spanning = [pair for pair in pairs if self._effort.spans(pair)]
        return draws.Tiling(names, pairs + spanning * len(pairs))

    def simpler(self, problem: Sized) -> Iterator[Sized]:
        sizes = self.sizes(problem)
        yield from (self.exactly(sizes | {name: 0}) for name in self._extras if name in sizes)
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


def _at_least(allowed: Sequence[int], size: int) -> int:
    """Or else the largest."""
    return allowed[min(bisect_left(allowed, size), len(allowed) - 1)]
