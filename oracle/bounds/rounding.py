"""Floating-point formats, and rounding the ends of an interval."""

from typing import Any

import numpy as np

from ...problems import DTYPES, Array
from ..model.formats import finfo
from .contracts import Contract

U = 2.0**-24  # the most that one float32 rounding changes a value, relative to it
SMALLEST_SUBNORMAL = 2.0**-149
SMALLEST_NORMAL = 2.0**-126
LARGEST = float(np.finfo(np.float32).max)
# A tensor core aligns a group of 16 products and their accumulator as if a subnormal factor were the least
# normal one. That costs as much as moving the factor by this share of the least normal.
SUBNORMAL_CUT = 17 * 2.0**-23

Interval = tuple[Array, Array]


def smallest_normal(dtype: np.dtype[Any]) -> float:
    return float(finfo(dtype).smallest_normal)


def nearest(values: Array, dtype: np.dtype[Any]) -> Array:
    """Rounded as a kernel's float32 result would be, and held in float32."""
    return values.astype(np.float32, copy=False).astype(dtype, copy=False).astype(np.float32, copy=False)


def round_ends(low: Array, high: Array, dtype: np.dtype[Any], contract: Contract) -> Interval:
    """Rounding is monotonic, so whatever lies between the ends rounds to between the rounded ends."""
    least = nearest(low, dtype)
    most = least if high is low else nearest(high, dtype)
    for name, rule in (("truncate", _toward_zero), ("ties_away", _ties_away)):
        if name in contract and dtype != DTYPES["f32"]:
            below, above = rule(low, dtype), rule(high, dtype)
            least, most = (
                (below, above) if "only" in contract else (np.minimum(least, below), np.maximum(most, above))
            )
    if "flush_subnormals" in contract:
        tiny = smallest_normal(dtype)
        least = np.where((low > 0) & (low < tiny), 0, least)
        most = np.where((high < 0) & (high > -tiny), 0, most)
    return least, most


def maybe_rounded(low: Array, high: Array, dtype: np.dtype[Any], contract: Contract) -> Interval:
    """Where a value may lie if it was, or was not, stored in `dtype`."""
    least, most = round_ends(low, high, dtype, contract)
    return np.minimum(low, least), np.maximum(high, most)


def _toward_zero(values: Array, dtype: np.dtype[Any]) -> Array:
    values = values.astype(np.float32)
    rounded = values.astype(dtype)
    overshot = np.abs(rounded.astype(np.float32)) > np.abs(values)
    truncated: Array = (rounded.view(np.uint16) - overshot).view(dtype).astype(np.float32)
    return truncated


def _ties_away(values: Array, dtype: np.dtype[Any]) -> Array:
    values = values.astype(np.float32)
    return nearest(np.nextafter(values, values * 2), dtype)
