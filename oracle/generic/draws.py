"""Drawing named sizes: at and beside the edges of tiles, under a budget; and the large problems."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..model.choices import Choices
from ..model.geometry import Large, Sizes

Allowed = Mapping[str, Sequence[int]]
Cost = Callable[[Sizes], int]

_TILES = (4, 8, 16, 16, 32, 32, 64, 64, 96, 128, 128)
_POWERS = (192, 256, 256, 384, 512, 1024, 2048, 4096)
_BUDGETS = {6_000: 62, 40_000: 32, 250_000: 6}  # in elements
_STRETCHED_BUDGET, _STRETCH = 120_000, 4  # and how far past it, once every other size is at its least
_FEW_CHOICES = 16
SPARED = 2048  # a longer axis is what its problem was drawn for
_LONG, _LONGEST = 4096, 2**17


@dataclass(frozen=True)
class Tiling:
    inner: Sequence[str]  # the dimensions that kernels tile
    pairs: Sequence[tuple[str, str]]  # of those; a pair that spans an intermediate comes more than once


def usual(choose: Choices, allowed: Allowed, tiling: Tiling, cost: Cost, effort: float) -> Sizes:
    """A budget trims all but one or two sizes, so that those can be large in almost every case."""
    sizes = {name: _size(choose, own, name in tiling.inner) for name, own in allowed.items()}
    if len(names := [name for name in allowed if allowed[name][1:]]) > 1 and choose.chance(12):
        one, other = choose.pick(names), choose.pick(names)  # square problems have paths of their own
        sizes[one] = _at_most(allowed[one], sizes[other])
    likely = names + 2 * [name for name in names if name in tiling.inner]
    kept = {choose.pick(likely) for _ in range(2)} if names else set()
    budget = choose.weighted(_BUDGETS) * effort
    if stretched := _stretched(choose, allowed, tiling):
        sizes, kept, budget = sizes | stretched, {*stretched}, _STRETCHED_BUDGET * effort
    # The narrowest sizes are spared for as long as possible: at 1, an axis tests nothing.
    stages = [(3, kept, budget), (130, set(stretched), budget), (2, kept, budget), (1, kept, budget)]
    for floor, spared, most in (*stages, (1, set(), budget * (_STRETCH if stretched else 1))):
        while cost(sizes) > most and (
            larger := [key for key in names if sizes[key] > max(floor, allowed[key][0]) and key not in spared]
        ):
            key = choose.pick(larger)
            smaller = choose.between(max(floor, sizes[key] // 8), max(floor, sizes[key] // 2))
            sizes[key] = _at_most(allowed[key], smaller)
    return sizes


def _stretched(choose: Choices, allowed: Allowed, tiling: Tiling) -> Sizes:
    """Several tiles along two axes, or thousands along one: the loops of real calls, at little cost."""
    lengthy = [name for name in tiling.inner if name in allowed and allowed[name][-1] >= _LONG]
    match choose.weighted({None: 66, "tiles": 18 * bool(tiling.pairs), "long": 16 * bool(lengthy)}):
        case "tiles":
            sizes = {
                name: choose.near((64, 128, 128, 192, 256)) if choose.chance(50) else choose.between(65, 290)
                for name in choose.pick(tiling.pairs)
            }
        case "long":
            size = choose.near((1024, 2048, 4096)) if choose.chance(25) else choose.between(1025, 5000)
            size += choose.pick((2**13, 2**15, 2**16)) * choose.chance(25)
            sizes = {choose.pick(lengthy): size}
        case _:
            sizes = {}
    return {name: _at_most(allowed[name], size) for name, size in sizes.items() if name in allowed}


def _size(choose: Choices, allowed: Sequence[int], is_inner: bool) -> int:
    if len(allowed) <= _FEW_CHOICES:
        return choose.pick(allowed)
    if allowed[0] == 0 and choose.chance(3):
        return 0
    kinds = {"few": 16, "some": 22, "tile": 34, "many": 14, "power": 10, "any": 4}
    match choose.weighted(kinds if is_inner else kinds | {"few": 200, "some": 50}):
        case "few":
            size = choose.between(1, 4)
        case "some":
            size = choose.between(1, 20)
        case "tile":
            size = choose.near(_TILES)
        case "many":
            size = choose.between(17, 200)
        case "power":
            size = choose.near(_POWERS)
        case _:
            size = choose.up_to(5000)
    # Counted from the least that is allowed, where the size itself is not.
    return (
        _at_most(allowed, size) if allowed[0] <= size <= allowed[-1] else allowed[(size - 1) % len(allowed)]
    )


def _at_most(allowed: Sequence[int], size: int) -> int:
    """Or else the least."""
    return allowed[max(bisect_right(allowed, size) - 1, 0)]


def within(sizes: Sizes, allowed: Allowed, cost: Cost, budget: int) -> Sizes:
    """Halves the largest size again and again; but a long axis only when the others are spent."""
    sizes = dict(sizes)
    while cost(sizes) > budget:
        free = [name for name in allowed if sizes[name] > max(allowed[name][0], 1)]
        if not free:
            break
        name = max([each for each in free if sizes[each] <= SPARED] or free, key=sizes.__getitem__)
        sizes[name] = _at_most(allowed[name], sizes[name] // 2)
    return sizes


def large_kinds(allowed: Allowed, tiling: Tiling, extras: Callable[[Choices], Sizes]) -> list[Large]:
    inner = tiling.inner

    def few(choose: Choices) -> Sizes:
        return extras(choose) | {
            name: choose.pick(own)
            if len(own) <= _FEW_CHOICES
            else choose.between(1, 9 if name in inner else 3)
            for name, own in allowed.items()
        }

    def all_large(choose: Choices) -> Sizes:
        return few(choose) | {
            name: choose.near((256, 384, 512)) if choose.chance(40) else choose.between(129, 600)
            for name in inner
        }

    def whole_tiles(choose: Choices) -> Sizes:
        tile = choose.pick((128, 64, 256))
        return few(choose) | {name: tile * choose.pick((1, 2, 4)) for name in inner}

    def two_long(choose: Choices) -> Sizes:
        pair = choose.pick(tiling.pairs)
        if choose.chance(30):
            return few(choose) | {name: SPARED + choose.between(1, 300) for name in pair}
        return few(choose) | {name: choose.near((512, 1024)) + choose.pick((0, 0, 76)) for name in pair}

    def layer(name: str) -> Large:
        def draw(choose: Choices) -> Sizes:
            others = {each: choose.pick((128, 128, 160, 256)) for each in inner}
            return few(choose) | others | {name: _LONG + choose.pick((0, 1, 128, 1024, 1024))}

        return Large(f"a long {name} axis with whole tiles", draw)

    def long(name: str) -> Large:
        def draw(choose: Choices) -> Sizes:
            base = choose.pick((2**16, 2**16, 2**15, 2**13, 2**12))
            size = _LONGEST if choose.chance(35) else base + choose.pick((1, 64, choose.between(2, 3000)))
            return few(choose) | {name: size}

        return Large(f"a long {name} axis", draw, 3 if name in inner else 1)

    kinds = [Large("all axes large", all_large, 2), Large("whole tiles", whole_tiles)]
    kinds += [Large("two long axes", two_long, 2)] * (len(inner) > 2)
    kinds += [layer(name) for name in inner if allowed[name][-1] >= _LONG and inner[1:]]
    return [*(long(name) for name, own in allowed.items() if own[-1] >= _LONG), *kinds]
