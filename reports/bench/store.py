"""The operands of every row, kept in one nameless file that all timing processes map."""

import mmap
import random
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...optimized.memory import PAGE, aligned_empty
from ...problems import Array


@dataclass(frozen=True)
class Stored:
    offset: int
    shape: tuple[int, ...]  # outermost in memory first
    dtype: np.dtype[Any]
    order: tuple[int, ...]

    def load(self, descriptor: int, alignment: int) -> Array:
        """A copy with the same layout, at a random offset in its page, which decides cache conflicts."""
        array = aligned_empty(self.shape, self.dtype, random.randrange(0, PAGE, alignment))
        if array.size:
            with mmap.mmap(descriptor, array.nbytes, offset=self.offset, access=mmap.ACCESS_READ) as bits:
                array.reshape(-1).view(np.uint8)[:] = np.frombuffer(bits, np.uint8)
        return array.transpose(np.argsort(self.order))


class Store:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def clear(self) -> None:
        self.file.seek(0)
        self.file.truncate()

    def add(self, value: Any) -> Any:
        """A reference to an array. Any other value stands for itself."""
        if not isinstance(value, np.ndarray):
            return value
        order = tuple(sorted(range(value.ndim), key=lambda axis: -value.strides[axis]))
        dense = value.transpose(order).copy(order="C")
        end = self.file.tell()
        offset = self.file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
        self.file.write(dense.reshape(-1).view(np.uint8).data)
        self.file.flush()
        return Stored(offset, dense.shape, dense.dtype, order)


def loaded(value: Any, descriptor: int, alignment: int) -> Any:
    return value.load(descriptor, alignment) if isinstance(value, Stored) else value
