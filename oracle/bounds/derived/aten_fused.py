"""torch's fused operators and their gradients.

A gradient reads results that the forward pass saved. torch saves them in the input's type, so they are
`stored` here.
"""

from math import pi, prod, sqrt
from typing import Any

import numpy as np

from ....reference.storage import stored
from ..rounding import U
from .accumulation import FEW
from .arithmetic import F32, current
from .aten import ATEN
from .compound import shift_of
from .uncertain import RULES, Uncertain

_CUBIC, _TANH_SCALE = 0.044715, sqrt(2 / pi)
_NONE, _MEAN = 0, 1  # how a loss is reduced


def _shifted(x: Any, dim: int) -> Any:
    return x - shift_of(x.max(dim, keepdims=True, initial=-np.inf))


def _softmax(x: Any, dim: int, half_to_float: Any = None) -> Any:
    powers = np.exp(_shifted(x, dim))
    return _spoiled(powers / powers.sum(dim, keepdims=True), x, dim)


def _spoiled(y: Any, x: Uncertain, dim: int) -> Any:
    """A row that holds +inf subtracts it from itself."""
    return y if x.facts.is_tame else np.where(np.isposinf(x.value).any(dim, keepdims=True), np.nan, y)


def _safe_softmax(x: Any, dim: int, dtype: Any = None) -> Any:
    return np.where(np.isneginf(x).all(dim, keepdims=True), 0, _softmax(x, dim))


def _log_softmax(x: Any, dim: int, half_to_float: Any = None) -> Any:
    """torch's own keeps the sum, and then its logarithm, in the input's type."""
    shifted = _shifted(x, dim)
    return _spoiled(shifted - stored(np.log(stored(np.exp(shifted).sum(dim, keepdims=True)))), x, dim)


def _softmax_backward(gradient: Uncertain, y: Uncertain, dim: int, input_dtype: Any) -> Any:
    y, arithmetic = stored(y), current()
    weighted = (gradient * y).sum(dim, keepdims=True)
    if (terms := gradient.facts.summed) and arithmetic.storage != F32:
        # In attention this sum is also that of the output times its gradient, and kernels take it so, from
        # the rounded output. That errs by the size of a product's terms, which its radius reveals.
        steps = terms if terms <= FEW else min(terms, arithmetic.confidence * sqrt(terms))
        sizes = (gradient.radius * np.abs(y.value)).sum(dim, keepdims=True) / (U * (steps / 2 + 2))
        weighted.radius += np.nan_to_num(arithmetic.format(arithmetic.storage).unit * sizes)
        weighted.facts.grid = None
    return y * (gradient - weighted)


def _log_softmax_backward(gradient: Any, y: Any, dim: int, input_dtype: Any) -> Any:
    gradient = stored(gradient)
    return gradient - np.exp(stored(y)) * gradient.sum(dim, keepdims=True)


def _picks(x: Any, target: Any, weight: Any, ignored: int) -> tuple[Any, Any]:
    """Which element of each row counts, and each row's weight."""
    counts = target != ignored
    labels = np.where(counts, target, 0)
    if not ((labels >= 0) & (labels < x.shape[-1])).all():
        raise IndexError("a label is out of range")
    is_picked = (labels[..., None] == np.arange(x.shape[-1])) & counts[..., None]
    return is_picked, RULES["where"](counts, 1 if weight is None else weight[labels], 0)


def _nll_loss(x: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    is_picked, weights = _picks(x, target, weight, ignored)
    picked = -np.where(is_picked, x, 0).sum(-1)
    losses, total = picked if weight is None else stored(picked) * weights, weights.sum()
    if reduction == _NONE:
        return losses, total
    loss = stored(losses).sum()
    return stored(loss) / stored(total) if reduction == _MEAN else loss, total


def _nll_loss_backward(
    gradient: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: int, total: Any
) -> Any:
    is_picked, weights = _picks(x, target, weight, ignored)
    share = gradient / stored(total) if reduction == _MEAN else gradient
    return np.where(is_picked, -(share if weight is None else stored(share) * weights)[..., None], 0)


def _affine(y: Any, weight: Any, bias: Any) -> Any:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _layer_norm(x: Any, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    inverse = 1 / np.sqrt(np.square(centred).mean(axes, keepdims=True) + eps)
    return _affine(centred * inverse, weight, bias), mean, inverse


def _layer_norm_backward(
    gradient: Any,
    x: Any,
    shape: list[int],
    mean: Any,
    inverse: Any,
    weight: Any,
    bias: Any,
    wanted: list[bool],
) -> Any:
    rows, axes = tuple(range(x.ndim - len(shape))), tuple(range(x.ndim - len(shape), x.ndim))
    normal, weighted = (x - mean) * inverse, _affine(gradient, weight, None)
    along = weighted.sum(axes, keepdims=True) + normal * (weighted * normal).sum(axes, keepdims=True)
    gradients = (
        inverse * (weighted - along / prod(shape)),
        (gradient * normal).sum(rows),
        gradient.sum(rows),
    )
    return tuple(each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True))


def _gate(x: Any, approximate: str) -> Any:
    """GELU over its argument."""
    if approximate == "tanh":
        return (1 + np.tanh(_TANH_SCALE * (x + _CUBIC * x**3))) * 0.5
    return RULES["ndtr"](x)


def _gelu_backward(gradient: Any, x: Any, *, approximate: str = "none") -> Any:
    gate = _gate(x, approximate)
    if approximate == "tanh":
        return gradient * (gate + x * 2 * gate * (1 - gate) * _TANH_SCALE * (1 + 3 * _CUBIC * x**2))
    return gradient * (gate + x * np.exp(x**2 * -0.5) / sqrt(2 * pi))


def _silu_backward(gradient: Any, x: Any) -> Any:
    gate = ATEN["sigmoid"](x)
    return gradient * gate * (1 + x * (1 - gate))


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return np.where(x * beta > threshold, x, np.logaddexp(x * beta, 0) / beta)


ATEN.update(
    _softmax=_softmax,
    _safe_softmax=_safe_softmax,
    _log_softmax=_log_softmax,
    _softmax_backward_data=_softmax_backward,
    _log_softmax_backward_data=_log_softmax_backward,
    nll_loss_forward=_nll_loss,
    nll_loss_backward=_nll_loss_backward,
    native_layer_norm=_layer_norm,
    native_layer_norm_backward=_layer_norm_backward,
    gelu=lambda x, *, approximate="none": x * _gate(x, approximate),
    gelu_backward=_gelu_backward,
    silu=lambda x: x * ATEN["sigmoid"](x),
    silu_backward=_silu_backward,
    softplus=_softplus,
    leaky_relu=lambda x, slope=0.01: np.where(x > 0, x, x * slope),
    sigmoid_backward=lambda gradient, y: gradient * stored(y) * (1 - stored(y)),
    tanh_backward=lambda gradient, y: gradient * (1 - np.square(stored(y))),
    threshold_backward=lambda gradient, x, threshold: np.where(x <= threshold, 0, gradient),
)
