"""The OpenCL weight gradient's rows and targets against cuDNN: `python -m kernelgate.reports.gpu_bench`.

`kernelgate bench` does the checking and the timing.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import product
from math import ceil, inf
from pathlib import Path
from statistics import geometric_mean, median

import click

from ..oracle import GateError, load_backend
from ..oracle.storage import write_atomically
from ..problems import FLOATS, Conv, ProblemError, Workload, format_descriptor
from ..problems.formats import read_workloads
from .bench.devices.device import OPENCL
from .bench.rows import BenchRow
from .bench.runner import ROUNDS, Bench
from .bench.settings import Settings
from .results.bench import Timing
from .tables import Output, Table

BACKEND = "opencl"
OP = "conv_backward_weights"
LAYOUTS = ("channels_first", "channels_last")
SHAPES = (
    "g96ic96oc96ih56kh7ph3",
    "g384ic384oc384ih14kh7ph3",
    "g128ic128oc128ih28kh9ph4",
    "g128ic128oc128ih28kh13ph6",
    "g256ic256oc256ih28kh21ph10",
    "g128ic128oc128ih56kh31ph15",
    "g32ic128oc128ih56kh3ph1",
    "g32ic256oc256ih28kh3ph1",
    "g240ic240oc240ih28kh5ph2",
    "ic3oc64ih224kh7sh2ph3",
    "ic64oc64ih56kh3ph1",
)
# Each target: its name, the least geometric mean of the speed-up, and the families that it covers.
TARGETS = (
    ("depthwise from 7x7, and narrow groups", 2.0, ("depthwise 7+", "depthwise 13+", "narrow groups")),
    ("depthwise from 13x13", 5.0, ("depthwise 13+",)),
)


def family_of(problem: Conv) -> str:
    if problem.groups == 1 or problem.w_shape[1] > 16:
        return "dense"
    if problem.w_shape[1] > 1:
        return "narrow groups"
    side = min(problem.kernel_size)
    return "depthwise 13+" if side >= 13 else "depthwise 7+" if side >= 7 else "small depthwise"


@dataclass
class GpuRow:
    """Times are median milliseconds, by layout. A wrong result has a message instead of a time."""

    problem: str
    family: str
    dtype: str
    ours: dict[str, float] = field(default_factory=dict)
    peer: dict[str, float] = field(default_factory=dict)
    peer_tf32: dict[str, float] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    peer_failures: list[str] = field(default_factory=list)

    def speedup(self, pick: Callable[..., float] = min) -> float | None:
        """Over the peer's quicker layout, for the layout of ours that `pick` takes."""
        return min(self.peer.values()) / pick(self.ours.values()) if self.peer and not self.failures else None


def _label(problem: Conv, dtype: str, layout: str) -> str:
    return f"{format_descriptor(problem)} {dtype} {layout}"


def gather(bench: Bench, problems: Sequence[Conv], dtypes: Sequence[str]) -> list[GpuRow]:
    """What the benchmark has so far, with both layouts of a problem in one row."""
    timed = {row.facts.label: row for row in bench.rows}
    reasons = {row.facts.label: row.reason for row in bench.facts.untimed}
    rows = []
    for problem, dtype in product(problems, dtypes):
        row = GpuRow(format_descriptor(problem), family_of(problem), dtype)
        for layout in LAYOUTS:
            if (label := _label(problem, dtype, layout)) in reasons:
                row.failures.append(f"{layout}: {reasons[label]}")
            elif label in timed:
                row.ours[layout] = 1e3 * median(timed[label].subject.samples)
                for peer in sorted(timed[label].peers, key=lambda peer: peer.contender.variant):
                    _add_peer(row, peer)
        rows += [row] if row.ours or row.failures else []
    return rows


def _add_peer(row: GpuRow, peer: Timing) -> None:
    """It races each of our layouts, and its better time counts."""
    layout, is_tf32 = peer.contender.variant, peer.contender.route == "tf32"
    times = row.peer_tf32 if is_tf32 else row.peer
    if peer.failure and not is_tf32 and layout not in times:
        row.peer_failures.append(f"{layout}: {peer.failure}")
    times[layout] = min(1e3 * median(peer.samples), times.get(layout, inf))


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def times_table(rows: Sequence[GpuRow]) -> Table:
    columns = ["problem", "family", "dtype", "ours, first", "ours, last", "peer", "with TF32", "speed-up"]
    cells = []
    for row in rows:
        peers = (min(times.values(), default=None) for times in (row.peer, row.peer_tf32))
        figures = map(_cell, (*map(row.ours.get, LAYOUTS), *peers))
        cells.append([row.problem, row.family, row.dtype, *figures, _cell(row.speedup()) or "failed"])
    return Table("Milliseconds; channels first or last, and the peer's quicker", columns, cells, range(3, 8))


def targets_table(rows: Sequence[GpuRow], on_gpu: bool) -> Table:
    cells = []
    for name, target, families in TARGETS:
        for dtype in dict.fromkeys(row.dtype for row in rows if row.family in families):
            covered = [row for row in rows if row.family in families and row.dtype == dtype]
            means: list[float | None] = [None, None]
            verdict = "failed"
            if all(row.speedup() for row in covered):
                best, worst = (
                    geometric_mean(row.speedup(pick) or 0 for row in covered) for pick in (min, max)
                )
                means = [best, worst]
                verdict = "not on a GPU" if not on_gpu else "met" if best >= target else "missed"
            cells.append([name, dtype, str(len(covered)), *map(_cell, (*means, target)), verdict])
    columns = ["rows", "dtype", "count", "our quicker layout", "our slower layout", "target", "verdict"]
    return Table("Geometric mean of the speed-up", columns, cells, range(2, 6))


def _problems(shapes: str | None, batch_size: int | None) -> list[Conv]:
    sources, batch = ([shapes], batch_size) if shapes else (SHAPES, batch_size or 64)
    found = [
        each.problem for source in sources for each in read_workloads(source, batch_size=batch).workloads
    ]
    problems = [problem for problem in dict.fromkeys(found) if isinstance(problem, Conv)]
    if not problems:
        raise ProblemError("--shapes names no convolution; give one, as in g96mb64ic96oc96ih56kh7ph3")
    for problem in problems:
        symmetric = all(0 <= before == after for before, after in problem.padding)
        if problem.rank != 2 or not symmetric or 0 in problem.x_shape + problem.y_shape:
            raise ProblemError(
                f"{format_descriptor(problem)} cannot be compared; "
                "give 2-D problems with symmetric padding and no empty axis"
            )
    return problems


@click.command(help="Verifies, then times, the OpenCL weight gradient and PyTorch's, on resident data.")
@click.option("--shapes", help="A problem list or descriptor, instead of the built-in rows.")
@click.option("--batch-size", type=click.IntRange(1), help="The built-in rows have 64.")
@click.option("--dtype", "dtypes", type=click.Choice(FLOATS), multiple=True, default=("f32", "bf16"))
@click.option("--rounds", type=click.IntRange(1), default=50, show_default=True, help="Timed samples a cell.")
@click.option("--torch-device", type=click.Choice(["cuda", "cpu"]), default="cuda", show_default=True)
@click.option("--json", "json_path", type=click.Path(dir_okay=False, writable=True, path_type=Path))
def main(
    shapes: str | None,
    batch_size: int | None,
    dtypes: tuple[str, ...],
    rounds: int,
    torch_device: str,
    json_path: Path | None,
) -> None:
    if json_path and not json_path.parent.is_dir():
        raise click.UsageError(f"the folder {json_path.parent} does not exist; create it")
    address, dtypes = "cuda" if torch_device == "cuda" else "cpu:0", tuple(dict.fromkeys(dtypes))
    samples = max(2, ceil(rounds / ROUNDS))
    settings = Settings(BACKEND, ["torch"], passes=0, device_samples=samples, opencl_peer=address)

    def names() -> dict[str, str]:
        ours, peer = bench.devices.get(OPENCL), bench.devices.get(address)
        return {
            "device": ours.name.removesuffix(" (OpenCL)") if ours else "",
            "peer": f"{peer.library} on {peer.name}" if peer else "",
        }

    def store() -> list[GpuRow]:
        rows = gather(bench, problems, dtypes)
        if json_path and rows:
            document = {
                "format": "kernelgate-gpu-bench",
                "version": 1,
                **names(),
                "rows": [*map(asdict, rows)],
            }
            write_atomically(json_path, json.dumps(document, indent=1))
        return rows

    def progress(stage: str, done: int, total: int) -> None:
        click.echo(wanted[done].workload.name, err=True)
        store()  # so that a run which is killed keeps what it has

    try:
        problems = _problems(shapes, batch_size)
        if torch_device == "cuda":
            load_backend("torch-cuda")  # says what is missing
        wanted = [
            BenchRow(Workload(problem, OP, dtype, layout, name=_label(problem, dtype, layout)), "other")
            for problem, dtype, layout in product(problems, dtypes, LAYOUTS)
        ]
        with closing(Bench(settings, progress)) as bench:
            bench.run(wanted)
    except (GateError, ProblemError) as error:
        raise click.UsageError(str(error)) from None
    output, rows = Output(), store()
    output.line("OpenCL on {device}, against {peer}".format(**names()))
    output.table(times_table(rows))
    output.table(targets_table(rows, all(device.is_gpu for device in bench.devices.values())))
    for trouble in bench.facts.peer_errors:
        output.line(f"No time for {trouble}", "yellow")
    for row in rows:
        for message in row.peer_failures:
            output.line(f"The peer is outside the strict contract on {row.problem} {row.dtype}, {message}")
        for message in row.failures:
            output.line(f"WRONG: {row.problem} {row.dtype}, {message}", "red")
    raise SystemExit(1 if any(row.failures for row in rows) else 130 * bench.facts.interrupted)


if __name__ == "__main__":
    main()
