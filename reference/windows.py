"""Which input each output reads through each tap. Padding is never built: its taps are left out."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from types import EllipsisType

from ..problems import Axis, Conv, Pool

Region = tuple[EllipsisType | slice, ...]


def taps(problem: Conv | Pool) -> Iterator[tuple[int, Region, Region]]:
    """Each tap's offset in the window, in order, with the outputs and the inputs that it pairs up."""
    for reaches in product(*map(_reaches, problem.axes)):
        positions, outputs, inputs = zip(*reaches, strict=True)
        offset = 0
        for axis, position in zip(problem.axes, positions, strict=True):
            offset = offset * axis.kernel + position
        yield offset, (..., *outputs), (..., *inputs)


@lru_cache(maxsize=256)
def _reaches(axis: Axis) -> list[tuple[int, slice, slice]]:
    """For each tap that ever meets the input: the outputs `o` whose `o * stride + shift` is visible."""
    visible, stride, outputs = axis.visible, axis.stride, axis.output
    reaches = []
    for tap in range(axis.kernel):
        shift = tap * axis.dilation - axis.before
        first = max(0, -((shift - visible.start) // stride))
        last = min(outputs - 1, (visible.stop - 1 - shift) // stride)
        if first <= last:
            inputs = slice(first * stride + shift, last * stride + shift + 1, stride)
            reaches.append((tap, slice(first, last + 1), inputs))
    return reaches
