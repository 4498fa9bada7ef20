"""The products: plain, scaled and quantised."""

from math import pi, sqrt

import numpy as np
from scipy.special import erf

from kernelgate.problems import Array

from ...kernels.kernel import Operand, quiet
from ...kernels.steps import F32
from .steps import WHOLE, Steps, blocks, matrix

Clamp = tuple[float | None, float | None] | None


class Products(Steps):
    """A GEMM over panels of the depth. Codes are decoded before it."""

    panel = WHOLE

    def panels(self, depth: int) -> list[slice]:
        return blocks(depth, self.panel)

    def product(self, a: Array, b: Array) -> Array:
        return self.add_up((self.dot(a[..., k], b[..., k, :]) for k in self.panels(a.shape[-1])), "product")

    # The epilogue

    def affine(self, a: Array, b: Array, alpha: np.float32, bias: Operand) -> Array:
        y = self.product(a, b) * alpha
        return y if bias is None else y + bias

    def residual(self, y: Array, add: Array, beta: np.float32) -> Array:
        return y if beta == 0 else y + beta * self.load(add, "add")

    def sigmoid(self, x: Array) -> Array:
        return np.asarray(1 / (1 + self.exp(-x)))

    def activate(self, y: Array, activation: str | None) -> Array:
        match activation:
            case "relu":
                y = np.where(y < 0, 0, y)
            case "sigmoid":
                y = self.sigmoid(y)
            case "silu":
                y = y * self.sigmoid(y)
            case "gelu":
                y = y * (0.5 + 0.5 * erf(y * sqrt(0.5)))
            case "gelu_tanh":
                y = y * (0.5 + 0.5 * self.tanh(sqrt(2 / pi) * y * (1 + 0.044715 * y * y)))
        return y

    def clamp(self, y: Array, low: float | None, high: float | None) -> Array:
        y = y if low is None else np.where(y < low, np.float32(low), y)
        return y if high is None else np.where(y > high, np.float32(high), y)

    def finish(self, y: Array, activation: str | None, clamp: Clamp) -> Array:
        return self.clamp(self.activate(y, activation), *(clamp or (None, None)))

    # Codes and scales

    def block_of(self, depth: int, size: int) -> Array:
        """For each step along the depth, which scale it takes."""
        return np.arange(depth) // size

    def block_scaled(self, a: Array, b: Array, a_scale: Array, b_scale: Array, size: int) -> Array:
        index = self.block_of(a.shape[1], size)
        return self.product(a * a_scale[:, index], b * b_scale[index])

    def unpack(self, codes: Array, bits: int, depth: int) -> Array:
        if bits == 4:
            codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), 2 * codes.shape[1])
        return codes[:, :depth].astype(F32)

    def zero_points(self, given: Operand, bits: int, like: Array) -> Array:
        return np.full_like(like, 1 << bits - 1) if given is None else self.load(given, "zero_points")

    def centre(self, code: Array, zero: Array) -> Array:
        return np.asarray(code - zero)

    def group_scaled(self, x: Array, levels: Array, scales: Array, size: int) -> Array:
        return self.product(x, self.keep(levels * scales[:, self.block_of(x.shape[1], size)]).T)

    # fmt: off
    @quiet
    def matmul(
        self, a: Array, b: Array, bias: Operand = None, *, alpha: float = 1, add: Operand = None,
        beta: float = 1, activation: str | None = None, clamp: Clamp = None,
    ) -> Array:
        bias = None if bias is None else self.load(bias, "bias")
        y = self.affine(self.begin(a, "a"), self.load(b, "b"), np.float32(alpha), bias)
        if add is not None:
            y = self.residual(y, add, np.float32(beta))
        return self.store(self.finish(y, activation, clamp))

    @quiet
    def linear_backward_data(self, dy: Array, w: Array) -> Array:
        dx = self.product(matrix(self.begin(dy, "dy")), self.load(w, "w"))
        return self.store(dx.reshape(*dy.shape[:-1], w.shape[1]))

    @quiet
    def linear_backward_weights(self, x: Array, dy: Array) -> Array:
        x = matrix(self.begin(x, "x"))
        return self.store(self.product(matrix(self.load(dy, "dy")).T, x))

    @quiet
    def scaled_matmul(self, a: Array, b: Array, a_scale: Array, b_scale: Array, *, block: int | str) -> Array:
        self.dtype = F32
        a, b = self.load(a, "a"), self.load(b, "b")
        a_scale, b_scale = self.load(a_scale, "a_scale"), self.load(b_scale, "b_scale")
        return self.block_scaled(a, b, a_scale, b_scale, WHOLE if isinstance(block, str) else block)

    @quiet
    def quantized_linear(
        self, x: Array, codes: Array, scales: Array, zero_points: Operand = None, bias: Operand = None, *,
        bits: int, group_size: int,
    ) -> Array:
        x, scales, depth = self.begin(x, "x"), self.load(scales, "scales"), x.shape[-1]
        zero = self.zero_points(zero_points, bits, scales)[:, self.block_of(depth, group_size)]
        levels = self.centre(self.unpack(self.read(codes, "codes"), bits, depth), zero)
        y = self.group_scaled(matrix(x), levels, scales, group_size).reshape(*x.shape[:-1], len(codes))
        return self.store(y if bias is None else y + self.load(bias, "bias"))
    # fmt: on
