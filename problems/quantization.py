"""The rules of conv_int8's options."""

from typing import Any

import numpy as np

from .axis import check_range, whole_number
from .dtypes import resolve_dtype
from .errors import ProblemError


def zero_point(argument: str, value: int, dtype: np.dtype[Any]) -> int:
    value = whole_number(argument, value)
    if dtype.kind != "f":
        check_range(argument, value, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return value


def most_int8_terms(x_dtype: np.dtype[Any], x_zero_point: int) -> int:
    """A longer sum could overflow s32."""
    limits = np.iinfo(x_dtype)
    return (2**31 - 1) // (128 * max(limits.max - x_zero_point, x_zero_point - limits.min))


def quantized_dtype(
    x_dtype: np.dtype[Any], scaled: bool, out_dtype: Any, activation: str | None, y_zero_point: int
) -> np.dtype[Any]:
    """The result's type: s32 without a scale; with one, `out_dtype` or else that of x."""
    if not scaled:
        if activation is not None or y_zero_point != 0:
            raise ProblemError("activation and y_zero_point belong to requantisation; give a scale too")
        return resolve_dtype(
            "without a scale, out_dtype", "s32" if out_dtype is None else out_dtype, ("s32",)
        )
    dtype = resolve_dtype("out_dtype", x_dtype if out_dtype is None else out_dtype, ("u8", "s8", "f32"))
    zero_point("y_zero_point", y_zero_point, dtype)
    return dtype
