"""A shard: a second or so of one primitive's cases, which any executor's worker can run."""

import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from random import Random
from typing import Any, Literal

from ..bounds.contracts import ALLOWANCES, name_of
from ..cases.grammar import draw_case, large_kinds
from ..cases.listed import listed_problem, telling_cases
from ..data.calls import LONG_SUM
from ..diagnosis.examiner import TOO_WIDE, Failure, Passed, Result, Skipped
from ..diagnosis.explain import finding_of
from ..diagnosis.finding import Finding, family
from ..isolation.sandbox import OutOfTime, Unanswered
from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.geometry import work
from .report import Report
from .session import Job, Session, session_for

BLOCK, LARGE_BLOCK = 200, 10
_SLICE_SECONDS = 1.5
_SHRINK_GRACE = 1.5  # seconds past the deadline, to shrink a failure that was found before it
VERDICT_GRACE = 60.0  # the same, where the verdict hangs on whether that failure is known
_PLAIN_EVERY = 4
_TOUR_DRAWS = 5000
_MOST_PARTS, _WORK_OF_PARTS = 16, 10**7
_BLIND = "under this contract, no data would show a lost term"


@dataclass(frozen=True)
class Shard:
    """Cases `start` to `stop` of a numbered block, or of those listed.

    A "tour" runs only the cases that reach a new path, until it has reached them all. An "extent" has a known
    finding's case, then those that passed when it was recorded.
    """

    op: str
    purpose: Literal["known", "extent", "saved", "listed", "tour", "search", "large"]
    start: int = 0
    stop: int = 0
    block: int = 0
    dtypes: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    memory: tuple[str, str] = ("", "")  # of the block's earlier cases: the steering, and the paths' visits


@dataclass
class Progress:
    report: Report  # of this shard alone; findings that it only met again have their new count
    position: int  # of the first case that was not run
    memory: tuple[str, str]
    seconds: float = 0.0
    offered: set[str] = field(default_factory=set)  # the paths that could have run some case
    code: dict[str, str] = field(default_factory=dict)
    passed: str | None = None  # one case that passed


def describe(
    job: Job, deadline: float
) -> tuple[dict[str, Capability], list[str], dict[str, str], dict[str, bytes | str]]:
    with session_for(job) as session:
        session.sandbox.deadline = deadline
        return *session.sandbox.description, session.sandbox.code(), session.sandbox.packed_operations


def recheck(job: Job, cases: list[str], deadline: float) -> tuple[list[str], dict[str, str]]:
    """Those of these cases that fail now, and the files that running them has brought in."""
    with session_for(job) as session:
        session.sandbox.deadline = deadline
        failing = [text for text in cases if isinstance(session.examine(Case.parse(text), "long"), Failure)]
        return failing, session.sandbox.code()


def run_shard(job: Job, shard: Shard, faults: list[Finding], deadline: float) -> Progress:
    _blas().limit(
        limits=1, user_api="blas"
    )  # each worker has a core; in its own process, `verify` undoes this
    with session_for(job) as session:
        return _Run(session, shard, faults, deadline).run()


class _Run:
    def __init__(self, session: Session, shard: Shard, faults: list[Finding], deadline: float) -> None:
        self._session, self._shard, self._deadline = session, shard, deadline
        self._faults = [
            replace(form, count=0, forms=[]) for fault in faults for form in (fault, *fault.forms)
        ]
        self._report = Report(backend="", datetime="")
        self._progress = Progress(self._report, shard.start, shard.memory)
        self._visits: Counter[str] = Counter(json.loads(shard.memory[1] or "{}"))
        self._has_news, self._started = False, time.monotonic()

    def run(self) -> Progress:
        shard, sandbox = self._shard, self._session.sandbox
        sandbox.deadline = self._deadline + sandbox.paces[shard.op].patience
        try:
            self._run_listed() if shard.cases else self._search()
        except Unanswered as error:
            self._report.unchecked.append(f"{shard.op} had not returned when the time ran out, on {error}")
        except OutOfTime:
            pass
        sandbox.take_output()
        self._report.findings = [fault for fault in self._faults if fault.count]
        return replace(self._progress, seconds=time.monotonic() - self._started, code=sandbox.code())

    def _goes_on(self) -> bool:
        shard, position = self._shard, self._progress.position
        if shard.purpose == "tour":
            unvisited = set(self._session.sandbox.capabilities[shard.op].paths) - self._visits.keys()
            return bool(unvisited) and time.time() < self._deadline
        is_due = self._has_news or (
            position > shard.start and time.monotonic() - self._started > _SLICE_SECONDS
        )
        return position < shard.stop and not is_due and time.time() < self._deadline

    def _run_listed(self) -> None:
        while self._goes_on():
            case = Case.parse(self._shard.cases[self._progress.position])
            {"known": self._recall, "extent": self._revisit}.get(self._shard.purpose, self._check)(case)
            self._progress.position += 1

    def _search(self) -> None:
        from .engine import Steering, search  # a run over listed problems never loads Hypothesis

        shard, session = self._shard, self._session
        capability, pace = session.sandbox.capabilities[shard.op], session.sandbox.paces[shard.op]
        variations = session.variations[shard.op]
        kinds = large_kinds(capability) if shard.purpose == "large" else [None]
        steering = Steering(
            f"{session.job.seed} {shard.op} {shard.purpose} {shard.block}", shard.start, shard.memory[0]
        )

        def kind() -> Any:
            return kinds[(shard.block * LARGE_BLOCK + steering.position) % len(kinds)]

        def decide(choose: Choices) -> Case:
            varied = variations.draw(choose, capability) if shard.purpose == "search" else None
            return varied or draw_case(choose, capability, shard.dtypes, pace.effort, kind())

        def check(drawn: Case) -> dict[str, float]:
            case = session.examine.affordable(drawn) if kind() else drawn
            started, before = time.monotonic(), pace.compilations.seconds
            scores = self._check(case, kind().name if kind() and case == drawn else None)
            compiling = (pace.compilations.seconds - before) * pace.compilations.are_usual
            variations.record(case, time.monotonic() - started, compiling)
            return {} if kind() else scores

        try:
            search(decide, steering, check, lambda: self._goes_on() and steering.position < _TOUR_DRAWS)
        finally:
            self._progress.memory = steering.memory, json.dumps(self._visits)

    def _paths(self, case: Case) -> tuple[list[str | None], int]:
        """The least visited path that can run the case, or the plain function; and how many are new."""
        purpose, position = self._shard.purpose, self._progress.position
        if self._shard.cases or (
            purpose != "tour" and position % (2 if purpose == "large" else _PLAIN_EVERY) == 0
        ):
            return [case["path"]], 0
        offered = self._session.sandbox.paths_for(case)
        self._progress.offered.update(offered)
        unvisited: list[Any] = [path for path in offered if not self._visits[path]]
        turn = (case["seed"] + position) % max(len(offered), 1)
        least = min(offered[turn:] + offered[:turn], key=self._visits.__getitem__, default=None)
        return unvisited if purpose == "tour" else [least], len(unvisited)

    def _check(self, case: Case, kind: str | None = None) -> dict[str, float]:
        """Counts the case, and scores it as a guide for the next."""
        (paths, unvisited), results = self._paths(case), []
        for path in paths:
            results.append(self._examine(case.but(path=path)))
            if isinstance(results[-1], Failure):
                break
        ran = [
            (path, result)
            for path, result in zip(paths, results, strict=False)
            if not isinstance(result, Skipped)
        ]
        row = self._report.row(case.op, case.row)
        self._progress.position += bool(paths) and not self._shard.cases
        if not ran:
            for result in results[:1]:
                row.skipped += 1
                row.inconclusive += result == TOO_WIDE
                self._report.skip(result.reason)  # type: ignore[union-attr]
            return {}
        is_trivial = (
            case.problem.elements < case.operation.geometry.trivial_elements or not case.problem.steps
        )
        row.checked, row.trivial = row.checked + 1, row.trivial + is_trivial
        row.contract = name_of(self._session.examine.contract(case))
        row.kinds |= {kind: row.kinds.get(kind, 0) + 1} if kind else {}
        row.largest = dict(Counter(row.largest) | _extents(case))
        scores = {"unvisited paths": unvisited - len(ran)}
        for path, result in ran:
            if path is not None:
                self._visits[path] += 1
                row.paths[path] = row.paths.get(path, 0) + 1
            if isinstance(result, Passed):
                self._progress.passed = self._progress.passed or (
                    None if is_trivial else str(case.but(path=path))
                )
                row.use_budget(result.budget_used)
                scores["error budget"] = result.budget_used or 0  # type: ignore[assignment]
            elif isinstance(result, Failure):
                row.failed += 1
                self._account_for(result)
        return scores  # type: ignore[return-value]

    def _examine(self, case: Case) -> Result:
        result: Result = Skipped(_BLIND)
        for part in self._parts(case):
            if not isinstance(result := self._patiently(part), Passed):
                break
        return result

    def _parts(self, case: Case) -> list[Case]:
        """The case itself; or, where rounding could hide a lost term, the same on data that shows one."""
        examine, contract = self._session.examine, self._session.examine.contract(case)
        if self._shard.purpose == "listed" and case["placement"] == "start":  # which marks the exact twin
            telling = telling_cases(case, contract, examine.judge_of)
            return [*dict.fromkeys(map(examine.capability(case).conform, telling))]
        is_loose = any(ALLOWANCES[name].widens_sums for name in contract)
        is_long = "thin" in case.operation.settings and case.operation.terms(case.problem) > LONG_SUM
        if self._shard.cases or not (is_loose and is_long) or case["seed"] % 3:
            return [case]
        plain = case.but(data="unit", special=None, thin=1, part=0, changed=None, calls="once")
        parts = telling_cases(examine.capability(case).conform(plain), contract, examine.judge_of)
        affordable = min(_MOST_PARTS, 1 + _WORK_OF_PARTS // work(case.problem))
        return Random(case["seed"]).sample(parts, min(affordable, len(parts))) or [case]

    def _patiently(self, case: Case) -> Result:
        session, hangs = self._session, [fault for fault in self._faults if fault.kind == "hang"]
        expects_hang = bool(hangs and not session.job.is_list and session.triage.suspects(case, hangs))
        result = session.examine(case, "short" if expects_hang else "usual")
        if isinstance(result, Failure) and result.kind == "hang" and not expects_hang:
            with suppress(OutOfTime):  # a busy machine or a late JIT compilation is no hang
                result = session.examine(case, "long")
        return result

    def _recall(self, case: Case) -> None:
        """A known finding excuses others only once its own case has failed as it was recorded to."""
        session, entries = (
            self._session,
            [each for each in self._session.job.known.entries if each.case == str(case)],
        )
        result = session.examine(
            case.but(calls="many") if entries and entries[0].kind == "unstable" else case
        )
        row = self._report.row(case.op, case.row)
        if isinstance(result, Skipped):
            row.skipped += 1
            self._report.skip(result.reason)
            return
        row.checked, row.failed = row.checked + 1, row.failed + isinstance(result, Failure)
        if not isinstance(result, Failure):
            self._report.notes.append(f"a known finding no longer fails, and can be removed: {case}")
            return
        self._faults += filter(
            None, (session.triage.recall(each, result, session.job.is_list) for each in entries)
        )

    def _revisit(self, case: Case) -> None:
        """Only an entry that was written later can excuse a case that passed when this one was written."""
        order = [entry.case for entry in self._session.job.known.entries]
        own, is_own = self._shard.cases[0], self._progress.position == 0
        if is_own and any(fault.known and fault.case == own for fault in self._faults):
            return
        if isinstance(result := self._session.examine(case), Failure):
            earlier = order[: order.index(own) + 1] if own in order and not is_own else ()
            if not is_own:
                result = replace(
                    result, message=f"{result.message}\nit passed when {own} became a known finding"
                )
            self._account_for(
                result, [each for each in self._faults if not (each.known and each.case in earlier)], is_own
            )

    def _account_for(
        self, failure: Failure, faults: list[Finding] | None = None, shrinks: bool = True
    ) -> None:
        session, job, started = self._session, self._session.job, time.monotonic()
        faults = self._faults if faults is None else faults
        if job.is_list:  # a listed problem is excused only by an entry of its own
            own = listed_problem(failure.case)
            entries = [each for each in faults if each.known and listed_problem(Case.parse(each.case)) == own]
            if entry := next((each for each in entries if _is_like(each, failure)), None):
                entry.count += 1
                return
            faults = [each for each in faults if not (each.known or each.listed)]
        limit, decides = (
            session.sandbox.deadline,
            job.surveys or (faults and all(each.known for each in faults)),
        )
        session.sandbox.deadline = (
            self._deadline + VERDICT_GRACE if decides else max(self._deadline, time.time()) + _SHRINK_GRACE
        )
        fault = session.triage.place(failure, faults, is_hurried=session.is_hurried, shrinks=shrinks)
        if any(fault is each for each in faults):
            fault.count += 1
            session.seconds_on_repeats += time.monotonic() - started
        else:
            self._has_news |= not any(each.covers(fault) for each in faults)
            self._faults.append(fault)
        if job.is_list and job.surveys:
            cause = fault.cause if fault.cause in failure.excuses else failure.cause
            fault.forms.append(
                replace(finding_of(replace(failure, cause=cause), job.source.label), listed=True)
            )
        session.sandbox.deadline = limit


def _is_like(entry: Finding, failure: Failure) -> bool:
    if entry.kind in ("precision", "convention"):
        return failure.is_excused_by(str(entry.cause))
    return (family(entry.kind), entry.cause) == (family(failure.kind), failure.cause)


def _extents(case: Case) -> Counter[str]:
    geometry, extents = case.operation.geometry, Counter({"{} terms in all": case.problem.steps})
    for key, size in case.sizes.items():
        if (dimension := geometry.dimension(key)) and dimension.plain:
            extents[dimension.phrase] = max(extents[dimension.phrase], size)
    return extents


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
