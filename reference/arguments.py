"""Arguments of the definitions that also run on values that carry their uncertainty.

Such a value is not an ndarray, so nothing here converts an operand with np.asarray.
"""

from typing import Any

import numpy as np

from ..problems import Array, DTypeError, ProblemError, Shape, check_shape
from .operands import real


def widened(argument: str, operand: Array, shape: Shape | None = None) -> Array:
    """A real operand, of `shape` if one is given, in float64."""
    check_real(argument, operand)
    if shape is not None:
        check_shape(argument, operand.shape, shape)
    return operand.astype(np.float64)


def check_real(argument: str, operand: Array) -> None:
    if not hasattr(operand, "astype"):
        raise DTypeError(f"{argument} is a {type(operand).__name__}; give a NumPy array")
    real(argument, np.empty(0, operand.dtype))


def check_axes(argument: str, operand: Array, *axes: str) -> None:
    """A first axis named "..." stands for any number of them."""
    check_real(argument, operand)
    rank = len(operand.shape)
    if rank < len(axes) - 1 if axes[0] == "..." else rank != len(axes):
        raise ProblemError(f"{argument} has shape {operand.shape}; reshape it to ({', '.join(axes)})")


def check_broadcasts(argument: str, operand: Array, shape: Shape) -> None:
    check_real(argument, operand)
    pairs = zip(reversed(operand.shape), reversed(shape), strict=False)
    if len(operand.shape) > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ProblemError(f"{argument} has shape {operand.shape}; give one that broadcasts to {shape}")


def check_indices(argument: str, indices: Array, shape: Shape, largest: int) -> None:
    check_real(argument, indices)
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"{argument} has dtype {indices.dtype}; use an integer type, such as int32")
    check_shape(argument, indices.shape, shape)
    if np.any(indices < 0) or np.any(indices > largest):
        raise ProblemError(f"{argument} has a value out of range; keep each from 0 to {largest}")


def pair(argument: str, value: Any, form: str) -> tuple[Any, Any]:
    """Two limits, of which either, or the whole pair, may be None."""
    try:
        first, second = (None, None) if value is None else value
    except (TypeError, ValueError):
        raise ProblemError(f"{argument} is {value!r}; give {form}, with None for an open side") from None
    return first, second
