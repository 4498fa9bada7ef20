"""Element types and their short names."""

from collections.abc import Collection
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import DTypeError

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "u8": np.dtype(np.uint8),
    "s8": np.dtype(np.int8),
    "s32": np.dtype(np.int32),
}
FLOATS = ("f32", "bf16", "f16")

_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def dtype_name(dtype: np.dtype[Any]) -> str:
    """The short name, or NumPy's for a type that has none."""
    return _NAMES.get(dtype) or str(dtype)


def resolve_dtype(argument: str, given: Any, allowed: Collection[str]) -> np.dtype[Any]:
    """The dtype that `given` (a short name or anything NumPy takes) stands for, if it is allowed."""
    try:
        name = given if isinstance(given, str) and given in DTYPES else dtype_name(np.dtype(given))
    except TypeError:
        name = repr(given)
    if name not in allowed:
        choices = " or ".join(DTYPES[choice].name for choice in allowed)
        found = DTYPES[name].name if name in DTYPES else name
        raise DTypeError(f"{argument} has dtype {found}; use {choices}")
    return DTYPES[name]
