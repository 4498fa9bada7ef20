"""Shrinking a failing case, wherever it came from: a strategy, a user's list or a saved file."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from random import Random

from ...problems import Linear
from ..cases.capability import Capability
from ..cases.case import Case, work
from ..cases.conform import conform
from ..cases.sizes import field_of, sizes_of
from ..isolation.sandbox import OutOfTime
from .examiner import Failure
from .traits import TRAITS, resized, traits_of, without

_NEIGHBOURS = 8


class Shrinker:
    def __init__(
        self,
        failure: Failure,
        capability: Capability,
        fails: Callable[[Case], Failure | None],
        deadline: float,
    ) -> None:
        self.best = failure
        self._capability, self._fails, self._deadline = capability, fails, deadline
        self._seen = {failure.case}

    def run(self) -> bool:
        """Returns whether the case stopped getting smaller before the time ran out."""
        is_smallest = False
        with suppress(OutOfTime):
            self._descend()
            is_smallest = True
            # A trait can look needed only because removing it also moved the geometry or the data.
            for name in self._traits():
                if any(map(self._accept, self._neighbours_without(name))):
                    self._descend()
            any(self._accept(replace(self.best.case, data=data)) for data in ("exact", "small"))
            any(
                self._accept(replace(self.best.case, seed=seed))
                for seed in range(min(3, self.best.case.seed))
            )
            for name in self._traits():
                self._accept(without(self.best.case, [name], self._capability))
        return is_smallest

    def _traits(self) -> tuple[str, ...]:
        return traits_of(self.best.case, self._capability)

    def _descend(self) -> None:
        before = None
        while before != self.best.case:
            before = self.best.case
            if work(before.problem) > 10**6:  # make each try cheap first
                self._reduce_sizes()
            for name in self._traits():
                self._accept(without(self.best.case, [name], self._capability))
            while any(map(self._accept, _plainer(self.best.case))):
                pass
            self._reduce_sizes()

    def _reduce_sizes(self) -> None:
        for key in sizes_of(self.best.case.problem):
            while key != "rank" and any(map(self._accept, self._smaller(key))):
                pass

    def _smaller(self, key: str) -> Iterator[Case]:
        case = self.best.case
        value = sizes_of(case.problem)[key]
        size, least = abs(value), int(field_of(key) not in ("before", "after", "ceil_mode"))
        # Remainders are kept as well as halves, since tails are where blocked kernels fail.
        options = {least, 2, 3, size // 2, size * 3 // 4, size * 15 // 16, size - 2, size - 1}
        options |= {size % block + extra for block in (4, 8, 16, 64) for extra in (0, block)}
        for option in sorted(option for option in options if least <= option < size):
            candidate = resized(case, {key: option if value > 0 else -option})
            if key == "batch" and case.threads == value:
                yield replace(candidate, threads=option)
            if abs(sizes_of(conform(candidate, self._capability).problem)[key]) < size:
                yield candidate

    def _neighbours_without(self, name: str) -> Iterator[Case]:
        case, random, needed = self.best.case, Random(name), set(self._traits()) - {name}
        keys = [
            key for key in sizes_of(case.problem) if field_of(key) in ("size", "kernel", "stride", "outputs")
        ]
        for seed in range(0 if TRAITS[name].is_size else _NEIGHBOURS):
            sizes = sizes_of(case.problem)
            changes = {
                key: sizes[key] + random.randint(0, 2)
                for key in keys
                if seed and sizes[key] and random.random() < 0.6
            }
            grown = resized(replace(case, seed=seed), changes)
            extra = [
                trait
                for trait in traits_of(grown, self._capability)
                if trait not in needed and not TRAITS[trait].is_size
            ]
            yield without(grown, extra, self._capability)

    def _accept(self, candidate: Case) -> bool:
        candidate = conform(candidate, self._capability)
        if candidate in self._seen:
            return False
        if time.time() > self._deadline:
            raise OutOfTime
        self._seen.add(candidate)
        if (failure := self._fails(candidate)) is None:
            return False
        self.best = failure
        return True


def _plainer(case: Case) -> Iterator[Case]:
    """Steps that remove no trait: fewer calls, fewer threads, one axis less."""
    yield replace(case, calls="once" if case.calls == "twice" else case.calls, post_f32=False)
    for threads in (2, 3, 4, 7):
        if case.threads and threads < case.threads:
            yield replace(case, threads=threads)
    problem = case.problem
    if not isinstance(problem, Linear) and problem.rank > 1:
        for number in range(problem.rank):
            yield replace(
                case, problem=replace(problem, axes=problem.axes[:number] + problem.axes[number + 1 :])
            )
