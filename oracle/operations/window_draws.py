"""Drawing the problems of a sliding window, in families that each suit some fast path."""

from collections.abc import Sequence
from math import prod

from ..model.choices import Choices
from ..model.geometry import Sizes, dimension_of
from .sizes import ELEMENT_COST, batch, lengthen, trim

AXIS_FIELDS = ("size", "kernel", "stride", "before", "after", "dilation")
_IMAGES = (7, 7, 8, 10, 12, 14, 14, 16, 24, 28, 28, 32, 48, 56, 56, 64, 112, 128)
_SIDES = {1: (33_000, 65_536, 70_000), 2: (128, 224, 256, 260, 300), 3: (32, 41, 44)}  # around 2**16 pixels
_VOLUMES = ((255,), (256,), (257,), (15, 17), (16, 16), (17, 17), (20, 20), (3, 5, 17), (4, 8, 8), (7, 7, 7))
_LEAST_BUDGETS = {
    "3x3": 1_000_000, "layer": 2_000_000, "long": 2_000_000, "large window": 2_000_000,
    "large image": 6_000_000,
}  # fmt: skip
_TAP_COST = 8_000
_TRIMMED = ("batch", "groups", "inputs", "outputs", "size", "kernel")


def draw_windowed(
    choose: Choices, family: str, channels: Sizes, ranks: tuple[int, ...], threads: int | None, effort: float
) -> Sizes:
    sizes = {"batch": batch(choose)} | channels | _window(choose, "outputs" not in channels, family, ranks)
    trimmable = [key for key in sizes if dimension_of(key) in _TRIMMED]
    kernels, images = ({key for key in sizes if dimension_of(key) == name} for name in ("kernel", "size"))
    kept = {choose.pick(trimmable), choose.pick(trimmable)}
    if family in ("3x3", "mobile", "large window", "global"):
        kept |= kernels
    if family in ("layer", "3x3", "pointwise") and choose.chance(60):  # fast paths want wide channels
        kept = {"inputs", "outputs", *kernels}
    if family in ("layer", "3x3") and choose.chance(65 if family == "layer" else 25):
        perturb(choose, sizes)
    if family == "overhang":
        _overhang(choose, sizes)
    if family == "large image":
        kept = images
        sizes |= {key: choose.near(_SIDES[len(kept)]) for key in sorted(kept)}
    if family == "long":
        kept = lengthen(choose, sizes, [key for key in trimmable if key not in kernels])
    trim(
        choose,
        sizes,
        trimmable,
        kept,
        threads,
        lambda sizes: _cost(sizes, effort),
        _LEAST_BUDGETS.get(family, 0),
    )
    if family == "empty":
        sizes[choose.pick([key for key in trimmable if key not in {"groups", *kernels}])] = 0
    return sizes


def usual_window(sides: Sequence[int], kernels: Sequence[int], stride: int = 1, padded: bool = True) -> Sizes:
    sizes = {"rank": len(sides)}
    for number, (side, kernel) in enumerate(zip(sides, kernels, strict=True)):
        pad = (kernel - 1) // 2 * padded
        values = zip(AXIS_FIELDS, (side, kernel, stride, pad, pad, 1), strict=True)
        sizes |= {f"{name}{number}": value for name, value in values}
    return sizes


def small_window(choose: Choices, rank: int = 0) -> Sizes:
    """For a problem that is large in some other way. A given `rank` keeps its last axis for that."""
    sides = [choose.between(1, 4) for _ in range(rank or choose.pick((2, 2, 1)))]
    kernels = [min(side, choose.pick((1, 2, 3, 3))) for side in sides]
    return usual_window(sides, kernels, 1 if rank else choose.pick((1, 1, 2)), choose.chance(50))


def perturb(choose: Choices, sizes: Sizes) -> None:
    """Fast paths test for a usual layer, and forget to test one thing."""
    counts = [name for name in ("inputs", "outputs", "groups") if name in sizes]
    field = choose.pick([*counts, *AXIS_FIELDS, "stride", "dilation", "dilation"])
    if field in sizes:
        sizes[field] = (
            choose.between(2, 4) if field == "groups" else max(1, sizes[field] + choose.between(-8, 8))
        )
        return
    axes = range(sizes["rank"]) if choose.chance(40) else [choose.below(sizes["rank"])]
    step = choose.pick((1, 1, 2, -1))
    for key in (f"{field}{number}" for number in axes):
        sizes[key] += step if sizes[key] + step > 0 or field in ("before", "after") else 1


def _overhang(choose: Choices, sizes: Sizes) -> None:
    """One axis is so short that windows hang over both ends, or step across it, with only modest padding."""
    number, kernel, dilation = choose.below(sizes["rank"]), choose.pick((2, 2, 3, 4)), choose.between(1, 4)
    values = (choose.between(1, 3), kernel, choose.between(1, 2), kernel // 2, kernel // 2, dilation)
    sizes |= {f"{name}{number}": value for name, value in zip(AXIS_FIELDS, values, strict=True)}


def _window(choose: Choices, is_pool: bool, family: str, ranks: tuple[int, ...]) -> Sizes:
    rank = choose.weighted({rank: weight for rank, weight in {1: 22, 2: 60, 3: 18}.items() if rank in ranks})
    rank = 2 if family in ("3x3", "layer", "mobile") and 2 in ranks else rank
    strides = choose.weighted({"one": 38, "two": 20, "each": 27, "wide": 8, "kernel": 25 if is_pool else 4})
    pads = choose.weighted({"none": 26, "same": 22, "even": 18, "uneven": 19, "large": 8, "negative": 10})
    is_dilated, is_square, ceil_mode = (
        choose.chance(27),
        choose.chance(25),
        is_pool and choose.chance(40),
    )
    if family == "overhang" or (is_pool and choose.chance(25)):
        pads = "modest"
    kernels = [_kernel(choose, family, rank) for _ in range(rank)]
    if family == "3x3":
        strides, is_dilated = (strides, is_dilated) if choose.chance(12) else ("one", False)
    elif family == "layer":
        strides, pads, is_dilated, is_square = choose.pick(("one", "one", "two")), "same", False, True
    elif family == "mobile":
        kernels, is_dilated = [choose.pick((3, 3, 3, 5, 5, 2))] * rank, False
        strides = "two" if kernels[0] == 2 or choose.chance(45) else "one"
    elif family == "large window" and choose.chance(60):
        kernels = list(choose.pick([volume for volume in _VOLUMES if len(volume) == rank]))
    elif family in ("pointwise", "global") and choose.chance(75):
        pads, is_dilated = "none", False
    elif choose.chance(30):
        kernels = kernels[:1] * rank
    sizes = {"rank": rank} | ({"ceil_mode": ceil_mode} if is_pool else {})
    for number, kernel in enumerate(kernels):
        stride = _stride(choose, strides, kernel)
        dilation = choose.pick((1, 2, 2, 2, 3, 3, 4, 6)) if is_dilated else 1
        extent = (kernel - 1) * dilation + 1
        before, after = _padding(choose, pads, kernel, extent)
        size = kernel if family == "global" else _length(choose, family)
        if family != "global" and choose.chance(50):  # the length is the output's
            size = max(1, (size - 1) * stride + extent - before - after + choose.below(stride))
        values = (size, kernel, stride, before, after, dilation)
        for name, value in zip(AXIS_FIELDS, values, strict=True):
            sizes[f"{name}{number}"] = (
                sizes[f"{name}0"] if number and is_square and family != "large window" else value
            )
    return sizes


def _kernel(choose: Choices, family: str, rank: int) -> int:
    match family:
        case "pointwise":
            return 1
        case "3x3":
            return 3
        case "layer":
            return choose.pick((1, 1, 3, 3, 3, 3, 2, 5))
        case "large window":
            return choose.between(*{1: (9, 400), 2: (8, 31), 3: (4, 8)}[rank])
        case "global":
            return choose.between(2, {1: 130, 2: 16, 3: 7}[rank])
    kernel = choose.weighted({1: 16, 2: 20, 3: 32, 4: 8, 5: 11, 6: 2, 7: 6, 0: 5})
    return kernel or choose.between(8, 17)


def _stride(choose: Choices, style: str, kernel: int) -> int:
    if style in ("each", "wide"):
        return choose.between(1, 3 if style == "each" else 8)
    return {"one": 1, "two": 2, "kernel": kernel}[style]


def _padding(choose: Choices, style: str, kernel: int, extent: int) -> tuple[int, int]:
    if style == "modest":  # what every library takes
        return (choose.pick((kernel // 2, choose.below(kernel // 2 + 1))),) * 2
    if style == "same":
        return (extent - 1) // 2, extent // 2
    if style == "none" or choose.chance(20):  # one axis alone is padded
        return 0, 0
    least, most = {"large": (0, extent + 2), "negative": (-3, 2)}.get(style, (0, max(extent - 1, 1)))
    if style == "even":
        return (choose.between(1, max(extent // 2, 1) if choose.chance(50) else most),) * 2
    before, after = choose.between(least, most), choose.between(least, most)
    return (before, before) if style == "large" and choose.chance(40) else (before, after)


def _length(choose: Choices, family: str) -> int:
    if family == "layer":
        return choose.pick((7, 14, 14, 28, 56))
    match choose.weighted({"short": 18, "some": 42, "image": 24, "any": 13, "long": 3}):
        case "short":
            return choose.between(1, 4)
        case "some":
            return choose.between(3, 13)
        case "image":
            return choose.near(_IMAGES)
        case "any":
            return choose.between(9, 70)
    return choose.up_to(600)


def _cost(sizes: Sizes, effort: float) -> float:
    inputs, outputs, taps = [], [], 1
    for number in range(sizes["rank"]):
        size, kernel, stride, before, after, dilation = (sizes[f"{name}{number}"] for name in AXIS_FIELDS)
        room = size + before + after - (kernel - 1) * dilation - 1
        inputs.append(size - min(room, 0))
        outputs.append(max(room, 0) // stride + 1)
        taps *= kernel
    batch, groups, channels = sizes["batch"], sizes.get("groups", 1), sizes["inputs"]
    results = batch * groups * sizes.get("outputs", channels) * prod(outputs)
    weights = groups * sizes.get("outputs", 0) * channels * taps
    steps = results * taps * (max(channels, 3) if "outputs" in sizes else 2)
    elements = batch * groups * channels * prod(inputs) + results + weights
    return (steps + ELEMENT_COST * elements) / effort + _TAP_COST * min(taps, 25 + taps // 4)
