"""Benchmark runs to and from pytest-benchmark's JSON, with one benchmark per row and contender."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from types import SimpleNamespace
from typing import Annotated, Any

import msgspec

from .bench import (
    BenchRun,
    Contender,
    Count,
    Machine,
    Positive,
    RowFacts,
    RunFacts,
    Seconds,
    TimedRow,
    Timing,
)

FORMAT, VERSION = "kernelgate-bench", 2  # 1 had no rows on devices
# These decide which kernels a library picks, so machines that differ in them are of different kinds.
_VECTOR_EXTENSIONS = ("avx2", "avx_vnni", "avx512f", "avx512_bf16", "amx_tile", "asimd", "sve")


@dataclass(frozen=True)
class _ExtraInfo:
    backend: str
    role: str
    variant: str
    route: str
    turns: Positive
    raced: Positive
    failure: str | None = None
    detail: str = ""
    scratch_bytes: Count | None = None
    bytes_moved: Count | None = None


@dataclass(frozen=True)
class _Stats:
    data: Annotated[list[Seconds], msgspec.Meta(min_length=1)]
    iterations: Positive


@dataclass(frozen=True)
class _Benchmark:
    params: RowFacts
    extra_info: _ExtraInfo
    stats: _Stats


@dataclass(frozen=True)
class _Cpu:
    brand_raw: str = "unknown CPU"
    count: int = 0
    flags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _MachineInfo:
    machine: str
    cpu: _Cpu


@dataclass(frozen=True)
class _CommitInfo:
    id: str
    dirty: bool = False


@dataclass(frozen=True)
class _Document:
    machine_info: _MachineInfo
    commit_info: _CommitInfo
    datetime: str
    benchmarks: list[_Benchmark]
    kernelgate: RunFacts


def to_document(facts: RunFacts, rows: list[TimedRow]) -> dict[str, Any]:
    from pytest_benchmark import plugin, utils

    benchmarks = [
        _benchmark(row.facts, timing) for row in rows for timing in (row.subject, row.yardstick, *row.peers)
    ]
    document = plugin.pytest_benchmark_generate_json(
        None, benchmarks, True, plugin.pytest_benchmark_generate_machine_info(), utils.get_commit_info()
    )
    # "version" is taken: it names the release of pytest-benchmark.
    return {"format": FORMAT, "format_version": VERSION, "kernelgate": asdict(facts), **document}


def _benchmark(facts: RowFacts, timing: Timing) -> Any:
    from pytest_benchmark.stats import Metadata

    contender = timing.contender
    extra = {name: getattr(timing, name, None) for name in _ExtraInfo.__annotations__} | asdict(contender)
    name = f"{facts.name} [{'peer ' * (contender.role == 'peer')}{contender.name}]"
    fixture = SimpleNamespace(
        name=name,
        fullname=f"kernelgate::{name}",
        group=facts.name,
        param=contender.name,
        params=asdict(facts),
        extra_info=extra,
        cprofile_stats=None,
        has_error=False,
    )
    metadata = Metadata(
        fixture,
        timing.iterations,
        {"disable_gc": True, "timer": facts.device or "perf_counter", "warmup": True},
    )
    for seconds in timing.samples:
        metadata.stats.update(seconds)
    return metadata


def from_document(raw: Any, source: str) -> BenchRun:
    """Raises ValueError for a document that is not a whole run."""
    document = msgspec.convert(raw, _Document)
    groups: dict[RowFacts, list[Timing]] = defaultdict(list)
    for benchmark in document.benchmarks:
        info, samples = asdict(benchmark.extra_info), benchmark.stats.data
        timing = Timing(msgspec.convert(info, Contender), samples, benchmark.stats.iterations)
        for name in info.keys() & vars(timing).keys():
            setattr(timing, name, info[name])
        if not timing.raced <= timing.turns <= len(samples):
            raise ValueError(f"{benchmark.params.name} has {len(samples)} samples for {timing.turns} turns")
        groups[benchmark.params].append(timing)
    rows = [row for facts, timings in groups.items() if (row := _row(facts, timings))]
    cpu, commit = document.machine_info.cpu, document.commit_info
    extensions = tuple(flag for flag in _VECTOR_EXTENSIONS if flag in cpu.flags)
    machine = Machine(cpu.brand_raw, document.machine_info.machine, cpu.count, extensions)
    revision = None if commit.id in ("unversioned", "unknown") else commit.id[:8] + "+" * commit.dirty
    return BenchRun(document.kernelgate, rows, machine, document.datetime, revision, source)


def _row(facts: RowFacts, timings: list[Timing]) -> TimedRow | None:
    subjects, yardsticks, peers = (
        [timing for timing in timings if timing.contender.role == role]
        for role in ("subject", "yardstick", "peer")
    )
    if not subjects:
        return None  # a comparison then reports the row as missing
    if len(subjects) > 1 or len(yardsticks) != 1:
        raise ValueError(f"{facts.name} needs one timing of the backend and one of the yardstick")
    return TimedRow(facts, subjects[0], yardsticks[0], peers)
