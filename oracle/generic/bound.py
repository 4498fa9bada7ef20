"""A call's derived bound: checked against the signature, and worked out in pieces where it is large."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from ...problems import Array
from ..bounds.bound import Admissible, Bound
from ..bounds.contracts import Contract
from ..model.call import Call
from ..model.capability import Capability
from ..model.case import Case
from ..model.geometry import Sizes
from ..model.operation import Operation
from .description import Description
from .geometry import MOST_HELD, Axes
from .signature import BATCH_AXES, extent
from .trial import failure, library_of

Place = dict[str, slice]


class Bounds:
    """Makes the bound of each call of one operation."""

    def __init__(self, description: Description, geometry: Axes) -> None:
        self.description, self.geometry = description, geometry
        self._library: Literal["numpy", "torch"] | None = None

    def __call__(self, call: Call, outputs: int) -> Bound:
        self._library = self._library or library_of(self.description, self._example(call.operation))
        if self.geometry.held(self.geometry.sizes(call.problem)) > MOST_HELD:
            return _Pieces(call, outputs, self)
        return self.whole(call, outputs)

    def whole(self, call: Call, outputs: int) -> Bound:
        from ..bounds.derived import Derived

        assert self._library is not None
        arrays = {  # torch indexes only with int64
            name: array.astype(np.int64) if array.dtype == np.int32 else array
            for name, array in call.arrays.items()
        }
        options = {name: value for name, value in call.options.items() if name not in ("threads", "out")}
        plain = replace(call, arrays=arrays, options=options)
        return _Checked(call, Derived(plain, outputs, self._library, self.description.coarsenings), self)

    def _example(self, op: Operation) -> Call:
        """Its sizes all differ, so that axes in the wrong order show."""
        names = (*self.description.dimensions, BATCH_AXES[0])
        sizes = {name: 2 + number for number, name in enumerate(reversed(names))}
        complete = Capability.complete(op.name)
        problem = self.geometry.affordable(self.geometry.problem(sizes), complete)
        return complete.conform(Case(op.name, op.dtypes[0], problem)).call()


class _Checked(Bound):
    def __init__(self, call: Call, derived: Bound, bounds: Bounds) -> None:
        super().__init__(call, derived.outputs)
        self._derived, self._description = derived, bounds.description

    def admissible(self, contract: Contract) -> list[Admissible]:
        conventions = self._description.conventions
        with self._explained():
            allowed = self._derived.admissible(contract.difference(conventions))
        for name in filter(contract.__contains__, conventions):
            allowed = conventions[name](self.call, allowed)
        return allowed

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise failure(self._description, self.call, error) from error

    def allowances(self) -> set[str]:
        return self._derived.allowances() | self._description.conventions.keys()

    def is_too_wide(self, contract: Contract) -> bool:
        with self._explained():
            return self._derived.is_too_wide(contract.difference(self._description.conventions))

    def relative_errors(self, got: Any, allowed: Admissible) -> Any:
        # On extreme data, a result that underflows takes the whole of its radius, which tells nothing.
        return None if self.call.nature == "any" else self._derived.relative_errors(got, allowed)

    def lean(self, errors: Any, contract: Contract) -> str | None:
        return self._derived.lean(errors, contract)


class _Pieces(Bound):
    """Only the ends of each interval are kept."""

    def __init__(self, call: Call, outputs: int, bounds: Bounds) -> None:
        super().__init__(call, outputs)
        self._bounds, self._geometry = bounds, bounds.geometry
        self._sizes = self._geometry.extents(call.problem)
        self._last: dict[Contract, tuple[bool, list[Admissible]]] = {}

    def admissible(self, contract: Contract) -> list[Admissible]:
        return self._run(contract)[1]

    def _run(self, contract: Contract) -> tuple[bool, list[Admissible]]:
        if contract not in self._last:
            self._last = {contract: self._worked_out(contract)}
        return self._last[contract]

    def _worked_out(self, contract: Contract) -> tuple[bool, list[Admissible]]:
        shapes = [each.shape(self.call.problem) for each in self.call.outputs]
        ends = [[np.empty(shape, kind) for kind in (np.float64, np.float64, bool)] for shape in shapes]
        wide, choices = [], [list[tuple[Any, Admissible]]() for _ in shapes]
        for place in self._places:
            bound = self._piece(place)
            parts = bound.admissible(contract)
            for output, whole, own, part in zip(self.call.outputs, ends, choices, parts, strict=True):
                own += [(self._index(output.name, place), part)] * bool(part.others)
                for array, values in zip(whole, (part.low, part.high, part.nan_too), strict=True):
                    array[self._index(output.name, place)] = values
            wide.append(bound.is_too_wide(contract))
        return all(wide), [
            Admissible(low, high, nan_too, others=partial(_admitted, own) if own else None)
            for (low, high, nan_too), own in zip(ends, choices, strict=True)
        ]

    def allowances(self) -> set[str]:
        return self._piece(self._places[0]).allowances()

    def is_too_wide(self, contract: Contract) -> bool:
        return self._run(contract)[0]

    @cached_property
    def _places(self) -> list[Place]:
        return list(self._cut(self._geometry.sizes(self.call.problem), {}))

    def _cut(self, sizes: Sizes, place: Place) -> Iterator[Place]:
        name = next(self._geometry.cuts(sizes), None)
        if name is None or self._geometry.held(sizes) <= MOST_HELD:
            yield place
            return
        start, half = place.get(name, slice(0, 0)).start, sizes[name] // 2
        for first, size in ((start, half), (start + half, sizes[name] - half)):
            yield from self._cut(sizes | {name: size}, place | {name: slice(first, first + size)})

    def _index(self, tensor: str, place: Place) -> tuple[Any, ...]:
        index: list[Any] = []
        axes = self._bounds.description.terms[tensor].spelled(self._sizes)
        for axis, size in zip(axes, self._geometry.shape(tensor, self._sizes), strict=True):
            part, inner = place.get(axis[0]), extent(axis[1:], self._sizes)
            index.append(slice(part.start * inner, part.stop * inner) if part and size > 1 else slice(None))
        return (*index, ...)

    def _piece(self, place: Place) -> Bound:
        sizes = self._sizes | {name: part.stop - part.start for name, part in place.items()}
        arrays = {name: array[self._index(name, place)] for name, array in self.call.arrays.items()}
        options = self.call.options | {name: sizes[name] for name in self._bounds.description.told}
        piece = replace(self.call, problem=self._geometry.exactly(sizes), arrays=arrays, options=options)
        return self._bounds.whole(piece, self.outputs)


def _admitted(pieces: list[tuple[Any, Admissible]], got: Array) -> Array:
    admitted = np.zeros(got.shape, bool)
    for index, allowed in pieces:
        admitted[index] = allowed.admits(got[index])
    return admitted
