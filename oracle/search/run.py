"""`verify` and `replay`."""

import hashlib
import secrets
import subprocess
import time as clock
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from math import inf
from typing import Any

from ...problems.formats import ProblemList
from ..backends import NAMED
from ..cases.capability import Capability, dtype_names
from ..cases.case import Case, elements, row_of, work
from ..cases.conform import refusal
from ..diagnosis.examiner import Failure, Passed, Skipped
from ..diagnosis.finding import Finding
from ..errors import GateError
from ..isolation.pool import Pool, available_cores
from ..isolation.sandbox import OutOfTime, Sandbox, Source
from ..primitives import TABLE, primitive
from ..storage import Location
from .campaign import Campaign, Observer, StateFile
from .listed import Shapes, check_sizes, listed_shards, read_shapes
from .records import SAVED_FOLDER, Known, SavedCases, read_known
from .report import Report
from .schedule import Schedule
from .session import Job, Session, abandon_sessions, close_sessions
from .shard import Shard, describe

_CASES_AN_OP, _LEAST_CASES, _DEFAULT_SECONDS = 1200, 4000, 60.0
_MOST_THREADS = 4
_MOST_THREADED_WORK, _MOST_THREADED_ELEMENTS = 10**10, 10**8
_ALL_DTYPES = ("f32", "bf16", "f16", "int8")


def verify(
    backend: Any = "optimized",
    *,
    ops: Iterable[str] | str | None = None,
    dtypes: Iterable[str] | str | None = None,
    shapes: Shapes | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    time: float | None = None,
    cases: int | None = None,
    known: Location | None = None,
    saved: Location | None = SAVED_FOLDER,
    state: Location | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    max_findings: int | None = None,
    shrink: bool = True,
    observer: Observer | None = None,
) -> Report:
    """Checks a backend (a name, a path, a module or an object) against the reference.

    The search ends after `time` seconds or `cases` cases; with neither, after 1,200 cases for each op (at
    least 4,000) or a minute. `shapes` checks a list of problems instead. `known` names the file of known
    findings, `saved` the folder of failing cases (None keeps none), and `state` a file through which an
    interrupted run resumes. `jobs` shards run at once, on `executor` if one is given. Ctrl-C ends the run
    with a partial report.
    """
    started = clock.time()
    _check_numbers(time=time, cases=cases, jobs=jobs, max_findings=max_findings)
    source, observer = Source.of(backend), observer or Observer()
    asked, wanted = _selection(ops, dtypes)
    if shapes is None and batch_size is not None:
        raise GateError("a batch size applies to a list of problems; give shapes too")
    listed = None if shapes is None else read_shapes(shapes, batch_size)
    check_sizes(listed.workloads if listed else (), asked or TABLE)
    if listed:
        source = replace(source, dtypes=tuple(wanted))
    entries, state_file = read_known(known, source.label), StateFile(state) if state else None
    report = _first_report(source, seed, state_file)
    report.shapes = hashlib.sha256(repr(listed).encode()).hexdigest() if listed else None
    counted = report.checked + report.skipped
    if state_file:
        scope = {"backend": source.label, "ops": sorted(asked), "dtypes": sorted(wanted)}
        state_file.check_scope(scope | {"shapes": report.shapes, "seed": report.seed, "code": source.digest})
    job = Job(uuid.uuid4().hex, source, report.seed, entries.accepted, shrink)
    earlier, slots = report.seconds, jobs or available_cores()
    observer.started(report)
    with ExitStack() as resources:
        resources.callback(close_sessions, job)
        if executor is None and listed and slots <= _MOST_THREADS and _suits_threads(listed):
            # Real layers keep the checker inside NumPy, where threads run side by side and start at once.
            executor = resources.enter_context(ThreadPoolExecutor(slots))
        executor = _ready(executor, slots, resources)
        resources.callback(abandon_sessions, job)
        try:
            deadline = started + (time or inf)
            # Every worker loads the backend now, side by side.
            capabilities = next(
                as_completed([executor.submit(describe, job, deadline) for _ in range(slots)])
            ).result()
            searched = _searched(capabilities, asked, wanted, source.label)
            if not listed and source.label not in NAMED:
                report.notes += [
                    note for note in _unvaried(capabilities, searched) if note not in report.notes
                ]
            schedule = Schedule({} if listed else searched, budget=cases)
            if time is None and cases is None and listed is None:
                schedule.budget = max(_LEAST_CASES, _CASES_AN_OP * len(searched))
                deadline = clock.time() + _DEFAULT_SECONDS
            store = None if saved is None else SavedCases(saved, source.label)
            if state_file and state_file.stored:
                schedule.restore(state_file.stored["schedule"])
            else:
                for shard in _first_shards(capabilities, searched, entries, store, listed is None):
                    schedule.add(shard)
                for shard in (
                    listed_shards(listed, capabilities, asked or list(TABLE), wanted, report)
                    if listed
                    else ()
                ):
                    schedule.add(shard)
            campaign = Campaign(
                job, report, schedule, entries, observer, store, state_file, max_findings,
                lambda: earlier + clock.time() - started,
            )  # fmt: skip
            campaign.run(executor, slots, deadline)
            if not campaign.has_enough:
                _account_for_the_rest(campaign, capabilities, is_late=clock.time() >= deadline)
        except KeyboardInterrupt:
            report.interrupted = True
        except OutOfTime:
            report.notes.append("the time ran out while the backend was loading")
    if counted and counted == report.checked + report.skipped:
        report.notes.append(f"no case ran now: every count comes from {state}")
    order = {name: index for index, name in enumerate((*TABLE, *_ALL_DTYPES))}
    report.rows.sort(key=lambda row: (order[row.op], order[row.dtype]))
    report.seconds = earlier + clock.time() - started
    return report


def replay(
    case: Case | str, backend: Any = "optimized", *, known: Location | None = None
) -> tuple[Passed | Skipped | Finding, str]:
    """Runs one case as it stands, in a child process. Also returns what the kernel printed."""
    case, source = Case.parse(str(case)), Source.of(backend)
    session = Session(Job("", source, 0, read_known(known, source.label).accepted, shrinks=False))
    with closing(session.sandbox) as sandbox:
        if reason := _obstacle(case, sandbox.capabilities):
            return Skipped(reason), ""
        if case.path is not None and case.path not in sandbox.paths_for(case):
            return Skipped(f"the path {case.path} cannot run this problem"), ""
        result = session.examine(case)
        output = sandbox.take_output()
        return session.triage.describe(result) if isinstance(result, Failure) else result, output


def rows_of(backend: Any, ops: Iterable[str] | None, dtypes: Iterable[str] | None) -> list[tuple[str, str]]:
    """The primitives and dtypes that `verify` would check."""
    source = Source.of(backend)
    with closing(Sandbox(source)) as sandbox:
        searched = _searched(sandbox.capabilities, *_selection(ops, dtypes), source.label)
    return list(dict.fromkeys((op, row_of(dtype)) for op, names in searched.items() for dtype in names))


def _selection(ops: Iterable[str] | None, dtypes: Iterable[str] | None) -> tuple[list[str], set[str]]:
    wanted = {name for given in _names(dtypes) or _ALL_DTYPES for name in dtype_names(given)}
    return [primitive(op).name for op in _names(ops)], wanted


def _names(given: Iterable[str] | str | None) -> list[str]:
    entries = [given] if isinstance(given, str) else list(given or ())
    return [name.strip() for entry in entries for name in entry.split(",")]


def _check_numbers(**numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None and not 0 < value < (1025 if name == "jobs" else inf):
            raise GateError(f"{name} is {value}; give a number above 0{', up to 1024' * (name == 'jobs')}")


def _first_report(source: Source, seed: int | None, state: StateFile | None) -> Report:
    if state and state.stored:
        report = Report.from_json(state.stored["report"])
        return replace(report, seed=report.seed if seed is None else seed)
    commit = None
    with suppress(OSError):
        commit = subprocess.run(
            ["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True
        ).stdout.strip()
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Report(source.label, secrets.randbelow(2**32) if seed is None else seed, now, commit or None)


def _suits_threads(listed: ProblemList) -> bool:
    """A thread cannot be stopped inside the reference, so long calls go to processes, which Ctrl-C ends."""
    return all(
        work(each.problem) <= _MOST_THREADED_WORK and elements(each.problem) <= _MOST_THREADED_ELEMENTS
        for each in listed.workloads
    )


def _ready(executor: Executor | None, slots: int, resources: ExitStack) -> Executor:
    if executor is None:
        return resources.enter_context(Pool(slots))
    from threadpoolctl import threadpool_limits

    resources.enter_context(threadpool_limits(1, "blas"))  # its workers may be threads of this process
    return executor


def _searched(
    capabilities: dict[str, Capability], asked: list[str], wanted: set[str], backend: str
) -> dict[str, tuple[str, ...]]:
    if missing := [op for op in asked if op not in capabilities]:
        raise GateError(
            f"{backend} has no function {missing[0]}; it has {', '.join(capabilities) or 'no primitive'}"
        )
    if not capabilities:
        raise GateError(
            f"{backend} has nothing to check; name a function after a primitive: {', '.join(TABLE)}"
        )
    dtypes = {
        op: tuple(name for name in capabilities[op].dtypes if name in wanted) for op in asked or capabilities
    }
    if not any(dtypes.values()):
        raise GateError(
            f"no chosen function of {backend} takes {' or '.join(sorted(wanted))}; choose other dtypes"
        )
    return {op: names for op, names in dtypes.items() if names}


def _unvaried(capabilities: dict[str, Capability], ops: Iterable[str]) -> Iterator[str]:
    """A parameter called `pad` or `b` keeps its default, and a pass must not seem to cover it."""
    for op in ops:
        common = (*TABLE[op].geometry, *TABLE[op].options)
        if names := [name for name in common if name not in capabilities[op].named]:
            yield f"not varied, since {op} has no parameter of that name: {', '.join(names)}"


def _obstacle(case: Case, capabilities: dict[str, Capability]) -> str | None:
    if case.op not in capabilities:
        return f"the backend has no {case.op}"
    if case.path not in (None, *capabilities[case.op].paths):
        return f"the backend has no path {case.path} here"
    return refusal(case, capabilities[case.op])


def _first_shards(
    capabilities: dict[str, Capability],
    searched: dict[str, tuple[str, ...]],
    known: Known,
    saved: SavedCases | None,
    is_search: bool,
) -> Iterator[Shard]:
    # Known findings run in any dtype: a fault that was shrunk to f32 must be recognised in a bf16 run.
    for case in map(Case.parse, known.findings):
        if case.op in searched and not _obstacle(case, capabilities):
            yield Shard(case.op, "known", stop=1, cases=(str(case),))
    earlier = saved.read() if saved and is_search else []
    for op, dtypes in searched.items() if is_search else ():
        if texts := [
            str(c) for c in earlier if c.op == op and c.dtype in dtypes and not _obstacle(c, capabilities)
        ]:
            yield Shard(op, "saved", stop=len(texts), cases=tuple(texts))
        if capabilities[op].paths:
            yield Shard(op, "tour", dtypes=dtypes)


def _account_for_the_rest(campaign: Campaign, capabilities: dict[str, Capability], is_late: bool) -> None:
    """Listed problems that time did not reach, and functions and paths that no case did."""
    report, schedule = campaign.report, campaign.schedule
    for shard in schedule.waiting + schedule.running:
        for text in shard.cases[shard.start :] if shard.purpose == "listed" else ():
            report.row(shard.op, row_of(Case.parse(text).dtype)).skipped += 1
            report.skip("the time ran out")
    if not (report.checked or report.skipped or schedule.dtypes):
        report.notes.append("the list has nothing for this backend")
    answered = {row.op for row in report.rows if row.checked or row.skipped}
    for op in (op for op in schedule.dtypes if is_late and op not in answered):
        report.notes.append(f"no call to {op} returned in time; it hangs, or needs a longer run")
        report.unreached.append(f"{op} (function)")
    reached = {f"{row.op} {path}" for row in report.rows for path in row.paths}
    for op, dtypes in schedule.dtypes.items():
        names = [f"{op} {path}" for path in capabilities[op].paths]
        # A path may serve only a dtype that was left out.
        due = (
            names
            if dtypes == capabilities[op].dtypes
            else [name for name in names if name in campaign.offered]
        )
        report.unreached += [name for name in due if name not in reached]
