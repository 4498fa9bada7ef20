"""Softmax, log-softmax and cross-entropy over the last axis, and their gradients.

As in PyTorch, a row that holds NaN or +inf, or nothing but -inf, gives NaN.
"""

import numpy as np

from ..problems import Array
from .arguments import check_axes, check_indices, widened
from .operands import quietly
from .storage import stored


@quietly
def softmax(x: Array) -> Array:
    """exp(x) / sum(exp(x))."""
    e = np.exp(_lowered(x))
    y: Array = e / _total(e)
    return y


@quietly
def log_softmax(x: Array) -> Array:
    """x - log(sum(exp(x))). PyTorch keeps the sum and its logarithm in the input's type, so a kernel may."""
    lowered = _lowered(x)
    y: Array = lowered - stored(np.log(stored(_total(np.exp(lowered)))))
    return y


@quietly
def cross_entropy(logits: Array, labels: Array) -> Array:
    """-log_softmax(logits)[label]: one loss for each row, not their mean. Every label must name a class."""
    _check_labels(logits, labels)
    return -np.take_along_axis(log_softmax(logits), labels[..., None], -1)[..., 0]


@quietly
def softmax_backward(dy: Array, x: Array) -> Array:
    y = stored(softmax(x))
    dy = widened("dy", dy, x.shape)
    dx: Array = y * (dy - _total(dy * y))
    return dx


@quietly
def log_softmax_backward(dy: Array, x: Array) -> Array:
    y = stored(log_softmax(x))
    dy = widened("dy", dy, x.shape)
    dx: Array = dy - np.exp(y) * _total(dy)
    return dx


@quietly
def cross_entropy_backward(dy: Array, logits: Array, labels: Array) -> Array:
    """dy holds one value for each row."""
    _check_labels(logits, labels)
    is_label = np.arange(logits.shape[-1]) == labels[..., None]
    # PyTorch saves the logarithms. Fused kernels write the slope over the logits, and scale it later.
    slope = stored(np.exp(stored(log_softmax(logits))) - np.where(is_label, 1.0, 0.0))
    dx: Array = slope * widened("dy", dy, labels.shape)[..., None]
    return dx


@quietly
def log_sum_exp(x: Array) -> Array:
    total = np.sum(np.exp(_lowered(x)), axis=-1)
    lse: Array = row_maximum(widened("x", x))[..., 0] + np.log(total)
    return lse


def row_maximum(x: Array) -> Array:
    top: Array = np.max(x, axis=-1, keepdims=True) if x.shape[-1] else np.full((*x.shape[:-1], 1), -np.inf)
    return top


def _lowered(x: Array) -> Array:
    """Each row less its maximum, which changes no result and keeps exp from overflowing."""
    check_axes("x", x, "...", "width")
    x = widened("x", x)
    lowered: Array = x - row_maximum(x)
    return lowered


def _total(x: Array) -> Array:
    total: Array = np.sum(x, axis=-1, keepdims=True)
    return total


def _check_labels(logits: Array, labels: Array) -> None:
    check_axes("logits", logits, "...", "classes")
    check_indices("labels", labels, logits.shape[:-1], logits.shape[-1] - 1)
