"""What a run found."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from ..diagnosis.finding import Finding

FORMAT, VERSION = "kernelgate-verify", 1


@dataclass
class Row:
    op: str
    dtype: str
    checked: int = 0
    skipped: int = 0
    failed: int = 0
    budget_used: float | None = None  # the largest error over its radius, on random data
    paths: dict[str, int] = field(default_factory=dict)

    def add(self, other: "Row") -> None:
        self.checked += other.checked
        self.skipped += other.skipped
        self.failed += other.failed
        self.use_budget(other.budget_used)
        self.paths = dict(Counter(self.paths) + Counter(other.paths))

    def use_budget(self, used: float | None) -> None:
        if used is not None:
            self.budget_used = max(self.budget_used or 0.0, used)


@dataclass
class Report:
    backend: str
    seed: int
    datetime: str
    commit: str | None = None
    shapes: str | None = None  # a digest of the listed problems
    seconds: float = 0.0
    interrupted: bool = False
    skip_reasons: dict[str, int] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)  # "op path"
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
    def passed(self) -> bool:
        """Something was checked, the run ended, every path was reached, and nothing new was found."""
        return self.checked > 0 and not (self.interrupted or self.new_findings or self.unreached)

    def row(self, op: str, dtype: str) -> Row:
        for row in self.rows:
            if (row.op, row.dtype) == (op, dtype):
                return row
        self.rows.append(Row(op, dtype))
        return self.rows[-1]

    def skip(self, reason: str, count: int = 1) -> None:
        self.skip_reasons[reason] = self.skip_reasons.get(reason, 0) + count

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "checked": self.checked,
            "skipped": self.skipped,
        } | asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Report":
        own = {name: value for name, value in stored.items() if name in cls.__dataclass_fields__}
        rows, findings = [Row(**row) for row in own["rows"]], [Finding(**each) for each in own["findings"]]
        own.update(rows=rows, findings=findings)
        return cls(**own)
