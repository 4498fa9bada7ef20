"""A shard: a second or so of one primitive's cases, which any executor's worker can run."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from ..cases.capability import Capability
from ..cases.case import Case
from ..diagnosis.examiner import Failure, Passed, Skipped
from ..diagnosis.finding import Finding, merge
from ..isolation.sandbox import OutOfTime
from .blocks import block_cases
from .report import Report
from .session import Job, Session, session_for

_SLICE_SECONDS = 1.5
_GRACE_SECONDS = 1.5  # past the deadline, to shrink a failure that was found before it
_PLAIN_EVERY = 4
_STRETCH = 50
_TOUR_DRAWS = 5000
_MOST_FAULTS = 12  # for one primitive; further failures are only counted


@dataclass(frozen=True)
class Shard:
    """Cases `start` to `stop` of a numbered block, or of those listed.

    A "tour" runs only the cases that reach a new path, until it has reached them all.
    """

    op: str
    purpose: Literal["known", "saved", "listed", "tour", "search"]
    start: int = 0
    stop: int = 0
    block: int = 0
    dtypes: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()


@dataclass
class Progress:
    report: Report  # of this shard alone; findings that it only met again have their new count
    position: int  # of the first case that was not run
    seconds: float = 0.0
    offered: set[str] = field(default_factory=set)  # the paths that could have run some case
    has_failed: bool = False


def describe(job: Job, deadline: float) -> dict[str, Capability]:
    with session_for(job) as session:
        session.sandbox.deadline = deadline
        return session.sandbox.capabilities


def run_shard(job: Job, shard: Shard, faults: list[Finding], deadline: float) -> Progress:
    _use_one_blas_thread()
    with session_for(job) as session:
        return _Run(session, shard, faults, deadline).run()


class _Run:
    def __init__(self, session: Session, shard: Shard, faults: list[Finding], deadline: float) -> None:
        self._session, self._shard, self._deadline = session, shard, deadline
        self._faults = [replace(fault, count=0) for fault in faults]
        self._report = Report("", session.job.seed, "")
        self._progress = Progress(self._report, shard.start)
        self._visits: Counter[str] = Counter()
        self._has_news = False

    def run(self) -> Progress:
        started, shard = time.monotonic(), self._shard
        self._session.sandbox.deadline = self._deadline
        with suppress(OutOfTime):
            for case in self._tour() if shard.purpose == "tour" else self._cases():
                if shard.purpose == "search" and self._progress.position % _STRETCH == 0:
                    self._visits.clear()
                self._check(case)
                self._progress.position += 1
                can_cut = not self._visits or self._progress.position % _STRETCH == 0
                elapsed = time.monotonic() - started
                is_due = self._has_news or elapsed > (_SLICE_SECONDS if can_cut else 10 * _SLICE_SECONDS)
                if is_due and shard.purpose != "tour":
                    break
        self._session.sandbox.take_output()
        self._report.findings = [fault for fault in self._faults if fault.count]
        self._progress.seconds = time.monotonic() - started
        return self._progress

    def _cases(self) -> Iterator[Case]:
        shard = self._shard
        if shard.cases:
            return map(Case.parse, shard.cases[shard.start : shard.stop])
        return self._drawn(shard.block, range(shard.start, shard.stop))

    def _drawn(self, block: int, positions: range) -> Iterator[Case]:
        job, sandbox, op = self._session.job, self._session.sandbox, self._shard.op
        return block_cases(
            job.seed, block, positions, sandbox.capabilities[op], self._shard.dtypes, sandbox.paces[op]
        )

    def _tour(self) -> Iterator[Case]:
        sandbox = self._session.sandbox
        unvisited = set(sandbox.capabilities[self._shard.op].paths)
        for case in self._drawn(-1, range(_TOUR_DRAWS)):
            if time.time() > self._deadline or not unvisited:
                return
            if unvisited.intersection(sandbox.paths_for(case)):
                yield case
                unvisited -= self._visits.keys()

    def _paths(self, case: Case) -> list[str | None]:
        """Mostly the least visited path that can run the case; sometimes the plain function."""
        if self._shard.cases:
            return [case.path]
        is_tour, position = self._shard.purpose == "tour", self._progress.position
        if not is_tour and position % _PLAIN_EVERY == 0:
            return [None]
        offered = self._session.sandbox.paths_for(case)
        self._progress.offered.update(offered)
        if is_tour:
            return [path for path in offered if not self._visits[path]]
        # Visits count from the start of each stretch, where a shard may be cut, so a seed repeats exactly.
        turn = (case.seed + position) % max(len(offered), 1)
        return [min(offered[turn:] + offered[:turn], key=self._visits.__getitem__, default=None)]

    def _check(self, case: Case) -> None:
        session, row = self._session, self._report.row(case.op, case.row)
        hangs = [fault for fault in self._faults if fault.kind == "hang"]
        reason, has_run = "", False
        for path in self._paths(case):
            forced = replace(case, path=path)
            expects_hang = bool(hangs and session.triage.suspects(forced, hangs))
            result = session.examine(forced, "short" if expects_hang else "usual")
            if isinstance(result, Failure) and result.kind == "hang" and not expects_hang:
                with suppress(OutOfTime):  # a busy machine or a late JIT compilation is no hang
                    result = session.examine(forced, "long")
            if isinstance(result, Skipped):
                reason = reason or result.reason
                continue
            row.checked += not has_run
            has_run = True
            if path is not None:
                self._visits[path] += 1
                row.paths[path] = row.paths.get(path, 0) + 1
            if isinstance(result, Passed):
                row.use_budget(result.budget_used)
                continue
            row.failed += 1
            self._progress.has_failed = True
            self._account_for(result)
            break
        if not has_run:
            row.skipped += 1
            self._report.skip(reason)

    def _account_for(self, failure: Failure) -> None:
        session, started = self._session, time.monotonic()
        session.sandbox.deadline = self._deadline + _GRACE_SECONDS
        fault = None
        with suppress(OutOfTime):
            fault = session.triage.recognise(failure, self._faults, is_hurried=session.is_hurried)
        if fault is None and len(self._faults) >= _MOST_FAULTS and session.is_hurried:
            fault = next(
                (each for each in self._faults if not each.known and each.kind == failure.kind), None
            )
        if fault is not None:
            fault.count += 1
            is_new = False
        else:
            fault = session.triage.diagnose(failure)
            if time.time() > self._deadline + _GRACE_SECONDS / 2:
                # Cut short, it keeps traits that it does not need, and would pass for a new fault.
                fault = next((replace(old, count=1) for old in self._faults if old.may_cover(fault)), fault)
            is_new = merge(self._faults, fault)
        self._has_news |= is_new
        session.seconds_on_repeats += 0 if is_new else time.monotonic() - started
        session.sandbox.deadline = self._deadline


def _use_one_blas_thread() -> None:
    """Every worker has a core already. In the caller's own process, `verify` restores the setting."""
    _blas().limit(limits=1, user_api="blas")


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
