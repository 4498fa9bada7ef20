"""Times the OpenCL weight gradient against PyTorch with cuDNN: `python -m kernelgate.reports.gpu_bench`."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from math import gcd
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import click
import numpy as np

from ..oracle import GateError, load_backend, make_trials
from ..oracle.devices.interop import to_numpy, to_torch
from ..oracle.storage import write_atomically
from ..problems import FLOATS, Array, Conv, ProblemError, Workload, format_descriptor
from ..problems.formats import read_workloads
from .tables import Output, Table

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
_SAMPLE_GROUPS = 8
_CALLS_IN_GRAPH = 10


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


class Draw:
    """Full-size operands and their judge.

    The reference would take minutes on the largest rows. Groups are independent, so a few are drawn, and
    copies of them are shuffled over all the groups: every output is still judged.
    """

    def __init__(self, trial: Any, groups: int) -> None:
        self.trial, self.groups, self.drawn = trial, groups, trial.options["groups"]
        self.sources = np.random.default_rng(0).permutation(groups) % self.drawn
        self.options = trial.options | {"groups": groups}

    def operands(self, layout: str) -> Iterator[Array]:
        for array in self.trial.arrays:
            batch, _, *pixels = array.shape
            full = array.reshape(batch, self.drawn, -1)[:, self.sources].reshape(batch, -1, *pixels)
            axis = 1 if layout == "channels_first" else -1
            yield np.moveaxis(np.ascontiguousarray(np.moveaxis(full, 1, axis)), axis, 1)

    def judge(self, dw: Array) -> str | None:
        by_group = dw.reshape(self.groups, -1, *dw.shape[1:])
        copies = np.argsort(self.sources, kind="stable").reshape(self.drawn, -1).T
        verdicts = (self.trial.judge(by_group[copy].reshape(-1, *dw.shape[1:])) for copy in copies)
        return next(filter(None, verdicts), None)


def draws_for(problem: Conv, dtype: str) -> list[Draw]:
    """Random data, then exact data."""
    drawn = gcd(problem.groups, _SAMPLE_GROUPS)
    inputs, outputs = (
        count // problem.groups * drawn for count in (problem.in_channels, problem.out_channels)
    )
    sample = replace(problem, in_channels=inputs, out_channels=outputs, groups=drawn)
    return [Draw(trial, problem.groups) for trial in make_trials(Workload(sample, OP, dtype))]


class Ours:
    def __init__(self) -> None:
        load_backend("opencl")  # says what is missing
        self.backend: Any = import_module("..optimized.opencl", __package__)
        self.device = self.backend.default_queue().device
        cl = import_module("pyopencl")
        self.on_gpu = bool(self.device.type & cl.device_type.GPU)
        profiled = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.backend.default_queue().context, properties=profiled)

    def measure(self, row: GpuRow, draws: list[Draw], layout: str, rounds: int) -> None:
        for draw in reversed(draws):  # ends with the random data resident
            x, dy = (self.backend.to_device(array, self.queue) for array in draw.operands(layout))
            dw = self.backend.conv_backward_weights(x, dy, **draw.options)
            if message := draw.judge(self.backend.to_host(dw)):
                row.failures.append(f"{layout}: {message}")
                return
        # Enqueued without a wait, so that the device does not idle and slow its clock between calls.
        results = [self.backend.conv_backward_weights(x, dy, **draw.options) for _ in range(rounds)]
        self.queue.finish()
        nanoseconds = (sum(event.profile.end - event.profile.start for event in dw.events) for dw in results)
        row.ours[layout] = median(nanoseconds) / 1e6


class Peer:
    def __init__(self, device: str) -> None:
        load_backend("torch-cuda" if device == "cuda" else "torch")  # says what is missing
        self.torch: Any = import_module("torch")
        self.device = device
        self.name = f"PyTorch {self.torch.__version__} on the CPU"
        if device == "cuda":
            cudnn, card = self.torch.backends.cudnn.version(), self.torch.cuda.get_device_name()
            self.name = f"PyTorch {self.torch.__version__} with cuDNN {cudnn} on {card}"

    def measure(self, row: GpuRow, problem: Conv, draw: Draw, layout: str, rounds: int) -> None:
        torch = self.torch
        x, dy = (to_torch(array, self.device) for array in draw.operands(layout))
        order = torch.channels_last if layout == "channels_last" else torch.contiguous_format
        w = torch.empty(problem.w_shape, dtype=x.dtype, device=self.device, memory_format=order)
        pads = [before for before, _ in problem.padding]
        window = problem.stride, pads, problem.dilation, False, [0, 0], problem.groups

        def call() -> Any:
            return torch.ops.aten.convolution_backward(dy, x, w, None, *window, [False, True, False])[1]

        modes = [(False, row.peer), (True, row.peer_tf32)]
        for tf32, times in modes if (row.dtype, self.device) == ("f32", "cuda") else modes[:1]:
            with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32):
                dw = to_numpy(call())
                # The peer is timed whatever its rounding, which can only favour it.
                if not tf32 and (message := draw.judge(dw)):
                    row.peer_failures.append(f"{layout}: {message}")
                times[layout] = median(self._milliseconds(call, rounds))

    def _milliseconds(self, call: Callable[[], Any], rounds: int) -> Iterator[float]:
        if self.device == "cpu":
            for _ in range(rounds):
                began = time.perf_counter()
                call()
                yield (time.perf_counter() - began) * 1e3
            return
        # Replaying a graph leaves out the host's share, as our kernels' own timestamps do.
        cuda = self.torch.cuda
        graph = cuda.CUDAGraph()
        with cuda.graph(graph):
            for _ in range(_CALLS_IN_GRAPH):
                call()
        graph.replay()
        for _ in range(max(3, rounds // _CALLS_IN_GRAPH)):
            start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            yield start.elapsed_time(end) / _CALLS_IN_GRAPH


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
@click.option("--rounds", type=click.IntRange(1), default=50, show_default=True, help="Timed calls a cell.")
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
    try:
        problems, ours, peer = _problems(shapes, batch_size), Ours(), Peer(torch_device)
    except (GateError, ImportError, ProblemError) as error:
        raise click.UsageError(str(error)) from None
    if json_path and not json_path.parent.is_dir():
        raise click.UsageError(f"the folder {json_path.parent} does not exist; create it")
    output, rows = Output(), []
    output.line(f"OpenCL on {ours.device.name}, against {peer.name}")
    for problem in problems:
        for dtype in dtypes:
            row = GpuRow(format_descriptor(problem), family_of(problem), dtype)
            click.echo(f"{row.problem} {dtype}", err=True)
            draws = draws_for(problem, dtype)
            for layout in LAYOUTS:
                ours.measure(row, draws, layout, rounds)
                peer.measure(row, problem, draws[0], layout, rounds)
            rows.append(row)
            if json_path:  # after each row, so that an interrupted run keeps what it has
                header = {"format": "kernelgate-gpu-bench", "version": 1, "device": ours.device.name}
                results = {"peer": peer.name, "rows": list(map(asdict, rows))}
                write_atomically(json_path, json.dumps(header | results, indent=1))
    output.table(times_table(rows))
    output.table(targets_table(rows, ours.on_gpu and torch_device == "cuda"))
    for row in rows:
        for message in row.peer_failures:
            output.line(f"The peer is outside the strict contract on {row.problem} {row.dtype}, {message}")
        for message in row.failures:
            output.line(f"WRONG: {row.problem} {row.dtype}, {message}", "red")
    raise SystemExit(int(any(row.failures for row in rows)))


if __name__ == "__main__":
    main()
