"""The steps that all operations share. A right kernel or a fault overrides a few."""

from collections.abc import Iterable
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from kernelgate.problems import Array

from ...kernels.steps import F32

WHOLE = 1 << 40  # a block that holds any axis


def blocks(stop: int, size: int, start: int = 0) -> list[slice]:
    """At least one, so that an empty axis needs no path of its own."""
    return [slice(first, min(first + size, stop)) for first in range(start, max(stop, start + 1), size)]


def matrix(x: Array) -> Array:
    return x.reshape(prod(x.shape[:-1]), x.shape[-1])


class Steps:
    """Everything is computed in float32, and rounded when it is stored."""

    dtype: np.dtype[Any] = F32  # of the call in progress

    # Memory

    def read(self, array: Array, role: str) -> Array:
        return array

    def load(self, array: Array, role: str) -> Array:
        return self.read(array, role).astype(F32, order="C")

    def begin(self, first: Array, role: str) -> Array:
        self.dtype = first.dtype
        return self.load(first, role)

    def store(self, y: Array) -> Array:
        return y.astype(self.dtype)

    def narrow(self, x: Array) -> Array:
        return x.astype(self.dtype).astype(F32)

    def keep(self, x: Array) -> Array:
        """An intermediate that the definition lets a kernel hold in the input's type."""
        return x

    # Sums

    def total(self, x: Array) -> Array:
        """Over the last axis, which stays."""
        return np.asarray(x.sum(-1, keepdims=True))

    def dot(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)

    def accumulate(self, so_far: Array, part: Array, role: str) -> Array:
        return np.asarray(so_far + part)

    def add_up(self, parts: Iterable[Array], role: str) -> Array:
        return reduce(lambda so_far, part: self.accumulate(so_far, part, role), parts)

    # Functions

    def exp(self, x: Array) -> Array:
        return np.asarray(np.exp(x))

    def log(self, x: Array) -> Array:
        return np.asarray(np.log(x))

    def tanh(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))

    def divide(self, x: Array, by: Array) -> Array:
        return np.asarray(x / by)

    # Running maxima

    def maximum(self, x: Array) -> Array:
        return np.asarray(x.max(-1, keepdims=True, initial=-np.inf))

    def origin(self, top: Array) -> Array:
        """What to subtract before exp. While all is masked, the maximum itself would give -inf + inf."""
        return np.where(top == -np.inf, 0, top)
