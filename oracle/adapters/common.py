"""What the adapters share: finding the library, saying what it cannot express, and converting forms."""

import importlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...problems import ACTIVATIONS, DTYPES, Array, Conv, Linear, Pool, check_choice, check_shape

_WINDOW_OPTIONS = ("kernel_size", "input_shape", "stride", "padding", "dilation", "groups", "ceil_mode")


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'this backend needs {module} ({error}): run pip install ".[{extra}]" in kernelgate\'s folder'
        ) from error


def skip_if(condition: object, what: str) -> None:
    if condition:
        raise NotImplementedError(what)


@contextmanager
def refusals(reasons: Mapping[str, str]) -> Iterator[None]:
    """Turns the messages with which a library declines a problem into skips. Any other error stands."""
    try:
        yield
    except Exception as error:
        for pattern, reason in reasons.items():
            if re.search(pattern, str(error)):
                raise NotImplementedError(reason) from error
        raise


def problem_of(op: str, arrays: Sequence[Array], options: Mapping[str, Any]) -> Any:
    """The validated problem of a call."""
    shapes = [array.shape for array in arrays]
    window = {name: options[name] for name in _WINDOW_OPTIONS if name in options}
    if op == "linear":
        return Linear.forward(*shapes[:2])
    if op in ("conv", "conv_int8"):
        return Conv.forward(shapes[0], shapes[1], **window)
    if op.startswith("conv_"):
        return getattr(Conv, op.removeprefix("conv_"))(*shapes, **window)
    problem = Pool.forward(window.pop("input_shape", shapes[-1]), **window)
    if op.endswith("backward"):
        check_shape("dy", shapes[0], problem.y_shape)
    return problem


def check_epilogue(x: Array, bias: Array | None, activation: str | None) -> None:
    """For libraries that hold one type throughout, so that a separate step would round again."""
    check_choice("activation", activation, ACTIVATIONS)
    skip_if(bias is not None and bias.dtype != x.dtype, "a bias of another type than the input")
    skip_if(activation == "sigmoid" and x.dtype != np.float32, "a sigmoid before the rounding to 16 bits")


def memory_order(image: Array) -> tuple[list[int], list[int]]:
    """The transposition that makes channels-last data dense, and its inverse. Identities for other data."""
    axes = list(range(image.ndim))
    if image.flags.c_contiguous or not np.moveaxis(image, 1, -1).flags.c_contiguous:
        return axes, axes
    return [0, *axes[2:], 1], [0, axes[-1], *axes[1:-1]]


def window_offsets(positions: Array, problem: Pool) -> Array:
    """From flat positions in an input plane to offsets in the window.

    A position that is no tap of its window becomes an offset that no window has, so that it shows.
    """
    dtype = DTYPES[problem.index_dtype]
    valid = (positions >= 0) & (positions < np.prod(problem.input_size))
    offsets, taps_inside, rest = np.zeros(positions.shape, np.int64), 1, positions.astype(np.int64)
    for depth, axis in enumerate(reversed(problem.axes)):
        rest, position = np.divmod(rest, max(axis.size, 1))
        starts = (np.arange(axis.output) * axis.stride - axis.before).reshape(-1, *[1] * depth)
        tap, remainder = np.divmod(position - starts, axis.dilation)
        valid &= (remainder == 0) & (tap >= 0) & (tap < axis.kernel)
        offsets += tap * taps_inside
        taps_inside *= axis.kernel
    return np.where(valid, offsets, np.iinfo(dtype).max).astype(dtype)


def unpacked_nibbles(codes: Array) -> Array:
    """One 4-bit code to a byte, the low half of each byte first."""
    return np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1)


def packed_nibbles(codes: Array) -> Array:
    """The inverse. An odd row ends in a half of 0."""
    packed = codes[..., ::2].copy()
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return packed
