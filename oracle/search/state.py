"""Where a campaign stands: its report so far and the shards that are left, always in step."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..errors import GateError
from ..isolation.code import digests
from ..storage import Location, write_atomically
from .report import Report
from .schedule import Work
from .shard import Progress

_MOST_PASSED = 4


@dataclass(kw_only=True)
class _State:
    format: Literal["kernelgate-campaign"]
    version: Literal[1]
    scope: dict[str, Any]
    report: Report
    schedule: Work
    excuses: list[str] | None = None  # the known findings and accepted contracts
    files: dict[str, str] | None = None  # digests of the files behind the backend; None if they are not known
    passed: dict[str, list[str]] = field(default_factory=dict)  # a few cases for each op, to try again


class StateFile:
    def __init__(self, path: Location) -> None:
        self.path, self.stored = Path(path), None
        if self.path.exists():
            try:
                self.stored = msgspec.convert(json.loads(self.path.read_text(encoding="utf-8-sig")), _State)
            except (ValueError, msgspec.ValidationError):
                raise GateError(
                    f"{path} is not a campaign that this release can resume; name another file"
                ) from None
        self.files: dict[str, str] = dict(self.stored.files or {}) if self.stored else {}
        self._passed: dict[str, list[str]] = self.stored.passed if self.stored else {}

    @property
    def knows_the_code(self) -> bool:
        return self.stored is None or self.stored.files is not None

    def check_scope(self, scope: dict[str, Any], excuses: list[str]) -> None:
        self._scope, self._excuses = scope, excuses
        others = [
            name
            for name, value in scope.items()
            if self.stored and self.stored.scope.get(name) not in (value, *[None] * (name == "code"))
        ]
        others += ["known findings"] * bool(self.stored and {*(self.stored.excuses or ())} - {*excuses})
        if others:
            raise GateError(
                f"{self.path} holds a campaign with other {others[0]}; repeat its options or use a new file"
            )

    def record(self, op: str, progress: Progress) -> None:
        self.files = progress.code | self.files
        if progress.passed and len(cases := self._passed.setdefault(op, [])) < _MOST_PASSED:
            cases.append(progress.passed)

    def steady_cases(self, report: Report) -> list[str]:
        """Those that must pass again. An op with a finding may fail by chance."""
        faulty = {finding.op for finding in report.findings}
        return [case for op, cases in self._passed.items() if op not in faulty for case in cases]

    def check_code(self, loaded: dict[str, str], failing: list[str]) -> None:
        """`loaded` is what the backend uses now. A file may be built anew under another name."""
        if self.stored and self.stored.files is not None:
            changed = [path for path, digest in digests(self.files).items() if digest != self.files[path]]
            changed += [path for path, digest in loaded.items() if digest not in self.files.values()]
            if changed:
                raise GateError(
                    f"{self.path} holds a campaign with other code: {changed[0]} has changed; use a new file"
                )
        if failing:
            raise GateError(f"{self.path} holds a campaign in which {failing[0]} passed, but it fails now")
        self.files |= loaded

    def write(self, report: Report, left: Work) -> None:
        is_known = self.knows_the_code or self.stored is None or report.checked > self._checked_before
        state = _State(
            format="kernelgate-campaign", version=1, scope=self._scope, report=report, schedule=left,
            excuses=self._excuses, files=self.files if is_known else None, passed=self._passed,
        )  # fmt: skip
        write_atomically(self.path, json.dumps(asdict(state)))

    def resumed(self) -> Report | None:
        self._checked_before = self.stored.report.checked if self.stored else 0
        return self.stored.report if self.stored else None
