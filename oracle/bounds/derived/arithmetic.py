"""The arithmetic that a kernel is taken to use, under the contract for which a reference is being run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ....problems import DTYPES, Array
from ...model.formats import finfo
from ..contracts import FP8_INTERVALS, STRICT, Contract
from ..rounding import SMALLEST_NORMAL, SMALLEST_SUBNORMAL

F32 = np.dtype(np.float32)


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy does not count ml_dtypes' formats as floating."""
    return "float" in dtype.name


@dataclass(frozen=True)
class Format:
    unit: float  # the most that rounding changes a normal value, relative to it
    least: float  # the most that it changes a smaller one
    largest: float

    def error(self, size: Array) -> Array:
        error: Array = np.maximum(self.unit * size, np.minimum(size, self.least))
        return error


@dataclass(frozen=True)
class Arithmetic:
    contract: Contract = STRICT
    storage: np.dtype[Any] = F32  # "the input's type"
    confidence: float = 5.0  # independent errors sum to at most so many times the norm of their limits

    @property
    def underflow(self) -> float:
        """The error of a float32 result that is too small to be normal."""
        return SMALLEST_NORMAL if "flush_subnormals" in self.contract else SMALLEST_SUBNORMAL

    @property
    def rounds_each_step(self) -> bool:
        return "round_twice" in self.contract and self.storage != F32

    @property
    def accumulator(self) -> Format | None:
        """If it is narrower than float32."""
        names = [name for name in ("bf16", "f16") if f"{name}_accumulate" in self.contract]
        return self.format(DTYPES[names[0]]) if names else None

    @property
    def fp8_interval(self) -> float:
        """The most terms that a product sums in 14 bits; 0 if it sums none so."""
        return max((FP8_INTERVALS.get(name, 0.0) for name in self.contract), default=0.0)

    def format(self, dtype: np.dtype[Any]) -> Format:
        return _format(dtype, "truncate" in self.contract, "flush_subnormals" in self.contract)


@cache
def _format(dtype: np.dtype[Any], truncates: bool, flushes: bool) -> Format:
    limits, ulps = finfo(dtype), 1.0 if truncates else 0.5
    least = float(limits.smallest_normal) if flushes else ulps * float(limits.smallest_subnormal)
    return Format(ulps * float(limits.eps), least, float(limits.max))


_CURRENT: ContextVar[Arithmetic] = ContextVar("arithmetic")
_PLAIN = Arithmetic()


def current() -> Arithmetic:
    return _CURRENT.get(_PLAIN)


@contextmanager
def using(arithmetic: Arithmetic) -> Iterator[None]:
    token = _CURRENT.set(arithmetic)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _CURRENT.reset(token)
