"""Addition, multiplication, division and powers."""

from typing import Any

import numpy as np

from ....problems import Array
from ..rounding import LARGEST, SMALLEST_NORMAL, U
from .arithmetic import current
from .grid import added, multiplied
from .results import finite_size, step
from .uncertain import RULES, Uncertain, between, lift, rule, seen_dtype

_DIVISION = 4 * U  # 2 ulp, which covers a reciprocal and a product
_MOST_FACTORS = 8  # of a power that is taken by multiplying


def _underflow(size: Array) -> Array:
    least: Array = np.minimum(size, current().underflow)
    return least


def _may_be_zero(x: Uncertain) -> Array:
    near: Array = (x.radius > 0) & (x.radius >= np.abs(x.value))
    return near


def _sum(function: np.ufunc, x: Any, y: Any) -> Uncertain:
    a, b = lift(x), lift(y)
    value = function(a.value, b.value)
    # Sized by the operands too, so that a kernel may distribute a factor over them.
    size = np.abs(a.value) + np.abs(b.value)
    radius = (a.radius + b.radius) * (1 + 2 * U) + U * (size + np.abs(value))
    if "flush_subnormals" in current().contract:
        radius += _underflow(size)
    if terms := max(a.facts.open_terms, b.facts.open_terms):
        radius = radius + _starting_from(b if a.facts.open_terms == terms else a, terms)
    total = step(function, (a, b), value, radius, seen_dtype(x, y), added(a.facts.grid, b.facts.grid))
    total.facts.open_terms = terms
    return total


def _starting_from(addend: Uncertain, terms: int) -> Array:
    """A product's accumulator may start from what is added to it, and each step then rounds at that size."""
    arithmetic = current()
    unit = (
        arithmetic.accumulator.unit
        if arithmetic.accumulator
        else U * (1 + ("tensor_core" in arithmetic.contract))
    )
    return np.asarray(terms * unit * finite_size(addend))


@rule("add")
def add(x: Any, y: Any) -> Uncertain:
    return _sum(np.add, x, y)


@rule("subtract")
def subtract(x: Any, y: Any) -> Uncertain:
    return _sum(np.subtract, x, y)


@rule("negative")
def negative(x: Uncertain) -> Uncertain:
    opposite: Uncertain = RULES["copy"](x)
    np.negative(opposite.value, out=opposite.value)
    return opposite


@rule("multiply")
def multiply(x: Any, y: Any) -> Uncertain:
    if x is y:
        return square(x)
    a, b = lift(x), lift(y)
    value = a.value * b.value
    radius = np.zeros(np.shape(value)) if a.facts.is_certain else a.radius * finite_size(b)
    if not b.facts.is_certain:
        radius = radius + b.radius * (finite_size(a) + a.radius)
    size = np.abs(value) + radius
    free: Array | bool = False
    if not (a.facts.is_tame and b.facts.is_tame):
        free = np.isinf(a.value) & _may_be_zero(b) | np.isinf(b.value) & _may_be_zero(a)
    if not radius.max(initial=0) <= U * LARGEST:
        free = free | (size <= LARGEST) & (_overflows_in_parts(a, b) | _overflows_in_parts(b, a))
    # Distributed over a difference, it is two products, each as large as radius / U and rounded by itself.
    radius = radius + U * size + _underflow(size + radius / U)
    product = step(
        np.multiply, (a, b), value, radius, seen_dtype(x, y), multiplied(a.facts.grid, b.facts.grid), free
    )
    if a.size == 1 or b.size == 1:  # a kernel may fold such a factor into an operand
        product.facts.open_terms = max(a.facts.open_terms, b.facts.open_terms)
    return product


def _overflows_in_parts(difference: Uncertain, factor: Uncertain) -> Array:
    """The factor, times one operand of the difference. Its radius is at least U times each of those."""
    overflows: Array = np.minimum(difference.radius / U, LARGEST) * finite_size(factor) > LARGEST
    return overflows


@rule("square")
def square(x: Uncertain) -> Uncertain:
    """Unlike a product, it cannot be negative."""
    value = np.square(x.value)
    radius: Any = 0.0
    if not x.facts.is_certain:
        size = np.abs(x.value)
        if not x.is_exact:
            value, radius = between(np.square(np.maximum(size - x.radius, 0)), np.square(size + x.radius))
        else:
            radius = x.radius * (2 * size + x.radius)
    size, grid = value + radius, multiplied(x.facts.grid, x.facts.grid)
    return step(np.square, (x,), value, radius + U * size + _underflow(size), seen_dtype(x), grid)


@rule("divide")
def divide(x: Any, y: Any) -> Uncertain:
    a, b = lift(x), lift(y)
    divisor, size = b.value, np.abs(b.value)
    free: Array | bool = False
    if b.facts.is_certain:
        value, radius = a.value / divisor, a.radius / size
    else:
        share = np.where(b.radius > 0, b.radius / size, 0)
        divisor = divisor * (1 - share * share)  # the reciprocal of the middle of the reciprocals
        value = a.value / divisor
        radius = np.abs(value) * share + a.radius * ((1 + share) / np.abs(divisor))
        if not share.max(initial=0) < 1:
            free = share >= 1
    if not (size.min(initial=1) > SMALLEST_NORMAL and size.max(initial=1) < 1 / SMALLEST_NORMAL):
        # The reciprocal of such a divisor overflows, or loses digits.
        free = free | (size == 0) & _may_be_zero(a) | (size > 0) & (size * LARGEST < 1)
        radius = radius + np.where(np.isfinite(size), finite_size(a) * _underflow(1 / size), 0)
    size = np.abs(value) + radius
    radius = radius + _DIVISION * size + _underflow(size)
    return step(np.divide, (a, b), value, radius, seen_dtype(x, y), None, free)


@rule("reciprocal")
def reciprocal(x: Uncertain) -> Uncertain:
    return divide(1, x)


@rule("power", "float_power")
def power(x: Any, y: Any) -> Any:
    if isinstance(y, Uncertain) or np.ndim(y):
        return RULES["general_power"](lift(x), lift(y))
    if y < 0 and 2 * y == int(2 * y):
        return divide(1, power(x, -y))
    if y == 0:
        return np.ones_like(x)
    if y == 0.5:
        return np.sqrt(x)
    if y == 1:
        return RULES["copy"](x)
    if y == int(y) and y <= _MOST_FACTORS:
        return multiply(power(x, y - 1), x) if y % 2 else square(power(x, y // 2))
    return RULES["general_power"](x, lift(y))
