"""Memory layouts. A layout only chooses strides: the values that a kernel sees stay the same."""

import mmap
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...problems import Array, Shape

POISON = 0xFF  # all bits set: NaN in every float type
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which Python 3.13 first names
DENSE = ("first", "last", "rsck", "fortran")
REPEATING = ("broadcast", "uniform")  # stride 0 on the first axis, or on all
LAYOUTS = (*DENSE, "sliced", "sliced_last", "stepped", "reversed", "far", *REPEATING)
# Of batched matrices: the last two axes exchanged; or the two before the last, as heads and tokens often are.
MATRIX_LAYOUTS = ("transposed", "swapped")


def repeat_as(layout: str, array: Array) -> Array:
    """Values that this layout can hold."""
    if layout not in REPEATING or not array.size:
        return array
    return np.broadcast_to(
        array[(slice(1),) * (array.ndim if layout == "uniform" else 1)], array.shape
    ).copy()


def poisoned(size: int) -> Array:
    return np.full(size, POISON, np.uint8)


def reserved(size: int) -> Array:
    """Address space, of which only the pages that are touched cost memory."""
    memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.uint8)[:size]


def view_in(
    layout: str, shape: Shape, dtype: np.dtype[Any], allocate: Callable[[int], Array] = poisoned
) -> Array:
    """An array in this layout, whose lowest and highest elements are the ends of what `allocate` gives."""
    return strided(shape, dtype, [stride * dtype.itemsize for stride in _strides(layout, shape)], allocate)


def strided(
    shape: Shape, dtype: np.dtype[Any], strides: Sequence[int], allocate: Callable[[int], Array] = poisoned
) -> Array:
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)] * all(shape)
    memory = allocate(sum(map(abs, reaches)) + dtype.itemsize * all(shape))
    return np.ndarray(shape, dtype, memory, -sum(min(reach, 0) for reach in reaches), strides)


def lay_out(layout: str, array: Array) -> Array:
    if layout == "first":
        return array
    view = view_in(layout, array.shape, array.dtype, reserved if layout == "far" else poisoned)
    view[...] = array
    return view


def _strides(layout: str, shape: Shape) -> list[int]:
    axes = list(range(len(shape)))
    outermost_first = {
        "last": axes[:1] + axes[2:] + axes[1:2],
        "rsck": axes[2:] + axes[1::-1],
        "fortran": axes[::-1],
        "transposed": axes[:-2] + axes[:-3:-1],
        "swapped": axes[:-3] + axes[-3:-1][::-1] + axes[-1:],
    }.get(layout.removeprefix("sliced_"), axes)
    strides, step = [0] * len(shape), 2 if layout == "stepped" else 1
    for axis in reversed(outermost_first):
        repeats = layout == "uniform" or (layout == "broadcast" and axis == 0)
        strides[axis] = 0 if repeats else step
        step *= max(shape[axis], 1) + (1 + axis % 2 if layout.startswith("sliced") else 0)
    if layout == "far" and (long := [axis for axis in axes if shape[axis] > 1]):
        # Few elements, but at offsets that no 32-bit integer holds.
        strides[long[0]] += 2**32 // (shape[long[0]] - 1) + 1
    return [-stride for stride in strides] if layout == "reversed" else strides
