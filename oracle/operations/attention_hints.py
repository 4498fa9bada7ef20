"""Saying what a wrong attention computed instead."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import reference
from ...problems import Array, dtype_name
from ..model.call import Call
from .attention_keys import arguments_of
from .hints import accounts_for, first_output, first_row

_MOST_SCORES = 2**21  # that a guess may hold at once
_LEAST_VALUES = 4  # fewer could match a guess by chance


@np.errstate(all="ignore")
def explain(call: Call, result: Any, wrong: Array) -> str | None:
    if (got := first_output(result, wrong)) is None or got.size < _LEAST_VALUES:
        return None
    given = arguments_of(call)
    right = np.asarray(reference.attention(**given))
    for change, says in _guesses(given):
        if accounts_for(np.ravel(reference.attention(**given | change)), got.ravel(), right.ravel()):
            return says
    return _ignored_key(given, got, right, first_row(wrong))


def _guesses(given: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    q, k = given["q"], given["k"]
    heads, kv_heads = q.shape[1], k.shape[1]
    if 1 < kv_heads < heads:
        in_turn = np.arange(heads) % kv_heads
        says = f"query head h uses KV head h % {kv_heads}, not h // {heads // kv_heads}"
        yield {name: given[name][:, in_turn] for name in ("k", "v")}, says
    if q.itemsize == 2 and q[..., 0].size * k.shape[2] <= _MOST_SCORES:
        for scores in _narrow_scores(given):
            yield _with_scores(given, scores), f"scores are rounded to {dtype_name(q.dtype)}"


def _narrow_scores(given: dict[str, Any]) -> Iterator[Array]:
    """Rounded before the scale, after it, or both."""
    q, k = given["q"], given["k"]
    scale = q.shape[3] ** -0.5 if given.get("scale") is None else given["scale"]
    dots = q.astype(np.float64) @ k.astype(np.float64).repeat(q.shape[1] // k.shape[1], 1).mT

    def narrow(x: Array) -> Array:
        return x.astype(q.dtype).astype(np.float64)

    yield from (narrow(dots * scale), narrow(dots) * scale, narrow(narrow(dots) * scale))


def _with_scores(given: dict[str, Any], scores: Array) -> dict[str, Any]:
    """With queries of 0, an added mask is the whole score."""
    if cap := given.get("softcap"):
        scores = cap * np.tanh(scores / cap)
    mask = given.get("mask", np.array(True))
    mask = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float64)
    return {"q": np.zeros_like(given["q"]), "mask": mask}


def _ignored_key(given: dict[str, Any], got: Array, right: Array, row: tuple[int, ...]) -> str | None:
    """Only where one key alone accounts for the row."""
    batch, head, query = row
    kv_head = head // (given["q"].shape[1] // given["k"].shape[1])
    # The gradient of one output with respect to V is that row's weights.
    dy = np.zeros(got.shape)
    dy[batch, head, query, 0] = 1
    weights = reference.attention_backward(dy, **given)[2][batch, kv_head, :, :1]
    without = (right[row] - weights * given["v"][batch, kv_head].astype(np.float64)) / (1 - weights)
    keys = np.flatnonzero(accounts_for(without, got[row], right[row]))
    if len(keys) != 1 or got.shape[3] < _LEAST_VALUES:
        return None
    return f"row {query} of head {head} ignores key {keys[0]} of {len(weights)}"
