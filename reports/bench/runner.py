"""Runs a benchmark: check and race each row, then repeat the backend alone in new processes."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, fields
from typing import Any

from rich.console import Console
from rich.progress import Progress

from ...oracle.errors import GateError
from ...oracle.isolation.pool import available_cores
from ..results.bench import Contender, Limit, RowFacts, RunFacts, TimedRow, Timing, UntimedRow
from ..results.bench_json import to_document
from . import yardstick
from .checks import Check, checks_for, fitted
from .contenders import peers_for
from .jobs import BenchJob
from .process import Process, RequestFailed
from .rows import BenchRow
from .settings import PEERS, Settings
from .store import Store

ROUNDS = 4
_OUTCLASSED = 1.3  # a peer this much slower than another on its route leaves the race
_PEER_SECONDS = 0.15  # or when it has used this long, and far longer than the backend
_FAR_LONGER = 3
_PASSES_PER_YARDSTICK = 4
_MOST_SPARES = 4
_DISTURBANCE = 0.01  # what losing the CPU for a few time slices can add to a call


def run_bench(rows: list[BenchRow], settings: Settings) -> dict[str, Any]:
    """The results, as a document to store."""
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting")

        def show(stage: str, done: int, total: int) -> None:
            bar.update(task, description=stage, completed=done, total=total, refresh=True)

        with closing(Bench(settings, show)) as bench:
            bench.run(rows)
    return to_document(bench.facts, bench.rows)


@dataclass
class _Entry:
    row: BenchRow
    job: BenchJob
    timed: TimedRow


class Bench:
    def __init__(self, settings: Settings, progress: Callable[[str, int, int], None]) -> None:
        self.settings, self.progress = settings, progress
        self.facts, self._store = RunFacts(settings.backend), Store()
        self._entries: list[_Entry] = []
        self._processes = {name: self._process(name) for name in ("subject", "yardstick", *PEERS)}
        self._spares: list[Process] = []  # of the backend, loaded and stopped

    def _process(self, name: str) -> Process:
        return Process(name, self.settings.backend, self._store, self.settings.timeout)

    def close(self) -> None:
        for process in (*self._processes.values(), *self._spares):
            process.close()
        self._store.file.close()

    @property
    def rows(self) -> list[TimedRow]:
        return [entry.timed for entry in self._entries]

    def run(self, rows: list[BenchRow]) -> None:
        """After Ctrl-C, the rows that were finished stay."""
        start = time.monotonic()
        try:
            rows = self._open(rows)
            self._measure_limits(rows)
            groups: dict[object, list[BenchRow]] = defaultdict(list)
            for row in rows:
                groups[row.workload, row.small_weights].append(row)
            for done, group in enumerate(groups.values()):
                self.progress("Checking and racing", done, len(groups))
                self._run_group(group)
            for name in PEERS:
                self._processes[name].close()
            self._measure_limits(rows)
            for done in range(self.settings.passes if self._entries else 0):
                self.progress("Repeating in new processes", done, self.settings.passes)
                self._renew_processes(done)
                self._run_pass()
        except KeyboardInterrupt:
            self.facts.interrupted = True
        except RequestFailed as error:
            raise GateError(f"cannot measure this machine's limits: {error}") from None
        self.facts.seconds = time.monotonic() - start

    def _open(self, rows: list[BenchRow]) -> list[BenchRow]:
        """Loads the runtimes, and fits the rows to the backend."""
        self._processes["yardstick"].send("version")  # it loads while the backend does
        try:
            offer = self._processes["subject"].ask("describe")
        except (RequestFailed, NotImplementedError) as error:
            named = self.settings.backend in str(error)
            raise GateError(
                str(error) if named else f"the backend {self.settings.backend}: {error}"
            ) from None
        self._capabilities = offer.capabilities
        fit = (fitted(row, offer.capabilities.get(row.op), offer.has_plans) for row in rows)
        rows = list({row.name: row for row in fit}.values())
        asked = PEERS if self.settings.peers is None else self.settings.peers
        needed = {
            peer.backend for row in rows if row.op in offer.capabilities for peer in peers_for(row, asked)
        }
        names = [name for name in PEERS if name in needed]
        for name in names:
            self._processes[name].send("version")
        for name in ("yardstick", *names):
            try:
                self.facts.versions[name] = self._processes[name].receive()
            except RequestFailed as error:
                if self.settings.peers is not None or name == "yardstick":
                    raise GateError(f"cannot load {name}: {error}") from None
                self.facts.absent_peers[name] = str(error)
                self._processes[name].close()
        return rows

    def _run_group(self, rows: list[BenchRow]) -> None:
        """Rows of one workload share its data and its reference results."""
        checks: list[Check] = []
        for row in rows:
            try:
                checks = checks or checks_for(row, self._capabilities.get(row.op), self._store)
                self._entries.append(self._run_row(row, checks))
            except (NotImplementedError, GateError) as reason:
                self.facts.untimed.append(UntimedRow(_facts(row), "skipped", str(reason)))
            except RequestFailed as reason:
                self.facts.untimed.append(UntimedRow(_facts(row), "failed", str(reason)))

    def _run_row(self, row: BenchRow, checks: list[Check]) -> _Entry:
        subject = Timing(Contender(self.settings.backend, "subject"))
        for check in checks:
            self._check(subject, row, check)
            if subject.failure:
                raise RequestFailed(subject.failure)
        peers = []
        for contender in peers_for(row, self.facts.versions):
            try:
                self._check(peer := Timing(contender), row, checks[-1])
                peers.append(peer)
            except NotImplementedError:
                continue
            except RequestFailed as error:
                self._drop(row, contender.backend, error, peers)
        kind, span = yardstick.choose(row)
        measure = Timing(
            Contender("yardstick", "yardstick", kind),
            bytes_moved=yardstick.copy_traffic(span) if span else None,
        )
        self._ask(measure, "prepare_yardstick", kind, span, row.threads)
        timed = TimedRow(_facts(row), subject, measure, peers)
        self._race(row, timed)
        return _Entry(row, checks[-1].job(row, subject.contender), timed)

    def _check(self, timing: Timing, row: BenchRow, check: Check) -> None:
        job, ours = check.job(row, timing.contender), timing.contender.role == "subject"
        result, timing.detail, scratch = self._ask(timing, "check", job, ours)
        if scratch is not None:  # a backend that caches its plans allocates in the first check only
            timing.scratch_bytes = max(scratch, timing.scratch_bytes or 0)
        timing.failure = check.failure(result, timing.contender)

    def _drop(self, row: BenchRow, backend: str, error: Exception, peers: list[Timing]) -> None:
        self.facts.peer_errors.append(f"{backend} on {row.name}: {error}")
        if not self._processes[backend].alive:
            peers[:] = [peer for peer in peers if peer.contender.backend != backend]

    def _race(self, row: BenchRow, timed: TimedRow) -> None:
        racing = list(timed.peers)
        for _ in range(ROUNDS):
            for timing in (timed.subject, timed.yardstick):
                self._turn(timing, raced=True)
            for peer in racing:
                try:
                    self._turn(peer, raced=True)
                except (RequestFailed, NotImplementedError) as error:
                    self._drop(row, peer.contender.backend, error, timed.peers)
            timed.peers = [peer for peer in timed.peers if peer.samples]
            racing = [peer for peer in timed.peers if _still_in_reach(peer, timed)]
        for name in {peer.contender.backend for peer in timed.peers}:
            with suppress(RequestFailed):
                self._processes[name].ask("release")

    def _renew_processes(self, done: int) -> None:
        """Imports take longer than a short pass, so processes load together, while nothing is timed."""
        starting = []
        if done and done % _PASSES_PER_YARDSTICK == 0:
            starting.append(self._processes["yardstick"])
        if not self._spares:
            count = min(available_cores(), _MOST_SPARES, self.settings.passes - done)
            self._spares = [self._process("subject") for _ in range(count)]
            starting += self._spares
        for process in starting:
            process.close()
            process.send("load")
        for process in starting:
            with suppress(RequestFailed):  # its next request fails too, and says why
                process.receive()
        self._processes["subject"].close()
        self._processes["subject"] = self._spares.pop()

    def _run_pass(self) -> None:
        for entry in list(self._entries):
            timed = entry.timed
            try:
                self._ask(timed.subject, "prepare", entry.job)
                self._ask(
                    timed.yardstick, "prepare_yardstick", *yardstick.choose(entry.row), entry.row.threads
                )
                self._turn(timed.subject)
                self._turn(timed.yardstick)
            except (RequestFailed, NotImplementedError) as reason:
                self._entries.remove(entry)
                self.facts.untimed.append(UntimedRow(timed.facts, "failed", f"on a repeated call: {reason}"))

    def _turn(self, timing: Timing, raced: bool = False) -> None:
        shape = (len(timing.samples) // timing.turns, timing.iterations) if timing.turns else None
        samples, timing.iterations = self._ask(timing, "turn", shape)
        timing.samples += samples
        timing.turns += 1
        timing.raced += raced

    def _ask(self, timing: Timing, method: str, *arguments: Any) -> Any:
        contender = timing.contender
        name, slot = (contender.backend, contender.name) if contender.role == "peer" else (contender.role, "")
        return self._processes[name].ask(method, slot, *arguments)

    def _measure_limits(self, rows: list[BenchRow]) -> None:
        """Keeps the best so far, since a limit measured in a busy moment would flatter every row."""
        process, known = self._processes["yardstick"], {limit.threads: limit for limit in self.facts.limits}
        for threads in sorted({row.threads for row in rows}):
            rates = process.ask("limits", threads)
            if before := known.get(threads):
                rates = max(rates[0], before.flops), max(rates[1], before.bandwidth)
            known[threads] = Limit(threads, *rates)
        self.facts.limits = list(known.values())


def _still_in_reach(peer: Timing, timed: TimedRow) -> bool:
    """A disturbed turn must not end a peer's race, or the backend would get an unearned ratio."""
    if sum(peer.samples) > max(_PEER_SECONDS, _FAR_LONGER * sum(timed.subject.samples)):
        return False
    rivals = (other.seconds for other in timed.peers if other.contender.route == peer.contender.route)
    return peer.seconds - _DISTURBANCE * (peer.turns == 1) <= min(rivals) * _OUTCLASSED


def _facts(row: BenchRow) -> RowFacts:
    names: Iterable[str] = (one.name for one in fields(RowFacts) if one.name != "label")
    label = row.workload.name or row.case.split()[2]
    return RowFacts(label=label, **{name: getattr(row, name) for name in names})
