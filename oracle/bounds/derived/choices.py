"""Comparisons, and the steps that choose by them. They round nothing, and a near-tie gives both outcomes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....problems import Array
from ..rounding import LARGEST
from .grid import grid_of
from .results import is_free, may_overflow, whole
from .sums import Axes, reduced, scanned
from .uncertain import RULES, Facts, Uncertain, lift, rule, seen_dtype, spanning

_BOOL = np.dtype(bool)


def truth(x: Any) -> tuple[Array, Array]:
    """Where it must be true, and where it may be."""
    if isinstance(x, Uncertain) and x.dtype != _BOOL:
        x = x != 0
    if isinstance(x, Uncertain):
        return x.value > 0.75, x.value > 0.25
    must = np.asarray(x, bool)
    return must, must


def _limits(x: Any) -> tuple[Array, Array]:
    """A kernel compares with the float32 nearest to a constant."""
    if not isinstance(x, Uncertain):
        exact = np.asarray(x, np.float64)
        rounded = exact.astype(np.float32)
        return np.minimum(exact, rounded), np.maximum(exact, rounded)
    low, high = x.limits()
    if not x.facts.is_tame:
        low, high = np.where(low < -LARGEST, -np.inf, low), np.where(high > LARGEST, np.inf, high)
    return low, high


def _ordered(holds: np.ufunc, x: Any, y: Any) -> Any:
    (a, b), (c, d) = _limits(x), _limits(y)
    must = holds(b, c)
    for each in (x, y):
        if isinstance(each, Uncertain) and not each.facts.is_tame:
            must = must & ~is_free(each)
    return whole(must, holds(a, d), _BOOL)


@rule("logical_not", "invert")
def logical_not(x: Any) -> Any:
    must, may = truth(x)
    return whole(~may, ~must, _BOOL)


def _logical(join: Callable[..., Array], *operands: Any, **options: Any) -> Any:
    musts, mays = zip(*map(truth, operands), strict=True)
    return whole(join(*musts, **options), join(*mays, **options), _BOOL)


@rule("equal")
def equal(x: Any, y: Any) -> Any:
    if x is y:
        return logical_not(np.isnan(x))
    return _ordered(np.less_equal, x, y) & _ordered(np.less_equal, y, x)


def _classified(test: np.ufunc, x: Uncertain) -> Any:
    known = test(x.value)
    doubtful = is_free(x) if test is np.isnan else may_overflow(x)
    return whole(known & ~doubtful, known | doubtful, _BOOL)


RULES.update(
    less=partial(_ordered, np.less),
    less_equal=partial(_ordered, np.less_equal),
    greater=lambda x, y: _ordered(np.less, y, x),
    greater_equal=lambda x, y: _ordered(np.less_equal, y, x),
    not_equal=lambda x, y: logical_not(equal(x, y)),
    logical_and=partial(_logical, np.logical_and),
    logical_or=partial(_logical, np.logical_or),
    bitwise_and=partial(_logical, np.logical_and),
    bitwise_or=partial(_logical, np.logical_or),
    any=lambda x, axis=None, *, keepdims=False: _logical(np.any, x, axis=axis, keepdims=keepdims),
    all=lambda x, axis=None, *, keepdims=False: _logical(np.all, x, axis=axis, keepdims=keepdims),
    isnan=partial(_classified, np.isnan),
    isinf=partial(_classified, np.isinf),
    isfinite=partial(_classified, np.isfinite),
    isneginf=lambda x: np.isinf(x) & (x < 0),
    isposinf=lambda x: np.isinf(x) & (x > 0),
)


@rule("where")
def where(condition: Any, x: Any, y: Any) -> Uncertain:
    (must, may), a, b = truth(condition), lift(x), lift(y)
    value, radius = np.where(must, a.value, b.value), np.where(must, a.radius, b.radius)
    facts, dtype = a.facts.joined(b.facts), seen_dtype(x, y)
    if must is may:
        return Uncertain(np.asarray(value, order="C"), np.asarray(radius, order="C"), facts, dtype)
    (a_low, a_high), (b_low, b_high) = a.ends(), b.ends()
    low = np.where(must == may, value - radius, np.minimum(a_low, b_low))
    high = np.where(must == may, value + radius, np.maximum(a_high, b_high))
    may_be_nan = (must != may) & (np.isnan(a.value) != np.isnan(b.value))
    return spanning(low, np.where(may_be_nan, np.inf, high), Facts(), dtype)


def _selected(select: Callable[..., Array], *operands: Any) -> Uncertain:
    """For a `select` that returns some of its arguments' elements, and is monotonic in each."""
    xs = [lift(each) for each in operands]
    facts, dtype = xs[0].facts.joined(xs[-1].facts), seen_dtype(*operands)
    if facts.is_certain:
        value = np.array(select(*(x.value for x in xs)), order="C")
        return Uncertain(value, np.zeros(value.shape), facts, dtype)
    lows, highs = zip(*(x.ends() for x in xs), strict=True)
    low, high = select(*lows), select(*highs)
    if not facts.is_tame:  # what may be anything may be NaN, which spreads
        free = np.isnan(select(*(np.where(is_free(x), np.nan, 0) for x in xs)))
        low, high = np.where(free, -np.inf, low), np.where(free, np.inf, high)
    chosen = spanning(low, high, facts, dtype)
    if facts.grid:  # the value must stay the exact one
        exact = np.array(select(*(x.value for x in xs)), order="C")
        chosen.radius += np.abs(exact - chosen.value)
        chosen.value = exact
    return chosen


def _extreme(pick: np.ufunc, x: Uncertain, axis: Axes = None, *, keepdims: bool = False, **start: Any) -> Any:
    if (mask := start.pop("where", None)) is not None:
        x = where(mask, x, start["initial"])
    axes = tuple(axis) if isinstance(axis, list) else axis
    found = _selected(lambda array: pick.reduce(array, axes, keepdims=keepdims, **start), x)
    if start:
        found.facts = found.facts.joined(lift(start["initial"]).facts)
    return found


def _running(pick: np.ufunc, x: Uncertain, axis: int = 0) -> Any:
    return scanned(lambda rows: _selected(lambda array: pick.accumulate(array, -1), rows), x, axis)


_pick: np.ufunc
for _name, _pick in (("max", np.maximum), ("min", np.minimum)):
    RULES[_name] = RULES[f"a{_name}"] = partial(_extreme, _pick)
    RULES[f"cum{_name}"] = partial(_running, _pick)
for _pick in (np.maximum, np.minimum, np.fmax, np.fmin):
    RULES[_pick.__name__] = partial(_selected, _pick)


@rule("sort")
def sort(x: Uncertain, axis: int = -1) -> Uncertain:
    return _selected(lambda array: np.sort(array, axis), x)


@rule("absolute", "fabs")
def absolute(x: Uncertain) -> Uncertain:
    size: Uncertain = RULES["copy"](x)
    np.abs(size.value, out=size.value)
    return size


def _stepped(function: np.ufunc, x: Uncertain) -> Uncertain:
    low, high = (np.where(is_free(x), each, function(each)) for each in x.limits())
    is_certain = np.array_equal(low, high, equal_nan=True)
    return spanning(low, high, Facts(grid_of(low) if is_certain else None, is_certain), seen_dtype(x))


for _pick in (np.floor, np.ceil, np.rint, np.trunc, np.sign):
    RULES[_pick.__name__] = partial(_stepped, _pick)


def _first_largest(x: Uncertain) -> tuple[Array, Array]:
    """The elements that may be the largest and those that must; NaN is, and the first of equals wins."""
    low, high = (np.where(np.isnan(each), np.inf, np.minimum(each, 2 * LARGEST)) for each in _limits(x))
    high = np.where(is_free(x), np.inf, high)
    first = low.argmax(-1, keepdims=True)
    best, places = low.max(-1, keepdims=True), np.arange(x.shape[-1])
    return (high > best) | (high == best) & (places <= first), places


@rule("argmax")
def argmax(x: Uncertain, axis: int | None = None, *, keepdims: bool = False) -> Any:
    candidates = []

    def fold(rows: Uncertain) -> Any:
        may, places = _first_largest(rows)
        candidates.append(may)
        last = places[-1] - may[..., ::-1].argmax(-1, keepdims=True)
        return whole(may.argmax(-1, keepdims=True), last, np.dtype(np.intp))

    index = reduced(fold, x, axis, keepdims)
    if isinstance(index, Uncertain):
        index.candidates = candidates[0].reshape(*index.shape, -1)
    return index


@rule("argsort")
def argsort(x: Uncertain, axis: int = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """A place whose value is near its neighbour's may hold any index."""
    order = np.argsort(x.value, axis, stable=True)
    if x.is_exact:
        return order
    low, high = (np.take_along_axis(each, order, axis).swapaxes(axis, -1) for each in x.limits())
    above = np.minimum.accumulate(low[..., ::-1], -1)[..., ::-1]
    touches = np.maximum.accumulate(high, -1)[..., :-1] >= above[..., 1:]
    is_open = np.zeros(low.shape, bool)
    is_open[..., 1:] |= touches
    is_open[..., :-1] |= touches
    is_open = is_open.swapaxes(axis, -1)
    return whole(np.where(is_open, 0, order), np.where(is_open, x.shape[axis] - 1, order), order.dtype)
