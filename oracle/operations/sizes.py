"""Drawing sizes. Each is often at, or beside, a threshold; a budget then trims a few of them.

The budget is what lets one or two sizes be large in almost every case, at a millisecond's cost.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from math import lcm, prod
from typing import Any

from ...reference.activations import ACTIVATION_FUNCTIONS
from ..model.capability import Capability
from ..model.choices import Choices
from ..model.geometry import Dimension, Geometry, Large, Rule, Sizes, listed, one_of
from .clamps import CLAMP_RULE

_BLOCKS = (4, 8, 8, 12, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128)
_POWERS = (128, 192, 256, 256, 384, 512, 1024, 2048)
_LONG = (256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536)
_BUDGETS = {400_000: 840, 2_500_000: 135, 15_000_000: 22, 80_000_000: 3}  # in multiply-adds, or their like
_MULTIPLES = ("batch", "channels", "in_channels", "out_channels")
ELEMENT_COST = 10
WORKSPACE = 2**23  # float32 values in 32 MiB

BATCH = Dimension("a batch of {}", plain=2)
INPUTS = Dimension("{} input channels", plain=2)
OUTPUTS = Dimension("{} output channels", plain=2)


def are_counts(value: Any) -> bool:
    return all(isinstance(each, int) and each > 0 for each in listed(value))


LAYER_RULES: dict[str, Rule] = {
    "activations": one_of(*ACTIVATION_FUNCTIONS),
    "clamp": CLAMP_RULE,
    "multiple_of": (
        lambda value: (
            isinstance(value, Mapping) and value.keys() <= {*_MULTIPLES} and are_counts([*value.values()])
        ),
        f"a mapping from {', '.join(_MULTIPLES)} to positive ints",
    ),
}


def sized(capability: Capability, value: int, *names: str, step: int = 1) -> int:
    """The next size that the declaration allows for something of these names."""
    multiples = capability.declared.get("multiple_of", {})
    step = reduce(lcm, (multiples.get(name, 1) for name in names), step)
    return -(-max(value, int(not capability.declared.get("empty", True))) // step) * step


def count(choose: Choices) -> int:
    """Of channels: below, at and above every vector width and block."""
    match choose.weighted({"few": 20, "some": 24, "block": 30, "many": 17, "power": 5, "any": 4}):
        case "few":
            return choose.between(1, 4)
        case "some":
            return choose.between(1, 20)
        case "block":
            return choose.near(_BLOCKS)
        case "many":
            return choose.between(17, 100)
        case "power":
            return choose.near(_POWERS)
    return choose.up_to(1200)


def batch(choose: Choices) -> int:
    if not choose.chance(35):
        return choose.between(1, 3)
    return choose.between(1, 9) if choose.chance(60) else count(choose)


def usual_width(choose: Choices) -> int:
    return choose.pick((16, 32, 32, 64, 64, 64, 128, 256, 512, 1024))


def lengthen(choose: Choices, sizes: Sizes, keys: list[str]) -> set[str]:
    key = choose.pick(keys)
    sizes[key] = choose.near(_LONG) if choose.chance(50) else choose.up_to(choose.pick(_LONG))
    return {key}


def trim(
    choose: Choices, sizes: Sizes, keys: list[str], kept: set[str], threads: int | None,
    cost: Callable[[Sizes], float], least_budget: int,
) -> None:  # fmt: skip
    if threads and choose.chance(35):
        sizes["batch"] = max(1, choose.pick((threads, threads, threads - 1, threads + 1, 2 * threads + 1)))
        kept = kept | {"batch"}
    budget = max(choose.weighted(_BUDGETS), least_budget)
    channels = {"inputs", "outputs"} if {"inputs", "outputs"} <= kept else set()
    while cost(sizes) > budget:
        # The narrowest sizes are spared for as long as possible: at 1, an axis tests nothing.
        for floor, spared in ((3, kept), (128, kept - channels), (1, kept), (1, set())):
            if larger := [key for key in keys if sizes[key] > floor and key not in spared]:
                key = choose.pick(larger)
                sizes[key] = choose.between(max(1, sizes[key] // 8), max(sizes[key] // 2, floor))
                break
        else:
            return


def past_16_bits(noun: str, key: str, others: Callable[[Choices], Sizes], keyword: str = "") -> Large:
    def draw(choose: Choices) -> Sizes:
        return others(choose) | {key: 2**16 + choose.pick((16, 64, 256, choose.between(20, 5000)))}

    return Large(f"{noun} past 16 bits", draw, 2, keyword)


def past_32_mib(
    geometry: Geometry,
    noun: str,
    shape: Callable[[Any], Iterable[int]],
    start: Callable[[Choices], Sizes],
    *keys: str,
) -> Large:
    """`start` is grown along `keys` until a buffer of this shape would not fit."""

    def draw(choose: Choices) -> Sizes:
        sizes, goal = start(choose), WORKSPACE * choose.between(103, 125) / 100
        while (short := goal / max(prod(shape(geometry.problem(sizes))), 1)) > 1:
            key = choose.pick(keys)
            sizes[key] = max(sizes[key] + 1, int(sizes[key] * min(short, 2)))
        return sizes

    return Large(f"{noun} past 32 MiB", draw)
