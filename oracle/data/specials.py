"""Planting NaN, infinities, the lowest value and signed zeros in an operand."""

import numpy as np

from ...problems import Array
from ..model.formats import finfo
from .stream import Stream

SPECIALS = {
    "nan": 22, "inf": 20, "-inf": 12, "mixed": 8, "nan_bits": 9, "nan_block": 6, "-inf_block": 12,
    "lowest_block": 7, "zero_block": 7, "scattered": 30,
}  # fmt: skip


def plant(special: str, array: Array, stream: Stream) -> None:
    if not array.size:
        return
    if special.endswith("_block"):
        block = array[tuple(_run(size, stream) for size in array.shape)]
        if special == "zero_block":
            block[...] = np.where(stream.signed(block.shape, 0), -0.0, 0.0)
        else:
            lowest = float(finfo(array.dtype).min)
            block[...] = lowest if special == "lowest_block" else float(special.removesuffix("_block"))
    elif special == "nan_bits":
        for pattern in _odd_nans(array):
            array.view(f"u{array.itemsize}")[_position(array, stream)] = pattern
    elif special == "scattered":
        zeros = stream.signed(array.shape, 2)
        array[zeros == 0], array[zeros == 1] = 0.0, -0.0
        for other in stream.pick(((), (), ("nan_bits",), ("inf",), ("-inf",), ("mixed",))):
            plant(other, array, stream)
    else:
        for value in (np.inf, -np.inf, np.nan, np.inf, -np.inf) if special == "mixed" else (float(special),):
            array[_position(array, stream)] = value


def _odd_nans(array: Array) -> tuple[int, ...]:
    """Rounding by adding to the bits turns the first into infinity, and carries the others out of NaN."""
    bits = np.dtype(f"u{array.itemsize}")
    ones, infinity = np.iinfo(bits).max, int(np.array(np.inf, array.dtype).view(bits))
    return infinity + 1, ones, ones >> 1


def _position(array: Array, stream: Stream) -> tuple[int, ...]:
    """Often on a border, where masked loads and padding leak."""
    corner = stream.below(6)
    if corner < 2:
        return (-corner,) * array.ndim
    return tuple(stream.pick((0, size - 1, stream.below(size), stream.below(size))) for size in array.shape)


def _run(size: int, stream: Stream) -> slice:
    cut = stream.below(size)
    return stream.pick((slice(None), slice(None), slice(cut, None), slice(cut + 1)))
