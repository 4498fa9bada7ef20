"""Shrinking a failing case, wherever it came from: a strategy, a user's list or a saved file."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from random import Random

from ..isolation.sandbox import OutOfTime
from ..model.capability import Capability
from ..model.case import Case
from ..model.geometry import dimension_of, work
from .examiner import Failure

_NEIGHBOURS, _SMALL, _DRAWS_ON_COMPILED = 32, 5, 8
_BISECTED = 64  # a larger size is bisected down to its threshold
# For all sizes at once. Each keeps the remainder, and the second a whole tile as well.
_CUTS: tuple[Callable[[int], int], ...] = (
    lambda size: (size - 1) % 16 + 1,
    lambda size: (size - 1) % 64 + 65,
)


class Shrinker:
    def __init__(
        self,
        failure: Failure,
        capability: Capability,
        fails: Callable[[Case, bool], Failure | None],
        deadline: float,
        compiled: Sequence[Case] = (),
    ) -> None:
        """`fails` is also told whether the step only makes a size smaller.

        `compiled` are cases for which the kernel has code already, if it compiles for each.
        """
        self.best = failure
        self._capability, self._fails, self._deadline = capability, fails, deadline
        self._compiled = compiled
        self._op, self._seen = failure.case.operation, {failure.case}

    def run(self) -> bool:
        """Returns whether the case stopped getting smaller before the time ran out."""
        is_smallest = False
        with suppress(OutOfTime):
            self._reuse_compiled()
            self._descend()
            is_smallest = True
            # A trait can look needed only because removing it also moved the geometry or the data.
            for name in self._traits() if work(self.best.case.problem) < 10**6 else ():
                if any(map(self._accept, self._neighbours_without(name))):
                    self._descend()
            any(
                self._accept(self.best.case.but(data=data))
                for data in ("small", "exact")
                if self.best.case["data"] != "small"
            )
            any(self._accept(self.best.case.but(seed=seed)) for seed in range(min(3, self.best.case["seed"])))
            self._remove_traits()
        return is_smallest

    def _reuse_compiled(self) -> None:
        """First the steps that cost no compilation, and then those that make the most of one."""
        data = [each.name for each in self._op.data.settings]
        own = {name: self.best.case[name] for name in (*data, "seed", "calls", "changed")}
        smaller = [each for each in self._compiled if work(each.problem) < work(self.best.case.problem)]
        any(self._accept(each.but(own)) for each in sorted(smaller, key=lambda each: work(each.problem)))
        for name in data * bool(self._compiled):
            self._accept(self.best.case.but({name: self._op.settings[name].default}))
        features = [name for name in self._traits() if not self._op.traits[name].is_size]
        bare = self._capability.without(self.best.case, features)
        sizes = {
            key: size for key, size in bare.sizes.items() if size > 0 and self._op.geometry.dimension(key)
        }
        any(
            self._accept(bare.resized({key: min(size, cut(size)) for key, size in sizes.items()}))
            for cut in (_CUTS if self._compiled else ())
        )

    def _traits(self) -> tuple[str, ...]:
        return self._capability.traits_of(self.best.case)

    def _remove_traits(self) -> None:
        for name in self._traits():
            self._accept(self._capability.without(self.best.case, [name]))

    def _descend(self) -> None:
        features = [name for name in self._traits() if not self._op.traits[name].is_size]
        self._accept(self._capability.without(self.best.case, features))  # which makes each later try cheaper
        before = None
        while before != self.best.case:
            before = self.best.case
            self._remove_traits()
            while any(map(self._accept, self._plainer(self.best.case))):
                pass
            for key in self.best.case.sizes:
                while self._op.geometry.dimension(key) and self._reduce(key):
                    pass

    def _reduce(self, key: str) -> bool:
        size, dimension = abs(self.best.case.sizes[key]), self._op.geometry.dimension(key)
        assert dimension is not None
        # Remainders are kept as well as halves, since tails are where blocked kernels fail.
        options = {dimension.least, 2, 3, size // 2}
        options |= {size % block + extra for block in (4, 8, 16, 64) for extra in (0, block)}
        power = 1 << max(size - 1, 1).bit_length() - 1
        options |= (
            {power, power + 1, size - 32}
            if size > _BISECTED
            else {size * 3 // 4, size * 15 // 16, size - 2, size - 1}
        )
        options = {option for option in options if dimension.least <= option < size}
        if any(self._resize(key, option) for option in sorted(options)):
            return True
        if size <= _BISECTED or not self._resize(key, size - 1):
            return False
        passing, size = max(option for option in options if option < size - 1), size - 1
        while size - passing > 1:
            middle = (passing + size) // 2
            passing, size = (passing, middle) if self._resize(key, middle) else (middle, size)
        return True

    def _resize(self, key: str, size: int) -> bool:
        case, value = self.best.case, self.best.case.sizes[key]
        candidate = case.resized({key: size if value > 0 else -size})
        if abs(self._capability.conform(candidate).sizes[key]) >= abs(value):
            return False
        follows = [name for name in ("threads", "team") if key == "batch" and case[name] == value]
        return any(
            self._accept(each, is_smaller=True)
            for each in (*(candidate.but({name: size}) for name in follows), candidate)
        )

    def _neighbours_without(self, name: str) -> Iterator[Case]:
        """On other data, since a rare value may be all that it gave; and on other windows."""
        case, random, traits = self.best.case, Random(name), self._op.traits
        needed, kinds = set(self._traits()) - {name}, (case["data"], *self._op.data.plain)
        moves = traits[name].remove(case).problem != case.problem
        sizes = {
            key: size
            for key, size in case.sizes.items()
            if moves and size and dimension_of(key) in self._op.geometry.coupled
        }
        for seed in range(_NEIGHBOURS):
            changes = {
                key: size + random.randint(0, 2 + seed // 8)
                for key, size in sizes.items()
                if seed % 4 and random.random() < 0.6
            }
            if seed % 2:  # a size and its stride may have to fall together
                changes = {key: random.randint(2, _SMALL) for key, size in sizes.items() if size > 1}
            grown = case.but(
                seed=seed,
                data=kinds[seed % 2 * seed // 2 % len(kinds)] if "magnitude" not in needed else case["data"],
            ).resized(changes)
            extra = [
                each
                for each in self._capability.traits_of(grown)
                if each == name or not (each in needed or traits[each].is_size)
            ]
            yield self._capability.without(grown, extra)

    def _plainer(self, case: Case) -> Iterator[Case]:
        """Steps that remove no trait: fewer calls, fewer threads, one axis less."""
        quiet = {each.name: each.default for each in self._op.options if each.role == "gate"}
        yield case.but(quiet, calls="once" if case["calls"] == "twice" else case["calls"])
        # A special value is simpler in an earlier operand, and alone.
        if case["special"]:
            specials = [*takewhile(case["special"].__ne__, ("nan", "inf", "-inf")), case["special"]]
            targets = [*takewhile(case["special_in"].__ne__, self._op.positional), case["special_in"]]
            yield from (case.but(special=one, special_in=target) for one in specials for target in targets)
        for name in ("threads", "team"):
            yield from (case.but({name: count}) for count in (2, 3, 4, 7) if count < (case[name] or 0))
        yield from (case.but(problem=problem) for problem in self._op.geometry.simpler(case.problem))

    def _accept(self, candidate: Case, is_smaller: bool = False) -> bool:
        candidate = self._capability.conform(candidate)
        if candidate in self._seen:
            return False
        if time.time() > self._deadline:
            raise OutOfTime
        self._seen.add(candidate)
        # Other data is free where this step has cost a compilation, and may fail where this does not.
        for extra in range(_DRAWS_ON_COMPILED if self._compiled else 1):
            drawn = candidate.but(seed=candidate["seed"] + extra)
            if (failure := self._fails(drawn, is_smaller)) and failure.case == drawn:
                self.best = failure
                return True
        return False
