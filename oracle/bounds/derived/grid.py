"""Proving that float32 arithmetic is exact, in whatever order it is done."""

from typing import NamedTuple

import numpy as np

from ....problems import Array
from ..rounding import LARGEST, SMALLEST_NORMAL, U

_GLANCE = 8  # values that are enough to dismiss most data


class Grid(NamedTuple):
    """Every term of a value is a whole multiple of `quantum`, and their sizes sum to at most `span`."""

    quantum: float
    span: float

    def fits(self, unit: float = U) -> bool:
        return self.span * unit <= self.quantum and self.quantum >= SMALLEST_NORMAL and self.span <= LARGEST


ZEROS = Grid(LARGEST, 0.0)


def checked(quantum: float, span: float) -> Grid | None:
    grid = Grid(quantum, span)
    return grid if grid.fits() else None


def grid_of(values: Array) -> Grid | None:
    if values.size > _GLANCE and not grid_of(values.flat[:_GLANCE]):
        return None
    span = float(np.abs(values).max(initial=0))
    if not 0 < span <= LARGEST:
        return ZEROS if span == 0 else None
    step = 2.0 ** (int(np.frexp(span)[1]) - 25)
    scaled = values / step
    whole = scaled.astype(np.int64)
    bits = int(np.bitwise_or.reduce(whole, axis=None))
    return checked(step * (bits & -bits), span) if (whole == scaled).all() else None


def added(a: Grid | None, b: Grid | None) -> Grid | None:
    return a and b and checked(min(a.quantum, b.quantum), a.span + b.span)


def multiplied(a: Grid | None, b: Grid | None) -> Grid | None:
    return a and b and checked(min(a.quantum * b.quantum, LARGEST), a.span * b.span)


def either(a: Grid | None, b: Grid | None) -> Grid | None:
    return a and b and checked(min(a.quantum, b.quantum), max(a.span, b.span))
