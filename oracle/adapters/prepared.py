"""The plain functions of a library that compiles a graph first: prepare one layer, then run it once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...problems import Array, Conv, Padding, PerAxis, Pool
from ..declaration import supports
from .common import skip_if

Prepared = Callable[..., Any]


class PreparedCalls:
    """Each signature names the options that the gate may vary."""

    def __init__(self, prepare: Callable[..., Prepared]) -> None:
        self._prepare = prepare
        self._last: tuple[Any, Prepared] | None = None

    def _run(self, op: str, operands: int, arguments: dict[str, Any]) -> Any:
        """`arguments` are a method's locals: self, the operands, then the options."""
        _, *pairs = arguments.items()
        arrays = [array for _, array in pairs[:operands]]
        x = arrays[0]
        # The gate repeats calls to expose races, and compiling takes far longer than running.
        key = (op, x.shape, x.strides, x.dtype, [frozen(value) for _, value in pairs[1:]])
        if self._last is None or self._last[0] != key:
            self._last = key, self._prepare(op, *arrays, **dict(pairs[operands:]))
        return self._last[1](x)

    @supports(padding="nonnegative")
    def conv(
        self,
        x: Array,
        w: Array,
        bias: Array | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        activation: str | None = None,
        threads: int | None = None,
    ) -> Any:
        return self._run("conv", 2, locals())

    @supports(padding="nonnegative")
    def conv_backward_data(
        self,
        dy: Array,
        w: Array,
        *,
        input_shape: Sequence[int],
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        threads: int | None = None,
    ) -> Any:
        return self._run("conv_backward_data", 2, locals())

    @supports(padding="nonnegative")
    def conv_int8(
        self,
        x: Array,
        w: Array,
        bias: Array | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        x_zero_point: int = 0,
        scale: ArrayLike | None = None,
        y_zero_point: int = 0,
        threads: int | None = None,
    ) -> Any:
        return self._run("conv_int8", 2, locals())

    @supports(padding="nonnegative")
    def max_pool(
        self,
        x: Array,
        *,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        threads: int | None = None,
    ) -> Any:
        return self._run("max_pool", 1, locals())

    @supports(padding="nonnegative")
    def avg_pool(
        self,
        x: Array,
        *,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        threads: int | None = None,
    ) -> Any:
        return self._run("avg_pool", 1, locals())

    def linear(
        self,
        x: Array,
        w: Array,
        bias: Array | None = None,
        *,
        activation: str | None = None,
        threads: int | None = None,
    ) -> Any:
        return self._run("linear", 2, locals())


def frozen(value: Any) -> Any:
    return (value.shape, value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)


def check_options(op: str, options: dict[str, Any]) -> None:
    """A graph must not leave out, in silence, an option that it has no node for."""
    skip_if(not hasattr(PreparedCalls, op), op)
    named = getattr(PreparedCalls, op).__annotations__
    for name, value in options.items():
        skip_if(name not in named and value is not None and value is not False, f"the option {name}")


def pads(problem: Conv | Pool) -> tuple[list[int], list[int]]:
    """The leading pads and the trailing ones."""
    skip_if(min(min(pair) for pair in problem.padding) < 0, "negative padding")
    return [axis.before for axis in problem.axes], [axis.after for axis in problem.axes]


def transposed_pads(problem: Conv) -> tuple[list[int], list[int], list[int]]:
    """The data gradient as a transposed convolution: what to cut before and after, and what to append."""
    excess = [(a.output - 1) * a.stride + a.extent - a.before - a.size for a in problem.axes]
    return pads(problem)[0], [max(size, 0) for size in excess], [max(-size, 0) for size in excess]
