"""The values of one operand. Each step is exact or correctly rounded, so the bits are the same anywhere."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ...problems import Array, Shape
from ..data.stream import Stream
from ..model.formats import finfo
from .description import Input
from .signature import extent

_SCALES = {"x4": 2, "x32": 5, "x1024": 10, "div32": -5, "div4096": -12}  # as exponents
_OFFSETS = {
    "plus3": 3.0,
    "plus100": 100.0,
    "minus100": -100.0,
    "plus1e3": 1e3,
    "plus1e5": 1e5,
    "minus1e5": -1e5,
}
# What may be done to an operand's values, with its odds. In "rows", each row repeats one value.
CHANGES = {
    "x4": 10, "x32": 6, "x1024": 5, "div32": 4, "div4096": 5, "plus3": 9, "plus100": 5, "minus100": 4,
    "plus1e3": 4, "plus1e5": 3, "minus1e5": 3, "positive": 7, "negative": 5, "equal": 7, "rows": 4,
    "zeros": 3, "rising": 5, "falling": 4, "spikes": 8, "uneven": 5, "seams": 7,
}  # fmt: skip
EXTREME = ("x32", "x1024", "plus100", "minus100", "plus1e3", "plus1e5", "minus1e5", "spikes", "seams")
_F16_OFFSET = 2.0**14  # in place of one that f16 cannot hold


def floats(
    stream: Stream, shape: Shape, kind: str, change: str | None, holds: Input, dtype: np.dtype[Any]
) -> Array:
    values, limits = np.asarray(_plain(stream, shape, kind)), finfo(dtype)
    if change and values.size:
        values = _changed(values.reshape(shape or 1), change, stream, float(limits.max)).reshape(shape)
    if kind == "subnormal":
        values = values * float(limits.smallest_normal) / 4
    least, most = holds.between or (-np.inf, np.inf)
    if np.isfinite(most - least):  # ordinary values fill the interval, and a few lie on its ends
        values = (least + most) / 2 + values * ((most - least) / 5)
    elif np.isfinite(most):
        values = most - np.abs(values)
    elif holds.positive or np.isfinite(least):
        values = (least if np.isfinite(least) else 0.0) + np.abs(values)
    floor = float(limits.smallest_normal) if holds.positive else float(limits.min)
    ends = _inward(max(least, floor), dtype, 1), _inward(min(most, float(limits.max)), dtype, -1)
    return np.asarray(np.clip(values, *ends)).astype(np.float32).astype(dtype)


def _inward(end: float, dtype: np.dtype[Any], direction: int) -> float:
    """The nearest value of the format that does not lie outside this end."""
    held = np.array(end, np.float32).astype(dtype)
    is_outside = (float(held) - end) * direction < 0
    return float(np.nextafter(held, np.array(finfo(dtype).max * direction, dtype)) if is_outside else held)


def _plain(stream: Stream, shape: Shape, kind: str) -> Array:
    if kind in ("small", "unit", "exact"):
        bits = {"unit": 0, "small": 2, "exact": 6}[kind]
        return np.asarray(stream.nonzero(shape, bits) * 2.0 ** ((kind != "unit") - bits))
    # The sum of three even draws is bell-shaped, with a deviation of 1.
    values: Array = sum(stream.signed(shape, 29) for _ in range(3)) * np.float64(2.0**-29)  # type: ignore[assignment]
    return np.abs(values) if kind == "positive" else values


def _changed(values: Array, change: str, stream: Stream, largest: float) -> Array:
    if change in _SCALES:
        return np.asarray(np.ldexp(values, _SCALES[change]))
    if change in _OFFSETS:
        offset = _OFFSETS[change]
        return values + (offset if abs(offset) < largest else np.copysign(_F16_OFFSET, offset))
    axis = max(stream.pick((-1, -1, -2)), -values.ndim)
    if change in ("rising", "falling"):
        length, height = values.shape[axis], stream.pick((4, 16, 48)) * (1 if change == "rising" else -1)
        ramp = (np.arange(length) - length // 2) * height / length
        return np.asarray(values / 8 + ramp.reshape(-1, *[1] * (-1 - axis)))
    if change == "spikes":
        rarity = min(max(values.shape[axis].bit_length() - 1, 1), 30)
        spiked = np.where(stream.signed(values.shape, rarity) == 0, values * 64, values)
        spiked.flat[stream.pick((0, -1, stream.below(values.size)))] = stream.pick((200, -200, 30))
        return spiked
    if change == "seams":
        return np.where(seams(values.shape[axis]).reshape(-1, *[1] * (-1 - axis)), values / 8 + 30, values)
    if change == "uneven":
        rows = [1 if each == values.ndim + axis else size for each, size in enumerate(values.shape)]
        return np.ldexp(values, stream.signed(tuple(rows), 2))
    if change in ("positive", "negative"):
        return np.abs(values) * (1 if change == "positive" else -1)
    first = {"rows": values[..., :1], "equal": stream.pick((1.0, values.flat[0])), "zeros": 0.0}[change]
    return np.broadcast_to(first, values.shape)


def seams(length: int) -> Array:
    """Both ends of each of 8 to 16 blocks: where loops lose a term, and few enough that each one shows."""
    block, places = 2 ** max(length.bit_length() - 4, 2), np.arange(length)
    return np.asarray((places % block == 0) | (places % block == block - 1) | (places == length - 1))


def integers(
    stream: Stream, shape: Shape, holds: Input, dtype: np.dtype[Any], sizes: Mapping[str, int], kind: str
) -> Array:
    """Often at the ends of their range."""
    if dtype.kind == "b":
        return _mask(stream, shape)
    if counted := holds.index or holds.length:
        count = extent(tuple(counted.split()), sizes)
        least, most = (0, count - 1) if holds.index else (min(1, count), count)
    else:
        limits = np.iinfo(dtype) if dtype.kind in "iu" else np.iinfo(np.int8)
        least, most = map(int, holds.between or (max(limits.min, -(2**15)), min(limits.max, 2**15 - 1)))
        least = max(least, 1) if holds.positive else least
        if kind == "positive":  # so that sums outgrow a narrow accumulator
            least = max(least, most - (most - least) // 4)
    span = max(most - least + 1, 1)
    if holds.distinct:
        order = np.argsort(stream.signed((span,), 31), kind="stable")
        return (np.resize(order, prod(shape)).reshape(shape) + least).astype(dtype)
    # As shares of the range, which stay as they are when a case shrinks.
    shares = (stream.signed(shape, 31).astype(np.float64) + 2**31) / 2**32
    values, ends = np.floor(shares * span).astype(np.int64) + least, stream.signed(shape, 2)
    return np.select([ends == 0, ends == 1], [least, most], values).astype(dtype)


def _mask(stream: Stream, shape: Shape) -> Array:
    """Scattered; or with a run of each row off, so that whole blocks are."""
    style = stream.pick(("half", "most", "few", "start", "end", "middle", "all"))
    draws = stream.signed(shape, 3)
    if style in ("half", "most", "few", "all") or not shape:
        return np.asarray(draws >= {"half": 0, "most": -7, "few": 6}.get(style, -8))
    cuts = np.sort(stream.signed((*shape[:-1], 2), 31).astype(np.int64) % (shape[-1] + 1))
    after_first, before_last = np.arange(shape[-1]) >= cuts[..., :1], np.arange(shape[-1]) < cuts[..., 1:]
    mask: Array = {"start": after_first, "end": before_last}.get(style, ~(after_first & before_last))
    return mask


def sprinkle(stream: Stream, array: Array, values: tuple[float, ...]) -> None:
    for value in values:
        if (share := stream.pick((0, 0, 0, 1, 1, 4, 8))) and array.size:
            array[stream.signed(array.shape, 2) + 4 < share] = value
