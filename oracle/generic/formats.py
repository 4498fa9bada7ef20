"""The number format of each tensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...problems import DTYPES
from ..errors import GateError
from .description import Input, Output

_SHORT = {"s64": "int64", "s16": "int16", "u16": "uint16", "u32": "uint32"}


def dtype_of(holds: Input | Output, dtype: str, options: Mapping[str, Any]) -> np.dtype[Any]:
    """`dtype` is the case's."""
    stated = holds.dtype(options) if _is_rule(holds.dtype) else holds.dtype
    counts = isinstance(holds, Input) and (holds.index or holds.length)
    return _resolved(("s32" if counts else dtype) if stated is None else stated)


def is_float(stated: Any) -> bool:
    return stated is None or _is_rule(stated) or _resolved(stated).kind not in "iub"


def _is_rule(stated: Any) -> bool:
    return callable(stated) and not isinstance(stated, type)


def _resolved(stated: Any) -> np.dtype[Any]:
    if isinstance(stated, str) and stated in DTYPES:
        return DTYPES[stated]
    import ml_dtypes

    name = str(stated).removeprefix("torch.")
    try:
        dtype: np.dtype[Any] = np.dtype(
            stated if isinstance(stated, type) else getattr(ml_dtypes, name, _SHORT.get(name, name))
        )
    except TypeError:
        raise GateError(
            f'{stated!r} is no dtype; give a name such as "f32", "s64" or "float8_e4m3fn"'
        ) from None
    return dtype
