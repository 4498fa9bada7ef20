"""Handing shards to an executor, and merging what comes back."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf

from ..diagnosis.finding import Finding, merge
from ..errors import GateError
from .report import Report
from .saved import SavedCases
from .schedule import Schedule
from .session import Job
from .shard import VERDICT_GRACE, Progress, Shard, run_shard
from .state import StateFile

_SAVE_SECONDS = 5.0
_LATE_SECONDS = 12.0  # past the deadline, after which a worker's answer is awaited only if it decides the run
_MOST_LOSSES = 3
_MOST_REASONS = 100


class Observer:
    """Told of a run as it goes."""

    def started(self, report: Report) -> None:
        """The seed is chosen."""

    def progressed(self, report: Report, fraction: float | None) -> None:
        """More cases are counted."""

    def found(self, finding: Finding) -> None:
        """A fault is seen for the first time."""


@dataclass
class Campaign:
    job: Job
    report: Report
    schedule: Schedule
    observer: Observer
    saved: SavedCases | None
    state: StateFile | None
    max_findings: int | None
    clock: Callable[[], float]  # the seconds that the campaign has run
    offered: set[str] = field(default_factory=set)  # "op path"
    _losses: Counter[Shard] = field(default_factory=Counter)
    _stored_at: float = 0.0

    @property
    def has_enough(self) -> bool:
        return self.max_findings is not None and len(self.report.new_findings) >= self.max_findings

    def run(self, executor: Executor, slots: int, deadline: float) -> None:
        started, pending = time.time(), dict[Future[Progress], Shard]()
        try:
            while not self.has_enough and time.time() < deadline + self._lateness():
                while len(pending) < slots and time.time() < deadline and (shard := self.schedule.take()):
                    faults = [finding for finding in self.report.findings if finding.op == shard.op]
                    pending[executor.submit(run_shard, self.job, shard, faults, deadline)] = shard
                if not pending:
                    break
                for future in wait(pending, timeout=0.5, return_when=FIRST_COMPLETED).done:
                    with _uninterrupted():
                        self._collect(pending.pop(future), future)
                self.observer.progressed(
                    self.report, self._fraction((time.time() - started) / (deadline - started))
                )
        finally:
            for future in pending:
                future.cancel()
            self._store()

    def _lateness(self) -> float:
        is_lost = self.report.new_findings or any(
            shard.purpose == "listed" for shard in self.schedule.work.waiting
        )
        return _LATE_SECONDS + VERDICT_GRACE * (self.job.surveys or not is_lost)

    def _fraction(self, of_time: float) -> float:
        total = self.schedule.budget if self.schedule.dtypes else sum(self.schedule.work.drawn.values())
        return min(1.0, max(of_time, (self.report.checked + self.report.skipped) / (total or inf)))

    def _collect(self, shard: Shard, future: Future[Progress]) -> None:
        try:
            progress = future.result()
        except GateError:
            raise
        except MemoryError:
            raise GateError(
                f"there is not enough memory to check {shard.op}; use a smaller batch or fewer jobs"
            ) from None
        except Exception as error:
            # A kernel's crash comes back as a finding, so this is a lost worker: its shard runs again.
            self._losses[shard] += 1
            if self._losses[shard] == _MOST_LOSSES:
                raise
            self.schedule.put_back(shard)
            self.report.notes.append(f"a worker was lost ({error!r:.100}); its cases were run again")
            return
        self.schedule.finish(shard, progress)
        self.offered |= {f"{shard.op} {path}" for path in progress.offered}
        for row in progress.report.rows:
            self.report.row(row.op, row.dtype).add(row)
        for reason, count in progress.report.skip_reasons.items():
            is_listed = reason in self.report.skip_reasons or len(self.report.skip_reasons) < _MOST_REASONS
            self.report.skip(reason if is_listed else "other reasons", count)
        self.report.notes += progress.report.notes
        self.report.unchecked += progress.report.unchecked
        if self.state:
            self.state.record(shard.op, progress)
        news = [finding for finding in progress.report.findings if merge(self.report.findings, finding)]
        for finding in news:
            if self.saved and not finding.known:
                self.saved.add(finding.case)
        if news or time.monotonic() - self._stored_at > _SAVE_SECONDS:
            self._store()
        for finding in news:
            self.observer.found(finding)

    def _store(self) -> None:
        self.report.seconds = self.clock()
        self._stored_at = time.monotonic()
        if self.state:
            self.state.write(self.report, self.schedule.left)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back, so that a shard is never marked as done with only a part of it counted."""
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda sent, _: held.append(sent)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
    for sent in held[:1]:
        signal.raise_signal(sent)
