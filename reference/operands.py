"""Operands on their way in, and the post-ops that finish a result."""

import numpy as np
from numpy.typing import ArrayLike

from ..problems import Array, DTypeError, check_shape, spread_over_output

# NaN and infinity are values like any other here, so arithmetic on them is no cause for a warning.
quietly = np.errstate(all="ignore")


def real(argument: str, operand: ArrayLike) -> Array:
    array = np.asarray(operand)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise DTypeError(f"{argument} has dtype {array.dtype}; use a real type, such as float32")
    return array


def widen(array: Array) -> Array:
    return np.ascontiguousarray(array, dtype=np.float64)


def pre_activation(
    y: Array, bias: Array | None, multiply: Array | None, add: Array | None, channel_axis: int = 1
) -> Array:
    """(y + bias) * multiply + add, in place."""
    if bias is not None:
        check_shape("bias", np.shape(bias), (y.shape[channel_axis],))
        y += _operand("bias", bias, y, channel_axis)
    if multiply is not None:
        y *= _operand("multiply", multiply, y, channel_axis)
    if add is not None:
        y += _operand("add", add, y, channel_axis)
    return y


def _operand(argument: str, operand: Array, y: Array, channel_axis: int) -> Array:
    values = real(argument, operand).astype(np.float64, copy=False)
    return spread_over_output(argument, values, y.shape, channel_axis)
