"""Planting NaN, infinities, the lowest value and signed zeros in an operand."""

import numpy as np

from ...problems import Array
from ..floats import finfo
from .stream import Stream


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
        # Rounding by adding to the bits carries the first into the sign, and turns the last into infinity.
        bits = array.view(f"u{array.itemsize}")
        ones, infinity = np.iinfo(bits.dtype).max, int(np.array(np.inf, array.dtype).view(bits.dtype))
        bits[_position(array, stream)] = stream.pick((ones >> 1, ones, infinity + 1))
    else:
        for value in (np.inf, -np.inf, np.nan, np.inf, -np.inf) if special == "mixed" else (float(special),):
            array[_position(array, stream)] = value


def _position(array: Array, stream: Stream) -> tuple[int, ...]:
    """Often on a border, where masked loads and padding leak."""
    corner = stream.below(6)
    if corner < 2:
        return (-corner,) * array.ndim
    return tuple(stream.pick((0, size - 1, stream.below(size), stream.below(size))) for size in array.shape)


def _run(size: int, stream: Stream) -> slice:
    cut = stream.below(size)
    return stream.pick((slice(None), slice(None), slice(cut, None), slice(cut + 1)))
