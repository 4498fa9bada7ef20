"""Blocked layouts, which strides alone cannot describe, as explicit packed objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..problems import Array, ProblemError
from ..problems.axis import check_range, per_axis
from .planning.shares import ceil_div
from .planning.views import dense_strides

LAYOUTS = ("nChw16c", "NCNC", "KCCK", "KCRSck")


@dataclass(frozen=True)
class Blocking:
    """How the first two axes of `shape` are cut into blocks, and where the blocks lie.

    nChw16c   images          [N][C/16][*spatial][16]
    NCNC      linear data     [N/bn][C/bc][bn][bc]
    KCCK      linear weights  [K/bk][C/bc][bc][bk], and for 16-bit types [K/bk][C/bc][bc/2][bk][2]
    KCRSck    conv weights    [K/bk][C/bc][*kernel][bc][bk]
    """

    layout: str
    shape: tuple[int, ...]
    blocks: tuple[int, ...]
    paired: bool = False

    @classmethod
    def of(cls, layout: str, shape: tuple[int, ...], dtype: np.dtype[Any], blocks: Any = None) -> "Blocking":
        if layout not in LAYOUTS:
            raise ProblemError(f"layout is {layout!r}; use one of {', '.join(LAYOUTS)}")
        ranks = (2,) if layout in ("NCNC", "KCCK") else (3, 4, 5)
        if len(shape) not in ranks:
            raise ProblemError(
                f"{layout} does not hold an array of shape {shape}; give one with {ranks[0]} axes"
            )
        if layout == "nChw16c" and blocks not in (None, (1, 16)):
            raise ProblemError("nChw16c has fixed blocks; leave out blocks")
        sizes = (1, 16) if layout == "nChw16c" else per_axis("blocks", 32 if blocks is None else blocks, 2)
        for size in sizes:
            check_range("blocks", size, 1, 4096)
        paired = layout == "KCCK" and dtype.itemsize == 2
        if paired and sizes[1] % 2:
            raise ProblemError(f"blocks is {sizes}, but 16-bit KCCK pairs its channels; make the second even")
        return cls(layout, shape, sizes, paired)

    @property
    def split_shape(self) -> tuple[int, ...]:
        """The padded array, with each of its first two axes as (blocks, position in a block)."""
        first, second = self.blocks[0], 2 if self.paired else self.blocks[1]
        padded = ceil_div(self.shape[1], self.blocks[1]) * self.blocks[1]
        return (ceil_div(self.shape[0], first), first, padded // second, second, *self.shape[2:])

    @property
    def order(self) -> tuple[int, ...]:
        """The axes of `split_shape`, outermost first."""
        inner = (1, 3) if self.paired or self.layout in ("nChw16c", "NCNC") else (3, 1)
        return (0, 2, *range(4, len(self.split_shape)), *inner)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        shape = [self.split_shape[axis] for axis in self.order]
        if self.layout == "nChw16c":
            del shape[-2]
        if self.paired:
            shape[1:2] = ceil_div(self.shape[1], self.blocks[1]), self.blocks[1] // 2
        return tuple(shape)

    def split_strides(self, item_size: int) -> tuple[int, ...]:
        return dense_strides(self.split_shape, self.order, item_size)


@dataclass(frozen=True, eq=False)
class Blocked:
    """An array in a blocked layout. Blocks that the shape does not fill are padded with zeros."""

    data: Array
    blocking: Blocking

    def __post_init__(self) -> None:
        if self.data.shape != self.blocking.stored_shape or not self.data.flags.c_contiguous:
            raise ProblemError(
                f"data has shape {self.data.shape}; give a C-contiguous {self.blocking.stored_shape} array"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.blocking.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def unpack(self) -> Array:
        rows, first, columns, second, *rest = self.blocking.split_shape
        padded = self._split().reshape(rows * first, columns * second, *rest)
        return padded[: self.shape[0], : self.shape[1]].copy()

    def clear_padding(self) -> None:
        split = self._split()
        for axis, view in enumerate((split, np.moveaxis(split, (2, 3), (0, 1)))):
            full, used = divmod(self.shape[axis], view.shape[1])
            view[full : full + 1, used:] = 0
            view[full + 1 :] = 0

    def _split(self) -> Array:
        blocking = self.blocking
        shape, order = blocking.split_shape, blocking.order
        return self.data.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def pack(array: Array, layout: str, blocks: int | tuple[int, int] | None = None) -> Blocked:
    """A copy in one of LAYOUTS. `blocks` are those of the first two axes, 32 each by default."""
    array = np.asarray(array)
    blocking = Blocking.of(layout, array.shape, array.dtype, blocks)
    rows, first, columns, second, *rest = blocking.split_shape
    padded = np.zeros((rows * first, columns * second, *rest), array.dtype)
    padded[: array.shape[0], : array.shape[1]] = array
    data = np.ascontiguousarray(padded.reshape(blocking.split_shape).transpose(blocking.order))
    return Blocked(data.reshape(blocking.stored_shape), blocking)


Tensor = Array | Blocked


def stored(tensor: Tensor) -> Array:
    return tensor.data if isinstance(tensor, Blocked) else tensor


def unpacked(tensor: Tensor) -> Array:
    return tensor.unpack() if isinstance(tensor, Blocked) else tensor
