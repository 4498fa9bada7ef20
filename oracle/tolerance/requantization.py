"""The values that an integer convolution may give. Its sum is exact; only requantisation rounds."""

from functools import cached_property

import numpy as np

from ... import reference
from ...problems import Array, spread_over_output
from ..cases.call import Call
from .activations import activated
from .admissible import Admissible
from .contracts import Contract
from .rounding import U

_SCALING_ROUNDINGS = 4  # the sum's conversion, the product, and two for a scale that was split in factors
_LARGEST_SAFE_WEIGHT = 64  # two products with 255 still fit 16 bits


class IntegerSums:
    def __init__(self, call: Call) -> None:
        self.call = call
        self._geometry = call.primitive.geometry_of(call.problem)

    @cached_property
    def value(self) -> Array:
        x, w, bias = (self.call.arrays.get(name) for name in ("x", "w", "bias"))
        zero = self.call.options.get("x_zero_point", 0)
        return np.asarray(reference.conv_int8_unrounded(x, w, bias, x_zero_point=zero, **self._geometry))  # type: ignore[arg-type]

    def radius(self, contract: Contract) -> Array | float:
        call, radius = self.call, np.zeros(1)
        if not contract & {"saturate_pairs", "float_accumulate"}:
            return 0.0
        weights = np.abs(call.arrays["w"].astype(np.float64)).reshape(len(call.arrays["w"]), -1)
        reach = 255 * weights.sum(axis=1)  # whatever the zero point, and in the padding too
        if "saturate_pairs" in contract:
            radius = radius + reach * (weights.max(axis=1, initial=0) > _LARGEST_SAFE_WEIGHT)
        if "float_accumulate" in contract:
            reach = reach + np.abs(call.arrays.get("bias", 0))
            radius = radius + (weights.shape[1] + 1) * U * reach * (reach > 2**24)
        return spread_over_output("w", radius, call.result_shape)


def requantized(sums: IntegerSums, contract: Contract) -> Admissible:
    call, radius = sums.call, sums.radius(contract)
    low, high = sums.value - radius, sums.value + radius
    scale = (call.arrays | call.options).get("scale")
    if scale is None:
        return Admissible(low, high)
    scale = np.asarray(scale, np.float32).astype(np.float64)
    scale = scale.reshape(()) if scale.size == 1 else spread_over_output("scale", scale, call.result_shape)
    exact = (np.abs(np.frexp(scale)[0]) == 0.5) & (np.abs(sums.value) <= 2**24)
    slack = _SCALING_ROUNDINGS * U * np.abs(sums.value * scale) * ~exact
    low, high = np.minimum(low * scale, high * scale) - slack, np.maximum(low * scale, high * scale) + slack
    low, high = activated(low, high, call.options.get("activation"), contract)
    zero = call.options.get("y_zero_point", 0)
    if call.result_dtype.kind == "f":
        return Admissible((low + zero).astype(np.float32), (high + zero).astype(np.float32))
    limits = np.iinfo(call.result_dtype)
    least = np.minimum.reduce(_roundings(low, zero, contract))
    most = np.maximum.reduce(_roundings(high, zero, contract))
    return Admissible(np.clip(least, limits.min, limits.max), np.clip(most, limits.min, limits.max))


def _roundings(scaled: Array, zero: int, contract: Contract) -> list[Array]:
    """The zero point may be added before rounding, in float32 or exactly, or after it."""
    rules = [np.rint]
    if "truncate" in contract:
        rules += [np.trunc]  # type: ignore[list-item]
    if "ties_away" in contract:
        rules += [lambda value: np.trunc(value + np.copysign(0.5, value))]  # type: ignore[list-item]
    shifted = scaled + zero
    in_float32 = shifted.astype(np.float32).astype(np.float64)
    return [result for rule in rules for result in (rule(scaled) + zero, rule(shifted), rule(in_float32))]
