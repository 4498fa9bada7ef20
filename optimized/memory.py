"""Arrays that start at a chosen place in a page, and so on a cache line."""

from math import prod
from typing import Any

import numpy as np

from ..problems import Array

PAGE = 4096


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.uint8, offset: int = 0) -> Array:
    """An array that starts `offset` bytes into a page."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + PAGE, np.uint8)
    return np.ndarray(shape, dtype, memory, (offset - memory.ctypes.data) % PAGE)
