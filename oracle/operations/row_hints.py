"""Saying what a wrong softmax or norm computed instead, from its first wrong row."""

from typing import Any

import numpy as np

from ... import reference
from ...problems import Array
from ..bounds.rounding import LARGEST, U
from ..model.call import Call
from .hints import accounts_for, first_output, first_row

_LEAST_WIDTH = 3  # fewer values could match a guess by chance
_FAR = 30  # deviations between a row's mean and 0, from which raw moments cancel


@np.errstate(all="ignore")
def explain_softmax(call: Call, result: Any, wrong: Array) -> str | None:
    if (got := first_output(result, wrong)) is None:
        return None
    x, got = call.arrays["x"][first_row(wrong)].astype(np.float64), got[first_row(wrong)]
    if np.isnan(x).any() or not np.isfinite(top := x.max()):
        return None
    if abs(top) > np.log(LARGEST) and not np.isfinite(got).all():
        return f"exp {'over' if top > 0 else 'under'}flows, as if the row's maximum were not subtracted"
    right, weights = call.operation.definition(x), reference.softmax(x)
    # Every other element is then off by one factor, or for a logarithm by one term.
    factor = np.median(np.exp(got - right) if call.operation.family == "log_softmax" else got / right)
    lost = np.flatnonzero(accounts_for(1 / (1 - weights[:, None]), np.array([factor]), np.ones(1)))
    if len(lost) == 1 and len(x) >= _LEAST_WIDTH:
        return f"the row's sum is as if it left out element {lost[0]} of {len(x)}"
    return None


@np.errstate(all="ignore")
def explain_norm(call: Call, result: Any, wrong: Array) -> str | None:
    if (got := first_output(result, wrong)) is None:
        return None
    arrays = {name: array.astype(np.float64) for name, array in call.arrays.items()}
    x, got = arrays["x"][first_row(wrong)], got[first_row(wrong)] - arrays.get("bias", 0)
    mean = x.mean() if call.operation.family == "layer_norm" else 0.0
    return _from_divisor(got, x - mean, arrays["w"], mean, call.options["eps"])


def _from_divisor(got: Array, centred: Array, w: Array, mean: float, eps: float) -> str | None:
    width, variance, scaled = len(centred), np.mean(centred**2), centred * w
    right = scaled / np.sqrt(variance + eps)
    divisors = {
        "the variance were divided by the width less one": np.sqrt(
            variance * width / max(width - 1, 1) + eps
        ),
        "eps were added outside the root": np.sqrt(variance) + eps,
        "eps were left out": np.sqrt(variance),
    }
    for says, divisor in divisors.items() if width >= _LEAST_WIDTH else ():
        if accounts_for(scaled / divisor, got, right):
            return f"the result is as if {says}"
    # Sums of raw squares err by up to this much.
    loss = (width + 2) * U * mean**2
    if width < 2 or not (mean**2 > _FAR**2 * variance and np.isfinite(right).all()):
        return None
    fitted = scaled @ scaled / (got @ scaled)
    fits = accounts_for(scaled / fitted, got, right) and abs(fitted**2 - eps - variance) <= loss
    if fits or (not np.isfinite(got).any() and variance <= loss):
        return "the variance loses its digits when the mean is large"
    return None
