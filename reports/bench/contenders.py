"""Who is timed on a row."""

from collections.abc import Collection

from ...problems import Linear, Sized
from ..results.bench import Contender
from .rows import BenchRow
from .settings import PEERS

_GRAPH_RUNTIMES = ("onnxruntime", "openvino")
_LAYOUTS = ("channels_last", "channels_first")


def peers_for(row: BenchRow, available: Collection[str]) -> list[Contender]:
    """Like with like: a function meets functions, and a plan meets everything.

    PyTorch has no prepared form, but a user of plans could call it all the same.
    """
    if isinstance(row.workload.problem, Sized):
        return []
    half = row.dtype in ("bf16", "f16")
    routes = ("native", "cast") if half else ("native",)
    if row.family == "matvec":
        routes = ("native", "f32")
    names = PEERS if row.interface == "plan" else ("torch",)
    if row.family == "resnet50":
        names = ("onednn",)
    peers = []
    for name in (name for name in names if name in available):
        layouts = _LAYOUTS if name != "onednn" and not isinstance(row.workload.problem, Linear) else ("",)
        for route in routes:
            # Given 16-bit floats, the graph runtimes' adapters compute in f32: that is the cast route.
            if not (half and route == "native" and name in _GRAPH_RUNTIMES):
                peers += [Contender(name, "peer", layout, route) for layout in layouts]
    return peers
