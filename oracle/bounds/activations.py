"""Pushing an interval through an activation. Both activations are monotonic."""

import numpy as np

from ... import reference
from ...problems import Array
from .contracts import Contract
from .rounding import SMALLEST_NORMAL, Interval, U

_SIGMOID_ULPS = 4
_TANH_ULPS = 4
_PADE_CLAMP = 4.97  # of tanh's argument, which is half of the sigmoid's
_PADE_ROUNDINGS = 16  # two Horner chains of positive terms, a division and the shift to (0, 1)


def pade_sigmoid(z: Array) -> Array:
    x = np.clip(z / 2, -_PADE_CLAMP, _PADE_CLAMP)
    tanh = (
        x
        * np.polyval([36, 6930, 270270, 2027025], x * x)
        / np.polyval([1, 630, 51975, 945945, 2027025], x * x)
    )
    return np.asarray((tanh + 1) / 2)


def activated(low: Array, high: Array, activation: str | None, contract: Contract) -> Interval:
    if activation is None:
        return low, high
    least = reference.activate(low, activation)
    most = least if high is low else reference.activate(high, activation)
    if activation == "relu":
        return least, most
    below, above = _sigmoid_error(low, least), _sigmoid_error(high, most)
    if "tanh_sigmoid" in contract:  # (1 + tanh) / 2 halves the error of a value near -1, whose ulp is u
        below, above = below + _TANH_ULPS * U / 2, above + _TANH_ULPS * U / 2
    if "pade_sigmoid" in contract:
        # The approximation's error grows with abs(z), so an interval's ends have the largest.
        error = np.maximum(np.abs(pade_sigmoid(low) - least), np.abs(pade_sigmoid(high) - most))
        # Past the clamp, kernels hold the last value or jump to 0 and 1.
        clamped = np.maximum(-low, high) >= 2 * _PADE_CLAMP * (1 - 4 * U)
        below = above = np.where(clamped, pade_sigmoid(np.array(-np.inf)), error) + _PADE_ROUNDINGS * U
    return least - below - SMALLEST_NORMAL, most + above + SMALLEST_NORMAL


def _sigmoid_error(z: Array, sigmoid: Array) -> Array:
    """exp(z) is often 2^(z log2 e). The constant and the product each round, as if z had moved by 2u."""
    moved = 2 * U * np.abs(np.nan_to_num(z)) * sigmoid * (1 - sigmoid)
    return np.asarray(_SIGMOID_ULPS * np.spacing(sigmoid.astype(np.float32)).astype(np.float64) + moved)


def activation_allowances(activation: str | None) -> set[str]:
    return {"relu": {"ignore_nan"}, "sigmoid": {"tanh_sigmoid", "pade_sigmoid"}}.get(activation or "", set())
