"""Random values that are the same on every machine.

NumPy keeps only a bit generator's raw stream stable between releases, so everything here is made from
that stream by integer arithmetic and correctly rounded conversions.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from ...problems import Array, Shape

T = TypeVar("T")


class Stream:
    def __init__(self, seed: int) -> None:
        self._generator = np.random.PCG64(seed)

    def below(self, count: int) -> int:
        return int(self._generator.random_raw()) % count

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.below(len(choices))]

    def signed(self, shape: Shape, bits: int) -> Array:
        """Even over -2**bits .. 2**bits - 1."""
        width = 1 if bits < 7 else 2 if bits < 15 else 4
        words = self._generator.random_raw(-(-prod(shape) * width // 8)).astype("<u8", copy=False)
        values: Array = words.view(f"<i{width}")[: prod(shape)].reshape(shape)
        values >>= 8 * width - 1 - bits
        return values

    def nonzero(self, shape: Shape, bits: int) -> Array:
        """Even over ±1 .. ±2**bits."""
        values = self.signed(shape, bits)
        values += values >= 0
        return values

    def reals(self, shape: Shape, exponent: int, dtype: np.dtype[Any]) -> Array:
        """Even over ±2**exponent, with full mantissas."""
        return scaled(self.signed(shape, 31), exponent - 31, dtype)


def scaled(integers: Array, exponent: int, dtype: np.dtype[Any]) -> Array:
    values = integers.astype(np.float32)
    values *= np.float32(2.0**exponent)
    return values.astype(dtype, copy=False)
