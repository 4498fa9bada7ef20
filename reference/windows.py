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


def windows(problem: Conv) -> Iterator[tuple[Region, Region, Region]]:
    """The same pairs the other way round: each output, with its taps and the inputs that they read."""
    axes = (
        _meetings(axis, (axis.output, axis.stride), (axis.kernel, axis.dilation)) for axis in problem.axes
    )
    for reaches in product(*axes):
        positions, window, inputs = zip(*reaches, strict=True)
        yield (..., *(slice(at, at + 1) for at in positions)), (..., *window), (..., *inputs)


@lru_cache(maxsize=256)
def _reaches(axis: Axis) -> list[tuple[int, slice, slice]]:
    return _meetings(axis, (axis.kernel, axis.dilation), (axis.output, axis.stride))


def _meetings(axis: Axis, ones: tuple[int, int], others: tuple[int, int]) -> list[tuple[int, slice, slice]]:
    """Taps and outputs are each a (count, step). For each of `ones`: the others with which it is visible."""
    visible, (count, step) = axis.visible, others
    meetings = []
    for one in range(ones[0]):
        shift = one * ones[1] - axis.before
        first = max(0, -((shift - visible.start) // step))
        last = min(count - 1, (visible.stop - 1 - shift) // step)
        if first <= last:
            inputs = slice(first * step + shift, last * step + shift + 1, step)
            meetings.append((one, slice(first, last + 1), inputs))
    return meetings
