"""The limits of the float types, bf16 included."""

from typing import Any

import numpy as np


def finfo(dtype: Any) -> Any:
    if np.issubdtype(dtype, np.floating):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
