"""Number formats: their limits, and their names in declarations and reports."""

from typing import Any

import numpy as np

from ...problems import DTYPES, dtype_name, resolve_dtype

_ROWS = {"u8": "int8", "s8": "int8"}
OPERAND_FORMATS = tuple(name for name in DTYPES if name != "s32")


def finfo(dtype: Any) -> Any:
    if np.issubdtype(dtype, np.floating):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def precision(dtype: np.dtype[Any]) -> int:
    return int(finfo(dtype).nmant) + 1


def row_of(dtype: str) -> str:
    """The name under which reports count a format."""
    return _ROWS.get(dtype, dtype)


def dtype_names(given: Any) -> tuple[str, ...]:
    # Resolving bf16 would load ml_dtypes, which a refusal should not wait for.
    named = [name for name in OPERAND_FORMATS if isinstance(given, str) and given in (name, row_of(name))]
    return tuple(named) or (dtype_name(resolve_dtype("dtypes", given, OPERAND_FORMATS)),)
