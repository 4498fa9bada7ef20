"""Queries that see no key, and the other points on which attention's libraries differ on purpose."""

from collections.abc import Mapping
from dataclasses import replace
from math import e, log2
from typing import Any

import numpy as np

from ... import reference
from ...problems import Array
from ..bounds.bound import Admissible
from ..bounds.rounding import U
from ..model.call import Call

_ARGUMENTS = ("q", "k", "v", "mask", "lengths", "scale", "causal", "align", "window", "softcap")


def arguments_of(call: Call) -> dict[str, Any]:
    return _arguments(call.arrays | call.options)


def _arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in _ARGUMENTS if name in given}


def sees_no_key(given: Mapping[str, Any]) -> Array:
    """For each query."""
    given = _arguments(given)
    blank: dict[str, Any] = {name: np.zeros((*given[name].shape[:3], 1)) for name in ("q", "k", "v")}
    return np.asarray(reference.attention(**given | blank, return_lse=True)[1] == -np.inf)


def free_blind_queries(call: Call, outputs: list[Admissible]) -> list[Admissible]:
    is_blind = sees_no_key(call.arrays | call.options)
    return [
        _freed(each, where) for each, where in zip(outputs, (is_blind[..., None], is_blind), strict=False)
    ]


def free_blind_gradients(call: Call, outputs: list[Admissible]) -> list[Admissible]:
    """Such a query adds to the gradients of all its head's keys; where its dy is 0, it can add only NaN."""
    is_blind, (dq, *shared) = sees_no_key(call.arrays | call.options), outputs

    def in_head(marks: Array) -> Any:
        return marks.reshape(*call.arrays["k"].shape[:2], 1, -1).any(-1, keepdims=True)

    is_spoilt = in_head(is_blind & (call.arrays["dy"] != 0).any(-1))
    shared = [replace(each, nan_too=each.nan_too | in_head(is_blind)) for each in shared]
    return [_freed(dq, is_blind[..., None]), *(_freed(each, is_spoilt) for each in shared)]


def _freed(allowed: Admissible, where: Any) -> Admissible:
    low, high = np.where(where, -np.inf, allowed.low), np.where(where, np.inf, allowed.high)
    return replace(allowed, low=low, high=high, nan_too=allowed.nan_too | where)


def log_sum_in_base_2(_: Call, outputs: list[Admissible]) -> list[Admissible]:
    def converted(end: Array, direction: int) -> Array:
        return np.asarray(end.astype(np.float64) * log2(e) * (1 + 4 * U * direction * np.sign(end)))

    y, *lse = outputs
    return [y, *(replace(each, low=converted(each.low, -1), high=converted(each.high, 1)) for each in lse)]
