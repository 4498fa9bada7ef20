"""Sums and products along axes, and their running forms."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ....problems import Array
from ..rounding import LARGEST, U
from .accumulation import FEW, Terms, accumulated, exact_sum, terms_of
from .arithmetic import current
from .results import finite_size, is_free, may_overflow, result
from .uncertain import Uncertain, lift, rule, seen_dtype

Axes = int | tuple[int, ...] | list[int] | None


def axes_of(x: Any, axis: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def reduced(fold: Callable[[Uncertain], Any], x: Uncertain, axis: Axes, keepdims: bool) -> Any:
    """`fold` reduces the last axis, and keeps it."""
    axes = axes_of(x, axis)
    if axes == (x.ndim - 1,):
        return fold(x) if keepdims else fold(x)[..., 0]
    kept = [each for each in range(x.ndim) if each not in axes]
    rest = [x.shape[each] for each in kept]
    length = prod(x.shape[each] for each in axes)
    folded = fold(x.moved(lambda array: array.transpose(*kept, *axes).reshape(*rest, length)))
    return folded.reshape([1 if i in axes else size for i, size in enumerate(x.shape)] if keepdims else rest)


def scanned(scan: Callable[[Uncertain], Any], x: Uncertain, axis: int | None) -> Any:
    """`scan` runs along the last axis."""
    return scan(x.ravel()) if axis is None else scan(x.swapaxes(axis, -1)).swapaxes(axis, -1)


def _along(array: Array) -> Array:
    total: Array = array.sum(-1, keepdims=True)
    return total


def _running(array: Array) -> Array:
    return array.cumsum(-1)


def _added(x: Uncertain, add: Callable[[Array], Array]) -> Uncertain:
    sizes = finite_size(x) + x.radius
    value, total = add(x.value), add(sizes)
    terms = terms_of(sizes, total[..., -1:])
    if add is _running:  # an early sum has a smaller ulp, and so no more crowds than the last
        count = _running(sizes > 0)
        terms = Terms(count, terms.ties, np.minimum(count, terms.drift * 32))
    finite = value if x.facts.is_tame else add(np.where(np.isfinite(x.value), x.value, 0))
    radius = add(x.radius) + accumulated(finite, total, terms)
    if x.shape[-1] > FEW and x.facts.is_computed:
        # An online kernel rescales its sum at each new maximum, and on ordered data does so alike each time.
        peaks = np.maximum.accumulate(sizes, axis=-1)
        radius += U * _along(peaks[..., 1:] > peaks[..., :-1]) * total
    grid = x.facts.grid
    if grid:
        span = total.max(initial=0) if x.facts.is_certain else terms.count.max(initial=0) * grid.span
        grid = exact_sum(grid.quantum, float(span))
    free = False if x.facts.is_tame else np.isinf(radius) | (add(is_free(x) | may_overflow(x)) > 0)
    return result(value, radius, seen_dtype(x), grid, free)


def _multiplied(x: Uncertain, multiply: Callable[[Array], Array]) -> Uncertain:
    size = np.abs(x.value)
    value, most = multiply(x.value), multiply(size + x.radius)
    growth = multiply(np.maximum(size + x.radius, 1))  # the largest partial product, in any order
    radius = most * (1 + U) ** x.shape[-1] - np.abs(value) + x.shape[-1] * current().underflow * growth
    return result(value, radius, seen_dtype(x), None, growth > LARGEST)


@rule("sum")
def sum_(x: Uncertain, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Any:
    terms = x if where is True else lift(np.where(where, x, 0))
    return reduced(lambda rows: _added(rows, _along), terms, axis, keepdims)


@rule("cumsum")
def cumsum(x: Uncertain, axis: int | None = None) -> Any:
    return scanned(lambda rows: _added(rows, _running), x, axis)


@rule("prod")
def prod_(x: Uncertain, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return reduced(lambda rows: _multiplied(rows, lambda a: a.prod(-1, keepdims=True)), x, axis, keepdims)


@rule("cumprod")
def cumprod(x: Uncertain, axis: int | None = None) -> Any:
    return scanned(lambda rows: _multiplied(rows, lambda a: a.cumprod(-1)), x, axis)


@rule("add.at")
def add_at(target: Any, index: Any, x: Any) -> None:
    """Sums of different lengths are not searched for crowds: every rounding is taken to be the worst."""
    base, addend = lift(target), lift(x)

    def scattered(start: Array, parts: Array) -> Array:
        out = np.array(start, np.float64)
        np.add.at(out, index, parts)
        return out

    sizes = [finite_size(each) + each.radius for each in (base, addend)]
    count, total = scattered(sizes[0] > 0, sizes[1] > 0), scattered(*sizes)
    radius = scattered(base.radius, addend.radius) + accumulated(total, total, Terms(count, count * count))
    a, b = base.facts.grid, addend.facts.grid
    grid = a and b and exact_sum(min(a.quantum, b.quantum), a.span + b.span * float(count.max(initial=0)))
    target[...] = result(scattered(base.value, addend.value), radius, base.dtype, grid, np.isinf(radius))
