"""Which shard runs next. What is left of a run is plain data, so it can be stored and resumed."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from ..model.operation import operation
from .shard import BLOCK, LARGE_BLOCK, Progress, Shard

_FIRST = ("known", "extent", "saved")  # their findings must be in hand before any other case fails
_UNCOUNTED = ("extent",)
_MOST_CHARGED = 2.0  # seconds for a shard: an op does not lose its turn to start-up or to shrinking
_CASES_A_LARGE_ONE = 25  # at which large cases take about a third of the time
Search = Literal["search", "large"]


@dataclass
class Work:
    waiting: list[Shard] = field(default_factory=list)
    # These are by op, and by "op large" for its large cases.
    blocks: dict[str, int] = field(default_factory=dict)  # the next to hand out
    drawn: dict[str, int] = field(default_factory=dict)  # cases run or handed out


@dataclass
class Schedule:
    dtypes: dict[str, tuple[str, ...]]  # for each op that is searched
    budget: int | None = None  # of cases; None leaves the end to the clock
    work: Work = field(default_factory=Work)
    running: list[Shard] = field(default_factory=list)
    _seconds: Counter[str] = field(default_factory=Counter)

    @property
    def left(self) -> Work:
        return replace(self.work, waiting=self.running + self.work.waiting)

    def add(self, shard: Shard) -> None:
        self.work.waiting.append(shard)
        self._count(shard, 0 if shard.purpose in _UNCOUNTED else shard.stop - shard.start)

    def take(self) -> Shard | None:
        """None if nothing can start before a running shard ends."""
        waiting = self.work.waiting
        for purpose in _FIRST:
            if any(shard.purpose == purpose for shard in waiting + self.running):
                return self._start(next((shard for shard in waiting if shard.purpose == purpose), None))
        if listed := next((shard for shard in waiting if shard.purpose in ("listed", "tour")), None):
            return self._start(listed)
        if self.budget is not None and any(shard.purpose == "tour" for shard in self.running):
            return None  # its cases count, and their number is not yet known
        # Ops share the time, so that a slow one does not starve the others; large cases get a third of it.
        spent = self._seconds + Counter({_key(shard.op, shard.purpose): 300 for shard in self.running})
        turns: list[tuple[str, Search]] = [
            (op, purpose) for purpose in ("search", "large") for op in self.dtypes
        ]
        for op, purpose in sorted(
            turns,
            key=lambda turn: (spent[_key(*turn)] + 1) * (1 + (turn[1] == "large")) / operation(turn[0]).share,
        ):
            shard = next((shard for shard in waiting if (shard.op, shard.purpose) == (op, purpose)), None)
            if shard := shard or self._new_block(op, purpose):
                return self._start(shard)
        return None

    def finish(self, shard: Shard, progress: Progress) -> None:
        self.running.remove(shard)
        self._seconds[_key(shard.op, shard.purpose)] += round(1000 * min(progress.seconds, _MOST_CHARGED))
        if shard.purpose == "tour":
            self._count(shard, progress.position)
        elif progress.position < shard.stop:
            self.work.waiting.insert(0, replace(shard, start=progress.position, memory=progress.memory))

    def put_back(self, shard: Shard) -> None:
        self.running.remove(shard)
        self.work.waiting.insert(0, shard)

    def _count(self, shard: Shard, cases: int) -> None:
        key = _key(shard.op, shard.purpose)
        self.work.drawn[key] = self.work.drawn.get(key, 0) + cases

    def _start(self, shard: Shard | None) -> Shard | None:
        if shard is not None:
            self.work.waiting.remove(shard)
            self.running.append(shard)
        return shard

    def _new_block(self, op: str, purpose: Search) -> Shard | None:
        key, drawn = _key(op, purpose), self.work.drawn
        count = LARGE_BLOCK if purpose == "large" else BLOCK
        if self.budget is not None:
            quota = self._quota(op, self.budget)
            own = quota // _CASES_A_LARGE_ONE if purpose == "large" else quota - quota // _CASES_A_LARGE_ONE
            count = min(
                count, own - drawn.get(key, 0), quota - drawn.get(op, 0) - drawn.get(_key(op, "large"), 0)
            )
        if count <= 0:
            return None
        block = self.work.blocks.get(key, 0)
        self.work.blocks[key] = block + 1
        self.add(Shard(op, purpose, stop=count, block=block, dtypes=self.dtypes[op]))
        return self.work.waiting[-1]

    def _quota(self, op: str, budget: int) -> int:
        """Whole numbers that add up to the budget: one for each op, and the rest by their shares."""
        shares, index = [operation(each).share for each in self.dtypes], list(self.dtypes).index(op)
        rest = max(budget - len(shares), 0)
        before, upto = (round(rest * sum(shares[: index + own]) / sum(shares)) for own in (0, 1))
        return int(index < budget) + upto - before


def _key(op: str, purpose: str) -> str:
    return f"{op} large" if purpose == "large" else op
