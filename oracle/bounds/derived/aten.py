"""torch's arithmetic and reductions, spelled with NumPy's functions so that both share one set of rules.

Each entry takes its operator's arguments, with arrays for tensors and NumPy's types for torch's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .arithmetic import is_float
from .uncertain import RULES, Uncertain, lift

ATEN: dict[str, Callable[..., Any]] = {}

_SAME = (
    "exp exp2 expm1 log log2 log10 log1p sqrt tanh sin cos tan sinh cosh erf erfc floor ceil trunc sign "
    "square reciprocal maximum minimum fmax fmin logaddexp hypot isnan isinf isneginf isposinf "
    "logical_not remainder logical_and logical_or bitwise_and bitwise_or floor_divide where trace"
)
_RENAMED = (
    "neg:negative abs:absolute sgn:sign sigmoid:expit atan:arctan asin:arcsin acos:arccos asinh:arcsinh "
    "atanh:arctanh mul:multiply pow:power lt:less le:less_equal gt:greater ge:greater_equal eq:equal "
    "ne:not_equal bitwise_not:invert mm:matmul bmm:matmul mv:matmul dot:matmul"
)
ATEN.update({name: RULES[name] for name in _SAME.split()})
ATEN.update({name: RULES[rule] for name, rule in (pair.split(":") for pair in _RENAMED.split())})


def axes(x: Any, dim: Any) -> Any:
    """No dimension means all of them, and a scalar has none."""
    if dim is None or dim == [] or not x.ndim:
        return None
    return dim if isinstance(dim, int) else tuple(dim)


def scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _cast(x: Any, dtype: Any) -> Any:
    if dtype is None or dtype == x.dtype:
        return x
    return lift(x).astype(dtype) if is_float(dtype) else x.astype(dtype)


def _reduction(name: str) -> Callable[..., Any]:
    def reduction(x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        return RULES[name](lift(_cast(x, dtype)), axes(x, dim), keepdims=keepdim)

    return reduction


def _scan(name: str) -> Callable[..., Any]:
    return lambda x, dim, *, dtype=None: RULES[name](lift(_cast(x, dtype)), dim)


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        values = ATEN[f"a{name}"](x, dim, keepdim)
        return values if dim is None else (values, ATEN[f"arg{name}"](x, dim, keepdim))

    return extreme


def _variance(x: Any, dim: Any = None, *, correction: Any = 1, keepdim: bool = False) -> Any:
    return np.var(x, axes(x, dim), ddof=correction, keepdims=keepdim)


def _with_mean(spread: Callable[..., Any]) -> Callable[..., Any]:
    def both(x: Any, dim: Any = None, **options: Any) -> Any:
        return spread(x, dim, **options), ATEN["mean"](x, dim, options.get("keepdim", False))

    return both


def _divide(x: Any, y: Any, *, rounding_mode: str | None = None) -> Any:
    quotient = RULES["divide"](x, y)
    return RULES[rounding_mode](quotient) if rounding_mode else quotient


def _add_product(x: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    product = scaled(a @ b, alpha)
    return product + scaled(x, beta) if beta else product


def _sort(x: Uncertain, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    keys = -x if descending else x
    values = np.sort(keys, dim)
    return -values if descending else values, np.argsort(keys, dim)


def _top(x: Uncertain, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    return tuple(np.take(each, np.arange(k), dim) for each in _sort(x, dim, largest))


ATEN.update({name: _reduction(name) for name in ("sum", "mean", "prod", "amax", "amin", "any", "all")})
ATEN.update({name: _reduction(name) for name in ("argmax", "argmin", "logsumexp")})
ATEN.update({name: _scan(name) for name in ("cumsum", "cumprod", "logcumsumexp")})
ATEN.update(
    _to_copy=lambda x, *, dtype=None: _cast(x, dtype).copy(),
    add=lambda x, y, alpha=1: lift(x) + scaled(y, alpha),
    sub=lambda x, y, alpha=1: lift(x) - scaled(y, alpha),
    rsub=lambda x, y, alpha=1: y - scaled(x, alpha),
    div=_divide,
    rsqrt=lambda x: 1 / np.sqrt(x),
    round=lambda x, *, decimals=0: np.round(x, decimals),
    relu=lambda x: np.maximum(x, 0),
    clamp=RULES["clip"],
    clamp_min=np.maximum,
    clamp_max=np.minimum,
    hardtanh=lambda x, low=-1, high=1: np.clip(x, low, high),
    nan_to_num=lambda x, nan=None, high=None, low=None: np.nan_to_num(
        x, nan=nan or 0, posinf=high, neginf=low
    ),
    masked_fill=lambda x, mask, value: RULES["where"](mask, value, x),
    lerp=lambda x, y, weight: x + weight * (y - x),
    addcmul=lambda x, a, b, *, value=1: x + scaled(a * b, value),
    addcdiv=lambda x, a, b, *, value=1: x + scaled(a / b, value),
    addmm=_add_product,
    addmv=_add_product,
    baddbmm=_add_product,
    max=_extreme("max"),
    min=_extreme("min"),
    var=_variance,
    std=lambda *arguments, **options: np.sqrt(_variance(*arguments, **options)),
    linalg_vector_norm=lambda x, ord=2, dim=None, keepdim=False, *, dtype=None: RULES["vector_norm"](
        x, axis=axes(x, dim), keepdims=keepdim, ord=ord
    ),
    sort=_sort,
    topk=_top,
    _local_scalar_dense=float,
    is_nonzero=bool,
    nonzero=lambda x: np.argwhere(np.asarray(x != 0)),
)
ATEN.update(var_mean=_with_mean(ATEN["var"]), std_mean=_with_mean(ATEN["std"]))
