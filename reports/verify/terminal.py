"""A run in the terminal: the seed, findings as they come, a line for each primitive and dtype, a count."""

import re
import textwrap
import time
from collections import Counter

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ...oracle.bounds.contracts import ALLOWANCES
from ...oracle.diagnosis.finding import Finding
from ...oracle.search.campaign import Observer
from ...oracle.search.report import Report, Row
from .words import reach_of

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LOG_SECONDS = 30.0  # between lines of progress, where there is no terminal to redraw
_MOST_REASONS = 12
_WIDTH = 110
_FEW_CASES = 100


class Terminal(Observer):
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
        self._progress = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._task = self._progress.add_task("loading the backend", total=None)
        self._logged_at = time.monotonic()
        self._shown: set[str] = set()

    def say(self, text: str = "", style: str | None = None, end: str = "\n") -> None:
        self._console.print(_CONTROL.sub("?", text), style=style, end=end)

    def started(self, report: Report) -> None:
        resumed = f", resumed after {report.checked:,} cases" if report.checked else ""
        self.say(f"seed {report.seed}  backend {report.backend}{resumed}", "bold")
        if self._console.is_terminal:
            self._progress.start()

    def progressed(self, report: Report, fraction: float | None) -> None:
        text = f"{report.checked:,} cases, {_counted(len(report.findings), 'finding')}"
        self._progress.update(self._task, description=text, total=1.0, completed=fraction)
        if not self._console.is_terminal and time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            self.say(f"... {text}", "dim")

    def found(self, finding: Finding) -> None:
        self._shown.add(finding.case)
        if finding.known:
            self.say(f"known {finding.kind} in {finding.op}: {finding.message.splitlines()[0]}", "yellow")
            return
        needs = f': needs the contract "{finding.cause}"' * (finding.cause in ALLOWANCES)
        self.say(f"\n{finding.kind.upper()}  {finding.op} {finding.dtype}{needs}", "bold red")
        self.say(
            textwrap.indent(f"{finding.message}\ncase:   {finding.case}\nreplay: {finding.replay}", "  ")
        )

    def close(self) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def summarise(self, report: Report) -> None:
        for finding in report.findings:
            if finding.case not in self._shown:
                self.found(finding)
        self.say()
        for row in report.rows:
            self._say_row(row, report)
        for op in dict.fromkeys(row.op for row in report.rows if not report.shapes):
            for line in reach_of(report, op):
                self.say(textwrap.fill(f"{op} {line}", _WIDTH, subsequent_indent="    "), "dim")
        self._say_paths(report)
        reasons = Counter(report.skip_reasons).most_common()
        for reason, count in reasons[:_MOST_REASONS]:
            self.say(f"skipped {count:>7,}  {reason}", "dim")
        if rest := reasons[_MOST_REASONS:]:
            self.say(f"skipped {sum(count for _, count in rest):>7,}  for {len(rest)} other reasons", "dim")
        for note in report.notes:
            self.say(f"note: {note}", "yellow")
        for gap in report.gaps:
            self.say(f"NOT CHECKED  {gap}", "bold red")
        self.say(f"\n{_verdict(report)}", "bold green" if report.passed else "bold red")

    def _say_row(self, row: Row, report: Report) -> None:
        is_new = any(finding.op == row.op for finding in report.new_findings)
        status, style = (
            ("ok", "green") if row.checked > row.trivial * bool(row.skipped) else ("skipped", "yellow")
        )
        if row.failed or any((each.op, each.dtype) == (row.op, row.dtype) for each in report.findings):
            status, style = ("FAILED", "bold red") if is_new else ("known", "yellow")
        is_few = status == "ok" and not report.shapes and row.checked - row.trivial < _FEW_CASES
        details = [
            f"too few to show much ({row.checked - row.trivial} not trivial)" * is_few,
            f"{row.failed:,} failed" * bool(row.failed),
            f"{row.skipped:,} skipped" * bool(row.skipped),
            f"under {row.contract}" * bool(row.contract),
            f"{row.budget_used:.0%} of the error budget" if row.budget_used else "",
        ]
        width = max(22, *(len(each.op) for each in report.rows))
        self.say(f"{row.op:<{width}} {row.dtype:<5}", end="")
        self.say(f"{status:<7}", style, end="")
        self.say(f"{row.checked:>9,} cases  {', '.join(filter(None, details))}".rstrip())

    def _say_paths(self, report: Report) -> None:
        """Paths named "avx2/direct" and "neon/direct" share one entry."""
        for op in dict.fromkeys(row.op for row in report.rows if row.paths):
            counts = sum((Counter(row.paths) for row in report.rows if row.op == op), Counter[str]())
            prefixes = sorted({path.partition("/")[0] for path in counts if "/" in path})
            entries = [f"{path}\xa0{count}" for path, count in sorted(counts.items()) if "/" not in path]
            for rest in sorted({path.partition("/")[2] for path in counts if "/" in path}):
                entries.append(
                    f"{rest}\xa0" + "/".join(str(counts.get(f"{each}/{rest}", "-")) for each in prefixes)
                )
            head = f"{op} paths" + f" ({'/'.join(prefixes)})" * bool(prefixes)
            lines = textwrap.fill(
                f"{head}: {', '.join(entries)}", _WIDTH, subsequent_indent="    ", break_on_hyphens=False
            )
            self.say(lines.replace("\xa0", " "), "dim")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _verdict(report: Report) -> str:
    known = len(report.findings) - len(report.new_findings)
    parts = [
        f"{_counted(report.checked, 'case')} checked in {report.seconds:.1f} s"
        if report.checked
        else "nothing could be checked",
        f"{report.skipped:,} skipped",
        _counted(len(report.new_findings), "new finding" if known else "finding"),
        f"{known} known" * bool(known),
        f"{_counted(len(report.unreached), 'path')} unreached" * bool(report.unreached),
        "not all was checked" * bool(report.unchecked and report.checked),
    ]
    return "interrupted: " * report.interrupted + ", ".join(filter(None, parts)) + f" (seed {report.seed})"
