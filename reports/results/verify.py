"""The fields of a stored verify run that the reports read. The annotations validate the file."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from .bench import Count


@dataclass(frozen=True)
class ErrorMap:
    rows: str
    columns: str
    cells: list[list[Annotated[float, Meta(ge=0, le=1)]]]


@dataclass(frozen=True)
class Finding:
    op: str
    kind: str
    case: str
    message: str
    replay: str
    dtype: str = ""
    known: bool = False
    error_map: ErrorMap | None = None


@dataclass(frozen=True)
class Coverage:
    op: str
    dtype: str
    checked: Count
    skipped: Count
    budget_used: float | None = None
    paths: dict[str, Count] = field(default_factory=dict)


@dataclass(frozen=True)
class VerifyRun:
    backend: str
    datetime: str
    checked: Count
    skipped: Count
    rows: list[Coverage]
    findings: list[Finding]
    seed: int | None = None
    commit: str | None = None
    shapes: str | None = None
    interrupted: bool = False
    skip_reasons: dict[str, Count] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)
    source: str = ""

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]
