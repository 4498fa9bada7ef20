"""Fixed work in NumPy alone, which slows with the machine and never with the code under test."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ...optimized.memory import aligned_empty
from .devices.device import OPENCL
from .rows import BenchRow

VERSION = f"NumPy {np.__version__}"
_COMPUTE_BOUND = 8  # FLOP per byte
_COPY_LEAST, _COPY_MOST, _COPY_TRAFFIC = 2**20, 2**28, 2**26


def choose(row: BenchRow) -> tuple[str, int]:
    """The kind of work that the row's speed depends on, and the bytes that a copy should span."""
    is_compute_bound = row.flops >= _COMPUTE_BOUND * row.bytes_moved
    if row.device:  # it sizes the work itself
        return "matmul" if is_compute_bound and row.address != OPENCL else "copy", 0
    if row.is_tiny:
        return "calls", 0
    if is_compute_bound:
        return "matmul", 0
    return "copy", min(max(row.bytes_moved, _COPY_LEAST * row.threads), _COPY_MOST)


def copy_traffic(span: int) -> int:
    """Small copies repeat, so that waking the threads does not show."""
    return span * max(1, _COPY_TRAFFIC // span)


def prepare(kind: str, span: int, threads: int) -> Callable[[], Any]:
    if kind == "copy":
        return _copy(span, threads)
    _blas().limit(limits=threads)
    if kind == "calls":
        small = np.ones((8, 8), np.float32)
        return lambda: np.maximum(small @ small + small, 0).sum()
    return _product(threads)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _product(threads: int) -> Callable[[], Any]:
    a, b, out = (
        aligned_empty(shape, np.float32) for shape in ((240 * threads, 384), (384, 384), (240 * threads, 384))
    )
    a[:], b[:] = 0.5, 0.25
    return partial(np.matmul, a, b, out=out)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def _copy(span: int, threads: int) -> Callable[[], Any]:
    pairs = aligned_empty((threads, 2, span // (2 * threads) // 64 * 64), np.uint8)
    pairs.fill(1)

    def copy(thread: int) -> None:
        source, target = pairs[thread]
        for _ in range(copy_traffic(span) // span):
            np.copyto(target, source)

    def run() -> None:
        others = _pool(threads).map(copy, range(1, threads))
        copy(0)
        list(others)

    return run
