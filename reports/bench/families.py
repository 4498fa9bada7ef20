"""The families of rows, and the speed that each aims for."""

from dataclasses import dataclass

from ...problems import Conv, Pool, Workload


@dataclass(frozen=True)
class Target:
    """The least geometric mean of (peer's time / ours), over the fastest of the peers that it selects."""

    ratio: float | None
    against: str = "fastest peer"
    routes: tuple[str, ...] = ("native",)
    peer: str = ""  # a prefix of the peer's name
    or_share: float | None = None  # of the hardware limit, which also meets the target
    whole_network: bool = False  # compare the summed times of all layers instead


@dataclass(frozen=True)
class Family:
    title: str
    targets: tuple[Target, ...]  # the first gives each row's ratio


DEVICE = "device"  # all rows on one, since the other families' targets are for a CPU
_FASTEST = Target(None)
PLAN_OVERHEAD_SECONDS = 3e-6
OVERALL_TARGET = 2.0
FLOAT_ROW_FLOOR = 0.8
SCALING_TARGET = 1.8  # of two threads over one, on compute-bound rows

FAMILIES: dict[str, Family] = {
    "dense": Family("Dense f32 forward, backward data and linear", (Target(1.0),)),
    "stem": Family("Backward data into 3 channels", (Target(2.5),)),
    "weights": Family("Dense f32 weight gradient", (Target(1.25),)),
    "fast": Family('3x3 stride 1, accuracy="fast"', (Target(2.0),)),
    "grouped": Family("Narrow groups, and depthwise 7x7 and up", (Target(3.0),)),
    "depthwise": Family("Depthwise 3x3 and 5x5", (Target(1.2, or_share=0.85),)),
    "half": Family(
        "bf16 and f16 conv and linear",
        (Target(8.0, "fastest native peer"), Target(1.1, "casting to f32", routes=("cast",))),
    ),
    "matvec": Family("Linear at batch 1, bf16", (Target(1.8, "fastest f32 peer", routes=("f32",)),)),
    "int8": Family("int8, full-range weights", (Target(0.75, "oneDNN", peer="onednn"),)),
    "int8-small": Family("int8, weights that cannot saturate", (Target(1.0, "oneDNN", peer="onednn"),)),
    "pooling": Family(
        "Pooling, forward and backward",
        (
            Target(2.0, routes=("native", "cast"), or_share=0.85),
            Target(5.0, "PyTorch channels-first", peer="torch channels_first"),
        ),
    ),
    "tiny": Family("A tiny problem through Python", (Target(2.0, "PyTorch", peer="torch"),)),
    "overhead": Family("A plan on a one-element problem", (_FASTEST,)),
    "resnet50": Family(
        'ResNet-50, three passes, "fast"',
        (
            Target(1.5, "oneDNN", peer="onednn"),
            Target(1.5, "oneDNN, whole network", peer="onednn", whole_network=True),
        ),
    ),
    "other": Family("Other", (Target(None, routes=("native", "cast")),)),
    DEVICE: Family("On a device", (Target(None, "PyTorch"), Target(None, "PyTorch with TF32", ("tf32",)))),
}


def family_of(workload: Workload) -> str:
    """The family that a problem belongs to by its shape, op and dtype."""
    problem = workload.problem
    if isinstance(problem, Pool):
        return "pooling"
    if workload.op == "conv_int8":
        return "int8"
    if workload.op == "conv_backward_bias":
        return "other"
    if not isinstance(problem, Conv):
        return "dense" if workload.dtype == "f32" else "matvec" if problem.batch == 1 else "half"
    if workload.dtype != "f32":
        return "half"
    width = problem.in_channels // problem.groups
    if problem.groups > 1 and width <= 16:
        return "depthwise" if width == 1 and max(problem.kernel_size) < 7 else "grouped"
    if ("accuracy", "fast") in workload.options:
        return "fast"
    if workload.op == "conv_backward_data" and problem.in_channels <= 4:
        return "stem"
    return "weights" if workload.op == "conv_backward_weights" else "dense"
