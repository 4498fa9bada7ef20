"""Functions that are written with simpler ones, and take their bounds from those."""

from math import prod, sqrt
from typing import Any

import numpy as np

from .refusal import no_rule
from .sums import Axes, axes_of, scanned
from .uncertain import RULES, lift, rule


def _count(x: Any, axis: Axes) -> int:
    return prod(x.shape[each] for each in axes_of(x, axis))


@rule("mean")
def mean(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return x.sum(axis, keepdims=keepdims) / _count(x, axis)


@rule("var")
def var(x: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    squares = np.square(x - mean(x, axis, keepdims=True))
    return squares.sum(axis, keepdims=keepdims) / max(_count(x, axis) - ddof, 0)


@rule("std")
def std(x: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))


@rule("vector_norm")
def vector_norm(x: Any, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Any:
    if ord in (np.inf, -np.inf):
        return (abs(x).max if ord > 0 else abs(x).min)(axis, keepdims=keepdims)
    if ord == 0:
        raise no_rule("the norm of order 0")
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)


@rule("norm")
def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    if ord not in (None, "fro") and len(axes_of(x, axis)) > 1:
        raise no_rule(f"the matrix norm of order {ord}")
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)


@rule("clip")
def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for pick, limit in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        x = x if limit is None else pick(x, limit)
    return x


def shift_of(peak: Any) -> Any:
    """Any shift leaves a softmax as it is, so the error of this one does not count."""
    value = lift(peak).value
    return lift(np.where(np.isfinite(value), value, 0).astype(np.float32))


@rule("logsumexp")
def logsumexp(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    shift = shift_of(x.max(axis, keepdims=True, initial=-np.inf))
    total = np.log(np.exp(x - shift).sum(axis, keepdims=True)) + shift
    return total if keepdims else total.squeeze(axes_of(x, axis))


@rule("logaddexp")
def logaddexp(x: Any, y: Any) -> Any:
    shift = shift_of(np.maximum(x, y))
    return np.log(np.exp(x - shift) + np.exp(y - shift)) + shift


@rule("logcumsumexp")
def logcumsumexp(x: Any, axis: int = 0) -> Any:
    def scan(rows: Any) -> Any:
        shift = shift_of(rows.max(-1, keepdims=True, initial=-np.inf))
        return np.log(np.exp(rows - shift).cumsum(-1)) + shift

    return scanned(scan, x, axis)


@rule("nan_to_num")
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = float(np.finfo(np.float32).max)
    x = np.where(np.isposinf(x), largest if posinf is None else posinf, x)
    x = np.where(np.isneginf(x), -largest if neginf is None else neginf, x)
    return np.where(np.isnan(x), nan, x)


@rule("diff")
def diff(x: Any, *, axis: int = -1) -> Any:
    return scanned(lambda rows: rows[..., 1:] - rows[..., :-1], x, axis)


@rule("round", "around")
def round_(x: Any, decimals: int = 0) -> Any:
    return np.rint(x * 10.0**decimals) / 10.0**decimals if decimals else np.rint(x)


RULES.update(
    argmin=lambda x, axis=None, *, keepdims=False: np.argmax(-x, axis, keepdims=keepdims),
    tan=lambda x: np.sin(x) / np.cos(x),
    sinh=lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    cosh=lambda x: (np.exp(x) + np.exp(-x)) / 2,
    hypot=lambda x, y: np.sqrt(x * x + y * y),
    ndtr=lambda x: (1 + RULES["erf"](x * sqrt(0.5))) / 2,
    log_expit=lambda x: -logaddexp(0, -x),
    floor_divide=lambda x, y: np.floor(x / y),
    remainder=lambda x, y: x - np.floor(x / y) * y,
    ldexp=lambda x, exponent: x * np.exp2(np.asarray(exponent, np.float64)),
    outer=lambda x, y: np.ravel(x)[:, None] * np.ravel(y),
    inner=lambda x, y: np.tensordot(x, y, (-1, -1)),
    vdot=lambda x, y: np.ravel(x) @ np.ravel(y),
    vecdot=lambda x, y, *, axis=-1: (x * y).sum(axis),
    trace=lambda x, offset=0, axis1=0, axis2=1: np.diagonal(x, offset, axis1, axis2).sum(-1),
)
