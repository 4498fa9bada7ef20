"""What the hints of all families share."""

from typing import Any

import numpy as np

from ...problems import Array

_CLOSER = 8  # an account must miss the result by this many times less than the reference does


def first_output(result: Any, wrong: Array) -> Array | None:
    """In float64; None if it is another output that is wrong."""
    got = np.asarray(result[0] if isinstance(result, tuple | list) else result).astype(np.float64)
    return got if got.shape == wrong.shape else None


def accounts_for(guess: Array, got: Array, right: Array) -> Array:
    """Along the last axis."""
    accounts: Array = np.abs(guess - got).max(-1) * _CLOSER < np.abs(right - got).max(-1)
    return accounts


def first_row(wrong: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)[:-1]))
