"""What a run found. These classes are also the schema of its JSON, which their annotations validate."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from ..diagnosis.finding import Finding

FORMAT, VERSION = "kernelgate-verify", 1
Count = Annotated[int, Meta(ge=0, le=2**62)]


@dataclass
class Row:
    op: str
    dtype: str
    checked: Count = 0
    skipped: Count = 0
    failed: Count = 0
    trivial: Count = 0  # of those checked: empty, or so small that little can go wrong
    inconclusive: Count = 0  # of those skipped: their bound was too wide to fail
    budget_used: float | None = None  # the largest error over its radius, on random data
    paths: dict[str, Count] = field(default_factory=dict)
    kinds: dict[str, Count] = field(default_factory=dict)  # of large problem
    largest: dict[str, Count] = field(default_factory=dict)  # by a phrase such as "{} input channels"
    contract: str = ""  # under which it was judged, unless that is strict

    def add(self, other: "Row") -> None:
        for name in ("checked", "skipped", "failed", "trivial", "inconclusive"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.use_budget(other.budget_used)
        self.contract = other.contract or self.contract
        self.paths = dict(Counter(self.paths) + Counter(other.paths))
        self.kinds = dict(Counter(self.kinds) + Counter(other.kinds))
        self.largest = dict(Counter(self.largest) | Counter(other.largest))

    def use_budget(self, used: float | None) -> None:
        if used is not None:
            self.budget_used = max(self.budget_used or 0.0, used)


@dataclass(kw_only=True)
class Report:
    backend: str
    seed: int | None = None
    datetime: str
    commit: str | None = None
    shapes: str | None = None  # a digest of the listed problems
    seconds: float = 0.0
    interrupted: bool = False
    skip_reasons: dict[str, Count] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)  # "op path"
    unchecked: list[str] = field(default_factory=list)  # what else was asked for and not checked
    unseen: dict[str, list[str]] = field(default_factory=dict)  # for each op, the kinds that never came
    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def checked(self) -> int:
        return sum(row.checked for row in self.rows)

    @property
    def skipped(self) -> int:
        return sum(self.skip_reasons.values())

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def gaps(self) -> list[str]:
        return [*(f"{name}: no case ran on this path" for name in self.unreached), *self.unchecked]

    @property
    def has_failed(self) -> bool:
        """Against the backend; a run in which nothing at all was checked says nothing of it."""
        return bool(self.new_findings or (self.gaps and self.checked))

    @property
    def passed(self) -> bool:
        """The run ended, all that was asked for was checked, and nothing new was found."""
        return self.checked > 0 and not (self.interrupted or self.has_failed)

    def row(self, op: str, dtype: str) -> Row:
        for row in self.rows:
            if (row.op, row.dtype) == (op, dtype):
                return row
        self.rows.append(Row(op, dtype))
        return self.rows[-1]

    def total(self, op: str) -> Row:
        total = Row(op, "")
        for row in self.rows:
            if row.op == op:
                total.add(row)
        return total

    def skip(self, reason: str, count: int = 1) -> None:
        self.skip_reasons[reason] = self.skip_reasons.get(reason, 0) + count

    def as_json(self) -> dict[str, Any]:
        counts = {"passed": self.passed, "checked": self.checked, "skipped": self.skipped}
        return {"format": FORMAT, "version": VERSION} | counts | asdict(self)
