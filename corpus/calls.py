"""A call described without its data, and the arrays that make it concrete."""

import ctypes
import mmap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from kernelgate.problems import DTYPES, Array, Conv, Linear, Pool, Problem

# (role, shape, dtype) -> values
Fill = Callable[[str, tuple[int, ...], np.dtype[Any]], Array]

POSITIONAL = {
    "conv": ("x", "w"),
    "conv_backward_data": ("dy", "w"),
    "conv_backward_weights": ("x", "dy"),
    "conv_backward_bias": ("dy",),
    "conv_int8": ("x", "w"),
    "max_pool": ("x",),
    "max_pool_backward": ("dy", "x"),
    "avg_pool": ("x",),
    "avg_pool_backward": ("dy",),
    "linear": ("x", "w"),
}


@dataclass(frozen=True)
class Call:
    """In `options`, `bias` is True or a dtype, `add` and `multiply` are "per_channel" or "full"."""

    op: str
    problem: Problem
    dtype: str
    options: Mapping[str, Any] = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)  # by role; see `Buffer`

    def operands(self, fill: Fill) -> dict[str, Array]:
        """Every input array by its role, dense."""
        p, integer = self.problem, self.op == "conv_int8"
        kinds = {
            role: (getattr(p, f"{role[-1]}_shape"), "s8" if integer and role == "w" else self.dtype)
            for role in POSITIONAL[self.op]
        }
        channels = p.y_shape[-1:] if isinstance(p, Linear) else p.y_shape[1:2]
        if bias := self.options.get("bias"):
            kinds["bias"] = (channels, "s32" if integer else self.dtype if bias is True else bias)
        for role in ("multiply", "add"):
            if role in self.options:
                kinds[role] = (p.y_shape if self.options[role] == "full" else channels, self.dtype)
        operands = {}
        for role, (shape, dtype) in kinds.items():
            values = operands[role] = fill(role, shape, DTYPES[dtype]).astype(DTYPES[dtype])
            if self.layouts.get(role) == "broadcast":
                values[1:] = values[:1]
        return operands

    def keywords(self) -> dict[str, Any]:
        """The keywords that are not input arrays."""
        p = self.problem
        keywords = {
            key: value for key, value in self.options.items() if key not in ("bias", "multiply", "add")
        }
        if "scale" in keywords:
            keywords["scale"] = np.asarray(keywords["scale"], np.float32)
        if isinstance(p, Linear) or self.op == "conv_backward_bias":
            return keywords
        keywords.update(stride=p.stride, padding=p.padding)
        if isinstance(p, Conv):
            keywords["groups"] = p.groups
        else:
            keywords["ceil_mode"] = p.ceil_mode
        if not self.op.startswith("avg"):
            keywords["dilation"] = p.dilation
        if isinstance(p, Pool) or self.op == "conv_backward_weights":
            keywords["kernel_size"] = p.kernel_size
        if self.op in ("conv_backward_data", "avg_pool_backward"):
            keywords["input_shape"] = p.x_shape
        return keywords

    def arguments(self, operands: Mapping[str, Array]) -> tuple[list[Array], dict[str, Any]]:
        named = {role: array for role, array in operands.items() if role not in POSITIONAL[self.op]}
        return [operands[role] for role in POSITIONAL[self.op]], self.keywords() | named

    @property
    def result_shape(self) -> tuple[int, ...]:
        p = self.problem
        if isinstance(p, Conv) and self.op in ("conv_backward_weights", "conv_backward_bias"):
            return p.w_shape if self.op == "conv_backward_weights" else p.w_shape[:1]
        return p.x_shape if "backward" in self.op else p.y_shape

    @property
    def result_dtype(self) -> np.dtype[Any]:
        unscaled = self.op == "conv_int8" and "scale" not in self.options
        return DTYPES["s32" if unscaled else self.options.get("out_dtype", self.dtype)]


_SLACK = mmap.PAGESIZE
_SENTINEL = 0x5A
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_PROT_NONE = 0


class Buffer:
    """A copy of an array in memory of its own, with a page of sentinel bytes on either side.

    Layouts: "dense"; "channels_last"; "sliced" (a gap after each row); "stepped" (a gap after each element);
    "reversed" (last axis); "broadcast" (first axis); "misaligned" (by one element); "far" (2^32 elements
    between the slices of the first axis); "page_end" and "page_start" (dense, against an unreadable page).
    """

    def __init__(self, values: Array, layout: str = "dense") -> None:
        strides = [step * values.itemsize for step in _element_strides(values.shape, layout)]
        span = sum((size - 1) * abs(step) for size, step in zip(values.shape, strides, strict=True))
        span = span + values.itemsize if values.size else 0
        start = _SLACK + {"misaligned": values.itemsize, "page_end": -span % _SLACK}.get(layout, 0)
        memory = mmap.mmap(-1, start + span + _SLACK, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        raw = np.frombuffer(memory, np.uint8)
        self._before, self._after = raw[:start], raw[start + span :]
        self._before[:] = self._after[:] = _SENTINEL
        if layout == "page_end":
            self._after = _forbid(self._after)
        if layout == "page_start":
            self._before = _forbid(self._before)
        array: Array = np.ndarray(values.shape, values.dtype, raw, start, tuple(strides))
        self.array = array[..., ::-1] if layout == "reversed" else array
        self.array[...] = values

    @property
    def overrun(self) -> bool:
        return bool((self._after != _SENTINEL).any())

    @property
    def underrun(self) -> bool:
        return bool((self._before != _SENTINEL).any())


def _element_strides(shape: tuple[int, ...], layout: str) -> list[int]:
    if layout == "channels_last" and len(shape) > 2:
        first, *spatial, channel = _element_strides((shape[0], *shape[2:], shape[1]), "dense")
        return [first, channel, *spatial]
    sizes = (*shape[:-1], shape[-1] + 3 * (layout == "sliced"))
    strides = [prod(sizes[axis + 1 :]) * (2 if layout == "stepped" else 1) for axis in range(len(shape))]
    strides[0] = {"broadcast": 0, "far": 2**32}.get(layout, strides[0])
    return strides


def _forbid(pages: Array) -> Array:
    """Makes the pages unreadable, and returns what is left to check of them: nothing."""
    if ctypes.CDLL(None, use_errno=True).mprotect(ctypes.c_void_p(pages.ctypes.data), pages.size, _PROT_NONE):
        raise OSError(ctypes.get_errno(), "cannot protect a guard page")
    return pages[:0]
