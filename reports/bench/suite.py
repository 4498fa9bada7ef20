"""The standard rows: layers of real networks, odd tails and tiny calls.

Each dimension (op, dtype, layout, interface, batch, threads) is covered, but not their whole product.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...problems import PRIMITIVES, Workload, parse_descriptor
from .families import family_of
from .rows import BenchRow

FORWARD, DATA, WEIGHTS = "conv", "conv_backward_data", "conv_backward_weights"
PASSES = f"{FORWARD} {DATA} {WEIGHTS}"
MAX, AVG = "max_pool max_pool_backward", "avg_pool avg_pool_backward"
ALL_THREADS = 0  # stands for the machine's count until the rows are selected

LAYERS = {
    "resnet 3x3 56px": "mb8ic64oc64ih56kh3ph1",
    "resnet 3x3 28px": "mb8ic128oc128ih28kh3ph1",
    "resnet 3x3 14px": "mb8ic256oc256ih14kh3ph1",
    "resnet 3x3 28px batch 1": "mb1ic128oc128ih28kh3ph1",
    "resnet 3x3 stride 2": "mb4ic128oc128ih56kh3sh2ph1",
    "resnet 1x1": "mb8ic256oc1024ih14kh1",
    "resnet stem": "mb4ic3oc64ih224kh7sh2ph3",
    "resnet pool": "mb4ic64ih112kh3sh2ph1",
    "resnet global pool": "mb8ic2048ih7kh7",
    "inception pool": "mb8ic192ih28kh3sh1ph1",
    "yolo pool 13x13": "mb4ic256ih20kh13sh1ph6",
    "mobilenet stem": "mb4ic3oc32ih224kh3sh2ph1",
    "mobilenet 1x1 batch 1": "mb1ic144oc24ih56kh1",
    "mobilenet 3x3": "g144mb4ic144oc144ih56kh3ph1",
    "mobilenet 3x3 stride 2": "g192mb4ic192oc192ih28kh3sh2ph1",
    "mobilenet 5x5": "g240mb4ic240oc240ih28kh5ph2",
    "resnext 4 wide": "g32mb4ic128oc128ih56kh3ph1",
    "resnext 16 wide": "g32mb4ic512oc512ih14kh3ph1",
    "convnext 7x7": "g96mb2ic96oc96ih56kh7ph3",
    "replknet 31x31": "g128mb1ic128oc128ih28kh31ph15",
    "bert ffn": "mb128ic768oc3072",
    "bert ffn batch 1": "mb1ic3072oc768",
    "dlrm mlp": "mb256ic1024oc1024",
    "dlrm mlp batch 16": "mb16ic1024oc1024",
    "vgg fc batch 1": "mb1ic4096oc4096",
    "odd 3x3": "mb3ic67oc83ih29kh3ph1iw37kw3pw1",
    "odd 1-D": "mb3ic45oc77iw1001kw5dw1pw4",
    "odd 3-D": "mb1ic19oc35id13kd3pd1",
    "odd depthwise": "g75mb1ic75oc75ih45kh3ph1",
    "odd linear": "mb37ic1001oc523",
    "odd pool": "mb1ic75ih45kh2sh2",
    "tiny conv": "mb1ic16oc16ih8kh3ph1",
    "tiny pool": "mb1ic16ih8kh2sh2",
    "tiny linear": "mb1ic64oc32",
    "one element": "mb1ic1oc1ih1kh1",
}

# Channels in and out, image size, kernel, stride, and how many such layers ResNet-50 v1.5 has.
RESNET50 = (
    (3, 64, 224, 7, 2, 1), (64, 64, 56, 1, 1, 1), (64, 64, 56, 3, 1, 3), (64, 256, 56, 1, 1, 4),
    (256, 64, 56, 1, 1, 2), (256, 128, 56, 1, 1, 1), (128, 128, 56, 3, 2, 1), (256, 512, 56, 1, 2, 1),
    (128, 512, 28, 1, 1, 4), (512, 128, 28, 1, 1, 3), (128, 128, 28, 3, 1, 3), (512, 256, 28, 1, 1, 1),
    (256, 256, 28, 3, 2, 1), (512, 1024, 28, 1, 2, 1), (256, 1024, 14, 1, 1, 6), (1024, 256, 14, 1, 1, 5),
    (256, 256, 14, 3, 1, 5), (1024, 512, 14, 1, 1, 1), (512, 512, 14, 3, 2, 1), (1024, 2048, 14, 1, 2, 1),
    (512, 2048, 7, 1, 1, 3), (2048, 512, 7, 1, 1, 2), (512, 512, 7, 3, 1, 2),
)  # fmt: skip
RESNET50_BATCH = 2

FAST = {"accuracy": "fast"}
FUSED = {"bias": True, "activation": "relu"}
REQUANTISED = {"scale": "per_channel", "out_dtype": "u8"}


def rows_of(
    label: str, ops: str, traits: str = "", options: dict[str, Any] | None = None, descriptor: str = ""
) -> Iterator[BenchRow]:
    """Rows in f32, channels-last, through a plan, on all threads, unless `traits` says otherwise.

    The traits are a dtype, `first` (channels-first), `small` (int8 weights), `function` (that interface
    instead), `+function` (both) and `+serial` (on one thread too).
    """
    words = set(traits.split())
    for op in ops.split():
        problem, _ = parse_descriptor(descriptor or LAYERS[label], PRIMITIVES[op])
        dtype = min(words & {"bf16", "f16", "s8"}, default="u8" if op == "conv_int8" else "f32")
        layout = "channels_first" if "first" in words else "channels_last"
        chosen = (options or {}) | ({"indices": True} if op == "max_pool_backward" else {})
        workload = Workload(problem, op, dtype, layout, tuple(chosen.items()), label)
        family = "int8-small" if "small" in words else family_of(workload)
        interface = "function" if "function" in words else "plan"
        row = BenchRow(workload, family, interface, ALL_THREADS, "small" in words)
        yield row
        if "+function" in words:
            yield replace(row, interface="function")
        if "+serial" in words:
            yield replace(row, threads=1)


def in_family(family: str, rows: Iterable[BenchRow]) -> Iterator[BenchRow]:
    return (replace(row, family=family) for row in rows)


def standard_rows() -> Iterator[BenchRow]:
    yield from rows_of("resnet 3x3 56px", PASSES, "+serial")
    yield from rows_of("resnet 3x3 14px", PASSES, "+function")
    yield from rows_of("resnet 3x3 stride 2", PASSES)
    yield from rows_of("resnet 1x1", PASSES)
    yield from rows_of("resnet stem", PASSES)
    yield from rows_of("resnet 3x3 28px batch 1", FORWARD, "first function", FUSED)
    yield from rows_of("mobilenet 1x1 batch 1", FORWARD, "", FUSED)
    yield from rows_of("mobilenet stem", DATA, "+function")
    yield from rows_of("odd 3x3", PASSES, "first")
    yield from rows_of("odd 1-D", FORWARD)
    yield from rows_of("odd 3-D", f"{FORWARD} {WEIGHTS}")
    yield from rows_of("bert ffn", "linear", "+function +serial", {"bias": True})
    yield from rows_of("dlrm mlp", "linear", "", FUSED)
    yield from rows_of("dlrm mlp batch 16", "linear", "+function")
    yield from rows_of("bert ffn batch 1", "linear")
    yield from rows_of("odd linear", "linear")

    yield from rows_of("resnet 3x3 56px", PASSES, "", FAST)
    yield from rows_of("resnet 3x3 28px", FORWARD, "+function +serial", FAST)
    yield from rows_of("resnet 3x3 14px", PASSES, "", FAST)
    yield from rows_of("resnet 3x3 28px batch 1", FORWARD, "", FAST)
    yield from rows_of("odd 3x3", PASSES, "first", FAST)

    yield from rows_of("resnext 4 wide", PASSES)
    yield from rows_of("resnext 16 wide", PASSES, "+function")
    yield from rows_of("convnext 7x7", PASSES)
    yield from rows_of("replknet 31x31", PASSES, "first")
    yield from rows_of("mobilenet 3x3", PASSES)
    yield from rows_of("mobilenet 3x3 stride 2", PASSES)
    yield from rows_of("mobilenet 5x5", PASSES, "+function")
    yield from rows_of("odd depthwise", FORWARD, "first", FUSED)

    yield from rows_of("resnet 3x3 28px batch 1", PASSES, "bf16 +function")
    yield from rows_of("resnet 3x3 14px", FORWARD, "bf16")
    yield from rows_of("resnet 1x1", FORWARD, "bf16")
    yield from rows_of("mobilenet 3x3 stride 2", PASSES, "bf16")
    yield from rows_of("odd 3x3", PASSES, "f16 first")
    yield from rows_of("dlrm mlp", "linear", "bf16 +function")
    yield from rows_of("odd linear", "linear", "f16")
    yield from rows_of("vgg fc batch 1", "linear", "bf16 +function")
    yield from rows_of("bert ffn batch 1", "linear", "bf16")

    for weights in ("", "small"):
        yield from rows_of("resnet 3x3 56px", "conv_int8", weights, REQUANTISED)
        yield from rows_of("resnet 3x3 14px", "conv_int8", f"{weights} +serial")
        yield from rows_of("resnet 1x1", "conv_int8", weights, REQUANTISED)
        yield from rows_of("resnet stem", "conv_int8", weights, REQUANTISED)
        yield from rows_of("odd 3x3", "conv_int8", weights or "s8")
    yield from rows_of("mobilenet 3x3", "conv_int8", "", REQUANTISED)
    yield from rows_of("resnext 4 wide", "conv_int8", "", REQUANTISED)

    yield from rows_of("resnet pool", f"{MAX} {AVG}")
    yield from rows_of("inception pool", f"{MAX} {AVG}", "first function")
    yield from rows_of("yolo pool 13x13", f"{MAX} {AVG}")
    yield from rows_of("resnet global pool", "avg_pool")
    yield from rows_of("inception pool", MAX, "bf16")
    yield from rows_of("odd pool", AVG, "f16")
    yield from rows_of("resnet 3x3 56px", "conv_backward_bias", "function")
    yield from rows_of("resnet 1x1", "conv_backward_bias", "bf16 first function")

    yield from in_family("tiny", rows_of("tiny conv", PASSES, "function"))
    yield from in_family("tiny", rows_of("tiny pool", "max_pool avg_pool", "function"))
    yield from in_family("tiny", rows_of("tiny linear", "linear", "function"))
    yield from in_family("overhead", rows_of("one element", FORWARD))

    for inputs, outputs, size, kernel, stride, count in RESNET50:
        label = f"resnet50 {kernel}x{kernel}/{stride} {inputs}>{outputs} {size}px"
        descriptor = f"mb{RESNET50_BATCH}ic{inputs}oc{outputs}ih{size}kh{kernel}sh{stride}ph{kernel // 2}"
        for row in rows_of(label, PASSES, "", FAST, descriptor):
            yield replace(row, family="resnet50", count=count)


def quick_rows() -> Iterator[BenchRow]:
    """Every primitive and dtype once, on the smaller layers."""
    yield from rows_of("resnet 3x3 28px batch 1", PASSES)
    yield from rows_of("resnet 3x3 28px batch 1", FORWARD, "", FAST)
    yield from rows_of("resnet 3x3 28px batch 1", FORWARD, "bf16")
    yield from rows_of("resnet 3x3 28px batch 1", "conv_int8")
    yield from rows_of("odd 3x3", FORWARD, "first function +serial", FUSED)
    yield from rows_of("odd 3x3", "conv_backward_bias", "function")
    yield from rows_of("resnext 16 wide", FORWARD)
    yield from rows_of("odd depthwise", FORWARD)
    yield from rows_of("odd pool", f"{MAX} {AVG}")
    yield from rows_of("dlrm mlp batch 16", "linear")
    yield from rows_of("odd linear", "linear", "f16")
    yield from in_family("tiny", rows_of("tiny conv", FORWARD, "function"))
