"""Which shard runs next. What is left of a run is plain data, so it can be stored and resumed."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..primitives import primitive
from .blocks import BLOCK
from .shard import Shard

_FIRST = ("known", "saved")  # their findings must be in hand before any other case fails
_MOST_CHARGED = 2.0  # seconds for a shard: an op does not lose its turn to start-up or to shrinking


@dataclass
class Schedule:
    dtypes: dict[str, tuple[str, ...]]  # for each op that is searched
    waiting: list[Shard] = field(default_factory=list)
    blocks: dict[str, int] = field(default_factory=dict)  # for each op, the next to hand out
    drawn: dict[str, int] = field(default_factory=dict)  # cases run or handed out
    running: list[Shard] = field(default_factory=list)
    budget: int | None = None  # of cases; None leaves the end to the clock
    _seconds: Counter[str] = field(default_factory=Counter)

    def add(self, shard: Shard) -> None:
        self.waiting.append(shard)
        self._count(shard.op, shard.stop - shard.start)

    def take(self) -> Shard | None:
        """None if nothing can start before a running shard ends."""
        for purpose in _FIRST:
            if any(shard.purpose == purpose for shard in self.waiting + self.running):
                return self._start(next((shard for shard in self.waiting if shard.purpose == purpose), None))
        if listed := next((shard for shard in self.waiting if shard.purpose != "search"), None):
            return self._start(listed)
        if self.budget is not None and any(shard.purpose == "tour" for shard in self.running):
            return None  # its cases count, and their number is not yet known
        # Ops share the time, so that a slow one does not starve the others.
        busy = Counter(shard.op for shard in self.running)
        for op in sorted(
            self.dtypes, key=lambda op: (self._seconds[op] + 1000 * busy[op]) / primitive(op).share
        ):
            if shard := next((shard for shard in self.waiting if shard.op == op), None) or self._new_block(
                op
            ):
                return self._start(shard)
        return None

    def finish(self, shard: Shard, position: int, seconds: float = 0.0) -> None:
        self.running.remove(shard)
        self._seconds[shard.op] += round(1000 * min(seconds, _MOST_CHARGED))
        if shard.purpose == "tour":
            self._count(shard.op, position)
        elif position < shard.stop:
            self.waiting.insert(0, replace(shard, start=position))

    def put_back(self, shard: Shard) -> None:
        self.running.remove(shard)
        self.waiting.insert(0, shard)

    def as_json(self) -> dict[str, Any]:
        left = [asdict(shard) for shard in self.running + self.waiting]
        return {"waiting": left, "blocks": self.blocks, "drawn": self.drawn}

    def restore(self, stored: dict[str, Any]) -> None:
        self.waiting = [
            Shard(**shard | {"dtypes": tuple(shard["dtypes"]), "cases": tuple(shard["cases"])})
            for shard in stored["waiting"]
        ]
        self.blocks, self.drawn = dict(stored["blocks"]), dict(stored["drawn"])

    def _count(self, op: str, cases: int) -> None:
        self.drawn[op] = self.drawn.get(op, 0) + cases

    def _start(self, shard: Shard | None) -> Shard | None:
        if shard is not None:
            self.waiting.remove(shard)
            self.running.append(shard)
        return shard

    def _new_block(self, op: str) -> Shard | None:
        count = (
            BLOCK if self.budget is None else min(BLOCK, self._quota(op, self.budget) - self.drawn.get(op, 0))
        )
        if count <= 0:
            return None
        self.blocks[op] = self.blocks.get(op, 0) + 1
        self.add(Shard(op, "search", stop=count, block=self.blocks[op] - 1, dtypes=self.dtypes[op]))
        return self.waiting[-1]

    def _quota(self, op: str, budget: int) -> int:
        """Whole numbers, in proportion to the ops' shares, that add up to the budget."""
        shares = [primitive(each).share for each in self.dtypes]
        index = list(self.dtypes).index(op)
        return round(budget * sum(shares[: index + 1]) / sum(shares)) - round(
            budget * sum(shares[:index]) / sum(shares)
        )
