"""The ten primitives, with the signatures that the gate expects, in terms of the steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelgate import supports
from kernelgate.problems import (
    DTYPES,
    Array,
    BatchedLinear,
    Conv,
    Linear,
    Padding,
    PerAxis,
    Pool,
    Problem,
    resolve_dtype,
)

from .steps import F32, Clamp, Steps, pixels

Operand = Array | None

# Overflow and NaN are results here, not accidents.
quiet = np.errstate(all="ignore")
ACTIVATIONS = [None, "relu", "sigmoid", "gelu", "gelu_tanh", "silu"]


class Kernel(Steps):
    """im2col and a BLAS GEMM; col2im backward; averages by division."""

    def begin(self, problem: Problem, first: Array, threads: int | None) -> None:
        self.problem, self.dtype, self.threads = problem, first.dtype, threads or 1
        self.part = {}

    def store(self, y: Array, out: Operand) -> Array:
        if out is None:
            out = self.allocate(y)
        self.write(out, y)
        return out

    def finish(self, y: Array, out_dtype: Any, out: Operand) -> Array:
        dtype = self.dtype if out_dtype is None else resolve_dtype("out_dtype", out_dtype, DTYPES)
        return self.store(self.round(y, dtype), out)

    def load_bias(self, bias: Operand) -> Operand:
        return None if bias is None else self.load(bias, "bias")

    # fmt: off
    @supports(activations=ACTIVATIONS)
    @quiet
    def conv(
        self, x: Array, w: Array, bias: Operand = None, *,
        stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1, groups: int = 1,
        multiply: Operand = None, add: Operand = None, activation: str | None = None, clamp: Clamp = None,
        out_dtype: Any = None, threads: int | None = None, out: Operand = None,
    ) -> Array:
        self.begin(Conv.forward(x.shape, w.shape, stride, padding, dilation, groups), x, threads)
        y = self.forward(self.load(x, "x"), self.load(w, "w"), self.load_bias(bias))
        y = self.epilogue(self.binary_ops(y, multiply, add), activation, clamp)
        return self.finish(y, out_dtype, out)

    @quiet
    def conv_backward_data(
        self, dy: Array, w: Array, *, input_shape: Sequence[int],
        stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1, groups: int = 1,
        out_dtype: Any = None, threads: int | None = None, out: Operand = None,
    ) -> Array:
        problem = Conv.backward_data(dy.shape, w.shape, input_shape, stride, padding, dilation, groups)
        self.begin(problem, dy, threads)
        return self.finish(self.backward_data(self.load(dy, "dy"), self.load(w, "w")), out_dtype, out)

    @quiet
    def conv_backward_weights(
        self, x: Array, dy: Array, *, kernel_size: PerAxis,
        stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1, groups: int = 1,
        out_dtype: Any = None, threads: int | None = None, out: Operand = None,
    ) -> Array:
        problem = Conv.backward_weights(x.shape, dy.shape, kernel_size, stride, padding, dilation, groups)
        self.begin(problem, x, threads)
        return self.finish(self.backward_weights(self.load(x, "x"), self.load(dy, "dy")), out_dtype, out)

    @quiet
    def conv_backward_bias(
        self, dy: Array, *, out_dtype: Any = None, threads: int | None = None, out: Operand = None,
    ) -> Array:
        self.begin(Conv.backward_bias(dy.shape), dy, threads)
        return self.finish(self.backward_bias(self.load(dy, "dy")), out_dtype, out)

    @quiet
    def conv_int8(
        self, x: Array, w: Array, bias: Operand = None, *,
        stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1, groups: int = 1,
        x_zero_point: int = 0, scale: Array | float | None = None, y_zero_point: int = 0,
        out_dtype: Any = None, activation: str | None = None, threads: int | None = None, out: Operand = None,
    ) -> Array:
        self.begin(Conv.forward(x.shape, w.shape, stride, padding, dilation, groups), x, threads)
        sums = self.integer_sums(self.read(x, "x"), self.read(w, "w"), int(x_zero_point))
        sums, per_channel = self.images(sums, self.y_shape), (-1,) + (1,) * self.problem.rank
        if bias is not None:
            sums = sums + self.read(bias, "bias").reshape(per_channel)
        if scale is None:
            return self.store(sums.astype(np.int32), out)
        y = self.activate(self.rescale(sums, np.asarray(scale, F32).reshape(per_channel)), activation)
        dtype = x.dtype if out_dtype is None else resolve_dtype("out_dtype", out_dtype, DTYPES)
        if dtype == F32:
            return self.store((y + int(y_zero_point)).astype(F32), out)
        return self.store(self.saturate(self.quantise(y, int(y_zero_point)), dtype), out)

    @quiet
    def max_pool(
        self, x: Array, *, kernel_size: PerAxis, stride: PerAxis | None = None, padding: Padding = 0,
        dilation: PerAxis = 1, ceil_mode: bool = False, return_indices: bool = False,
        multiply: Operand = None, add: Operand = None, activation: str | None = None,
        threads: int | None = None, out: Operand = None,
    ) -> Array | tuple[Array, Array]:
        self.begin(Pool.forward(x.shape, kernel_size, stride, padding, dilation, ceil_mode), x, threads)
        y, taps = (part.reshape(self.y_shape) for part in self.maximum(self.load(x, "x")))
        y = self.finish(self.activate(self.binary_ops(y, multiply, add), activation), None, out)
        return (y, self.hand_over(taps.astype(DTYPES[self.problem.index_dtype]))) if return_indices else y

    @quiet
    def max_pool_backward(
        self, dy: Array, x: Array, *, kernel_size: PerAxis, stride: PerAxis | None = None,
        padding: Padding = 0, dilation: PerAxis = 1, ceil_mode: bool = False, indices: Operand = None,
        out_dtype: Any = None, threads: int | None = None, out: Operand = None,
    ) -> Array:
        self.begin(Pool.forward(x.shape, kernel_size, stride, padding, dilation, ceil_mode), dy, threads)
        taps = self.maximum(self.load(x, "x"))[1] if indices is None else self.read(indices, "indices")
        return self.finish(self.route(pixels(self.load(dy, "dy")), pixels(taps)), out_dtype, out)

    @quiet
    def avg_pool(
        self, x: Array, *, kernel_size: PerAxis, stride: PerAxis | None = None, padding: Padding = 0,
        ceil_mode: bool = False, count_include_pad: bool = True,
        multiply: Operand = None, add: Operand = None, activation: str | None = None,
        out_dtype: Any = None, threads: int | None = None, out: Operand = None,
    ) -> Array:
        self.begin(Pool.forward(x.shape, kernel_size, stride, padding, 1, ceil_mode), x, threads)
        y = self.average(self.load(x, "x"), count_include_pad).reshape(self.y_shape)
        return self.finish(self.activate(self.binary_ops(y, multiply, add), activation), out_dtype, out)

    @quiet
    def avg_pool_backward(
        self, dy: Array, *, input_shape: Sequence[int], kernel_size: PerAxis, stride: PerAxis | None = None,
        padding: Padding = 0, ceil_mode: bool = False, count_include_pad: bool = True,
        out_dtype: Any = None, threads: int | None = None, out: Operand = None,
    ) -> Array:
        self.begin(Pool.forward(input_shape, kernel_size, stride, padding, 1, ceil_mode), dy, threads)
        return self.finish(self.spread(pixels(self.load(dy, "dy")), count_include_pad), out_dtype, out)

    @supports(activations=ACTIVATIONS, batch_axes=range(5))
    @quiet
    def linear(
        self, x: Array, w: Array, bias: Operand = None, *,
        multiply: Operand = None, add: Operand = None, activation: str | None = None, clamp: Clamp = None,
        return_mask: bool = False, out_dtype: Any = None, threads: int | None = None, out: Operand = None,
    ) -> Array | tuple[Array, Array]:
        shape, is_matrix = BatchedLinear.forward(x.shape, w.shape).y_shape, x.ndim == 2
        if not is_matrix:  # the steps see only rows
            x = self.rows(x, "x")
            multiply, add = (
                self.rows(array, role) if array is not None and array.shape == shape else array
                for role, array in (("multiply", multiply), ("add", add))
            )
        self.begin(Linear.forward(x.shape, w.shape), x, threads)
        z = self.dense(self.load(x, "x"), self.load(w, "w"), self.load_bias(bias))
        z = self.binary_ops(z, multiply, add)
        y = self.finish(self.epilogue(z, activation, clamp), out_dtype, out if is_matrix else None)
        if is_matrix:
            return (y, self.mask(z)) if return_mask else y
        y = self.unfold(y, shape, out)
        return (y, self.mask(z).reshape(shape)) if return_mask else y
    # fmt: on
