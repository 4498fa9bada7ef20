"""Memory that tells on a kernel: guard pages, poisoned margins, and a poisoned heap."""

import ctypes
import gc
import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from ...problems import Array, Shape
from ..model.layouts import POISON, reserved, view_in

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_GUARD = 256 * mmap.PAGESIZE  # wide enough that an overrun by a whole row or plane still lands in it
_MARGIN = 4096  # of poison on a side that touches no guard page
_M_PERTURB = -6
_MALLOPT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int)
_NUMPY_CACHED_BYTES, _NUMPY_CACHE_DEPTH = 1024, 8


class Slot:
    """Room for one operand between two guard pages, reused from call to call."""

    def __init__(self) -> None:
        self._room: Array = np.empty(0, np.uint8)

    def place(self, layout: str, shape: Shape, dtype: np.dtype[Any], placement: str, align: int) -> Array:
        """An array full of poison, in poisoned surroundings."""

        def allocate(size: int) -> Array:
            if layout == "far":
                self.window, self.offset, self._size = self._room[:0], 0, 0
                return reserved(size)
            if self._room.size < size + 3 * _MARGIN:
                self._room = _guarded(size + size // 4 + 16 * _MARGIN)
            start = {"end": self._room.size - size, "start": 0, "odd": _MARGIN + dtype.itemsize}.get(
                placement, _MARGIN
            )
            start -= start % align
            self.window = self._room[max(0, start - _MARGIN) : start + size + _MARGIN]
            self.window.fill(POISON)
            self.offset, self._size = min(start, _MARGIN), size
            return self._room[start : start + size]

        self.array = view_in(layout, shape, dtype, allocate)
        self._bits = self.array.view(f"u{dtype.itemsize}")
        self._is_far = layout == "far"
        if self._is_far:
            self.poison()
        return self.array

    def poison(self) -> None:
        self._bits[...] = np.iinfo(self._bits.dtype).max

    def set_surroundings_apart(self) -> None:
        """Gives them another NaN, or a kernel that copied an input's poison there would change nothing."""
        self.window[self.window.ctypes.data % 2 :: 2] = POISON - 1
        self.poison()

    def remember(self) -> None:
        self._before = bytearray(self._contents())

    def damage(self) -> str | None:
        """What has been written since `remember`, if anything."""
        if self._before == self._contents():
            return None
        if self._is_far:
            return "to"
        changed = np.flatnonzero(np.frombuffer(self._before, np.uint8) != self.window) - self.offset
        if changed[-1] >= self._size:
            return f"up to {changed[-1] - self._size + 1} bytes past the end of"
        return f"up to {-changed[0]} bytes before the start of" if changed[0] < 0 else "to"

    def _contents(self) -> Any:
        return self._bits.tobytes() if self._is_far else self.window.data


def _guarded(size: int) -> Array:
    size += -size % mmap.PAGESIZE
    memory = reserved(size + 2 * _GUARD)
    for start in (0, _GUARD + size):
        if _LIBC.mprotect(memory.ctypes.data + start, _GUARD, 0):
            raise OSError(ctypes.get_errno(), "cannot protect a guard page")
    return memory[_GUARD : _GUARD + size]


def poison_heap() -> None:
    """From now on glibc's malloc fills what it returns with 255 ^ 256, whose low byte is the poison."""
    with suppress(AttributeError):
        _LIBC.dlvsym.restype = ctypes.c_void_p
        # The checking allocator's own mallopt answers only to a versioned name: x86-64's, or aarch64's.
        addresses = [_LIBC.dlvsym(None, b"mallopt", version) for version in (b"GLIBC_2.2.5", b"GLIBC_2.17")]
        for mallopt in (_LIBC.mallopt, *map(_MALLOPT, filter(None, addresses))):
            mallopt(_M_PERTURB, 256)


def fill_numpy_cache(size: int) -> None:
    """NumPy keeps small blocks from malloc. Once its cache is full of poisoned ones, the next array
    of this size starts as poison, and the next that is released goes to `free`, which checks its end."""
    if 0 < size < _NUMPY_CACHED_BYTES:
        for block in [np.empty(size, np.uint8) for _ in range(_NUMPY_CACHE_DEPTH)]:
            block.fill(POISON)


def stir_heap() -> None:
    """Makes the allocator walk its lists, so that damage to them shows now rather than later."""
    gc.collect()
    blocks = [np.empty(size, np.uint8) for size in range(8, 8192, 56)]
    del blocks[::2], blocks
    with suppress(AttributeError):
        _LIBC.malloc_trim(0)
