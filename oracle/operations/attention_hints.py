"""Saying what a wrong attention computed instead. A hint never changes a verdict."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import reference
from ...problems import Array
from ..model.call import Call

_CLOSER = 16  # an account must miss the result by this many times less than the reference does


@np.errstate(all="ignore")
def explain(call: Call, result: Any, wrong: Array) -> str | None:
    got = np.asarray(result[0] if isinstance(result, tuple) else result).astype(np.float64)
    if got.shape != wrong.shape or got.ndim != 4:  # the log-sum-exp is what is wrong
        return None
    names = ("scale", "causal", "align", "window", "softcap")
    given: dict[str, Any] = call.arrays | {name: call.options[name] for name in names if name in call.options}
    right = np.asarray(reference.attention(**given))
    for change, says in _conventions(given):
        if _accounts_for(np.ravel(reference.attention(**given | change)), got.ravel(), right.ravel()):
            return f"the result is as if {says}"
    return _ignored_key(given, got, right, tuple(np.argwhere(wrong)[0][:3]))


def _accounts_for(guess: Array, got: Array, right: Array) -> Array:
    """Along the last axis."""
    accounts: Array = np.abs(guess - got).max(-1) * _CLOSER < np.abs(right - got).max(-1)
    return accounts


def _conventions(given: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    other = "top_left" if given.get("align") == "bottom_right" else "bottom_right"
    yield {"align": other}, f"the queries were aligned {other.replace('_', '-')}"
    for name in ("causal", "window", "softcap", "scale", "mask", "lengths"):
        if given.get(name) is not None:
            yield {name: None}, f"{name} were not given"
    heads, kv_heads = given["q"].shape[1], given["k"].shape[1]
    if 1 < kv_heads < heads:
        in_turn = np.arange(heads) % kv_heads
        yield {name: given[name][:, in_turn] for name in ("k", "v")}, "head h used KV head h % (KV heads)"


def _ignored_key(given: dict[str, Any], got: Array, right: Array, row: tuple[int, ...]) -> str | None:
    """Only where one key alone accounts for the row."""
    batch, head, query = row
    kv_head = head // (given["q"].shape[1] // given["k"].shape[1])
    # The gradient of one output with respect to V is that row's weights.
    dy = np.zeros(got.shape)
    dy[batch, head, query, 0] = 1
    weights = reference.attention_backward(dy, **given)[2][batch, kv_head, :, :1]
    without = (right[row] - weights * given["v"][batch, kv_head].astype(np.float64)) / (1 - weights)
    keys = np.flatnonzero(_accounts_for(without, got[row], right[row]))
    if len(keys) != 1 or got.shape[3] < 4:  # a few values could match by chance
        return None
    return f"query {query} of head {head} is as if it ignored key {keys[0]} of {len(weights)}"
