"""Finishing a step: infinities, NaN, overflow, and rounding to a narrow type."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....problems import Array
from ..rounding import LARGEST, maybe_rounded, round_ends
from .arithmetic import F32, current, is_float
from .grid import Grid
from .uncertain import RULES, Facts, Uncertain, given, is_tame, lift, rule, spanning


def result(
    value: Array, radius: Array, dtype: np.dtype[Any], grid: Grid | None = None, free: Array | bool = False
) -> Uncertain:
    """`free` marks the elements that may be anything."""
    # The two have one layout, so that a reshape makes views of both or of neither.
    value, radius = np.asarray(value, order="C"), np.asarray(radius, order="C")
    tame = free is False and is_tame(np.abs(value) + radius)
    if not tame:
        is_finite = np.isfinite(value)
        free = free | (is_finite & ~np.isfinite(radius))
        value = np.asarray(np.where(free, 0.0, value), order="C")
        radius = np.asarray(np.where(free, np.inf, np.where(is_finite, radius, 0.0)), order="C")
        tame = is_tame(np.abs(value) + radius)
    finished = Uncertain(value, radius, Facts(grid if tame else None, False, tame), dtype)
    return as_stored(finished, again=True) if current().rounds_each_step else finished


def finite_size(x: Uncertain) -> Array:
    size: Array = np.abs(x.value)
    return size if x.facts.is_tame else np.where(np.isfinite(size), size, 0.0)


def is_free(x: Uncertain) -> Array:
    free: Array = np.isinf(x.radius)
    return free


def may_overflow(x: Uncertain) -> Array:
    overflows: Array = np.isfinite(x.value) & (np.abs(x.value) + x.radius > LARGEST)
    return overflows


def step(
    function: Callable[..., Array],
    operands: Sequence[Uncertain],
    value: Array,
    radius: Array,
    dtype: np.dtype[Any],
    grid: Grid | None = None,
    free: Array | bool = False,
) -> Uncertain:
    """The result of an elementwise step, which also covers what it gives if an operand has overflowed."""
    for each in operands:
        if not each.facts.is_tame:
            free = free | is_free(each)
    marks = [] if free is False else [may_overflow(each) for each in operands]
    if any(mark.any() for mark in marks):
        pairs = zip(operands, marks, strict=True)
        other = function(*(np.where(mark, np.copysign(np.inf, x.value), x.value) for x, mark in pairs))
        is_hit = (marks[0] | marks[-1]) & ~np.isnan(value) & (other != value)
        is_covered = np.isinf(other) & (np.sign(other) * value - radius > LARGEST)
        radius = np.where(is_hit & np.isfinite(other), np.fmax(radius, np.abs(other - value)), radius)
        free = free | (is_hit & ~np.isfinite(other) & ~is_covered)
        for each, mark in zip(operands, marks, strict=True):
            free = free | (mark & (each.radius >= np.abs(each.value)))  # an infinity of either sign
    return result(value, radius, dtype, grid, free)


def holds(x: Uncertain, dtype: np.dtype[Any]) -> bool:
    """Whether the value is exact, and would stay so in this type."""
    return x.is_exact and np.array_equal(x.value.astype(dtype).astype(np.float64), x.value, equal_nan=True)


@rule("as_stored")
def as_stored(x: Uncertain, again: bool = False) -> Uncertain:
    """The kernel may hold a multiple of the value, so only the size of the rounding is known."""
    arithmetic = current()
    if arithmetic.storage == F32 or not (x.facts.is_computed or again):
        return x
    narrow, size = arithmetic.format(arithmetic.storage), finite_size(x) + x.radius
    radius = np.where(size > narrow.largest, np.inf, x.radius + narrow.error(size))
    grid = x.facts.grid if holds(x, arithmetic.storage) else None
    facts = Facts(grid, False, is_tame(np.abs(x.value) + radius), False)
    return Uncertain(x.value.copy(), np.asarray(radius, order="C"), facts, x.dtype)


def whole(low: Array, high: Array, dtype: np.dtype[Any]) -> Any:
    """Integers or truth values: a plain array, unless rounding could change one of them."""
    if low is high or np.array_equal(low, high):
        return np.asarray(low).astype(dtype)
    return spanning(np.asarray(low, np.float64), np.asarray(high, np.float64), Facts(), np.dtype(dtype))


@rule("astype")
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    x, dtype = lift(x), np.dtype(dtype)
    if dtype.kind == "b":
        return x != 0
    if not is_float(dtype):
        low, high = x.limits()
        return whole(np.trunc(low), np.trunc(high), dtype)
    if dtype.itemsize >= F32.itemsize or holds(x, dtype):
        same: Uncertain = RULES["copy"](x)
        same.dtype = dtype
        return same
    # A kernel may skip a cast to 16 bits and be the better for it. A narrower cast is a quantisation.
    rounding = maybe_rounded if dtype.itemsize == 2 else round_ends
    contract = current().contract - {"only"}
    least, most = x.limits()
    ends = rounding(least, most, dtype, contract if dtype.itemsize == 2 else contract - {"truncate"})
    low, high = (np.asarray(each, np.float64) for each in ends)
    # A format without infinities overflows to NaN in some libraries, and saturates in others.
    free = is_free(x) | (np.isnan(low) | np.isnan(high)) & ~np.isnan(x.value)
    low, high = np.where(free, -np.inf, low), np.where(free, np.inf, high)
    if np.array_equal(low, high):
        return given(low.astype(dtype))
    return spanning(low, high, Facts(is_computed=False), dtype)
