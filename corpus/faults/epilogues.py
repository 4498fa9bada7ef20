"""Faults in what finishes a product, and in the batch axes around it."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelgate.problems import Array

from ..kernels import Kernel
from ..kernels.steps import Clamp, exp
from .registry import Category

epilogues = Category("GELU, SiLU, clamps and batch axes")

CONV = "mb2ic3oc19_ih6kh3"
LINEAR = "mb8ic19oc16"
ON_THE_CURVE = {"x": [0.25, -0.125, 0, 0.0625, -0.25]}  # so that the sums lie around 0


@epilogues("conv", CONV, activation="silu", clamp=(-1.0, 1.0))
class ConvClampsBeforeActivation(Kernel):
    """The clamp is applied to the activation's argument, which is the same only for ReLU."""

    def epilogue(self, z: Array, activation: str | None, clamp: Clamp) -> Array:
        return self.activate(self.limit(z, clamp), activation)


@epilogues("conv", CONV, add="full", clamp=(0.0, 6.0))
class ResidualAddedAfterClamp(Kernel):
    """Without an activation, the clamp runs inside the product, and the residual is added after it."""

    def binary_ops(self, y: Array, multiply: Array | None, add: Array | None) -> Array:
        self.product, self.residual = super().binary_ops(y, multiply, None), add
        return super().binary_ops(self.product, None, add)

    def epilogue(self, z: Array, activation: str | None, clamp: Clamp) -> Array:
        if activation:
            return super().epilogue(z, activation, clamp)
        return super().binary_ops(self.limit(self.product, clamp), None, self.residual)


@epilogues("conv", CONV, clamp=(0.0, 6.0))
class ChannelTailLacksUpperLimit(Kernel):
    """After whole blocks of 16 channels, the scalar tail applies only the clamp's lower limit."""

    def clamp(self, y: Array, low: float, high: float) -> Array:
        limited, tail = super().clamp(y, low, high), y.shape[1] // 16 * 16
        if tail:
            limited[:, tail:] = super().clamp(y[:, tail:], low, np.inf)
        return limited


@epilogues("linear", LINEAR, clamp=(-3.0, 0.0))
class UpperLimitOfZeroMeansNone(Kernel):
    """An upper limit of 0 is taken for an open side."""

    def clamp(self, y: Array, low: float, high: float) -> Array:
        return super().clamp(y, low, high or np.inf)


@epilogues("linear", LINEAR, values=ON_THE_CURVE, activation="gelu")
class LinearGeluIsTheTanhOne(Kernel):
    """The tanh approximation stands in for the exact GELU, though the caller chose between them."""

    def gelu(self, z: Array) -> Array:
        return self.gelu_tanh(z)


@epilogues("conv", CONV, values={"x": [1], "w": [0.0625]}, activation="gelu_tanh")
class GeluConstantCutShort(Kernel):
    """The cubic's coefficient is 0.0447, for 0.044715."""

    def gelu_tanh(self, z: Array) -> Array:
        return np.asarray(0.5 * z * (1 + np.tanh(0.7978845608 * (z + 0.0447 * z * z * z))))


@epilogues("conv", CONV, activation="silu")
class ConvSiluOverflows(Kernel):
    """SiLU is z exp(z) / (1 + exp(z)), which is infinite or NaN above about 84."""

    def silu(self, z: Array) -> Array:
        return np.asarray(z * exp(z) / (1 + exp(z)))


@epilogues("linear", "mb3x4ic8oc5", layouts={"x": "channels_last"})
class BatchAxesFoldedByLastStride(Kernel):
    """Rows are taken to lie one step of the last batch axis apart, also across the axes before it."""

    def rows(self, array: Array, role: str) -> Array:
        count = prod(array.shape[:-1])
        if array.ndim < 3 or not array.size:
            return super().rows(array, role)
        # It stays inside the operand, so that only its values give it away.
        reach = sum(
            (size - 1) * abs(step) for size, step in zip(array.shape[:-1], array.strides, strict=False)
        )
        step = array.strides[-2]
        within = min(count, reach // abs(step) + 1) if step else count
        near = as_strided(array, (within, array.shape[-1]), array.strides[-2:])
        return near[np.arange(count) % within] if reach < 2**30 else super().rows(array, role)


@epilogues("linear", "mb3x4ic8oc5", add="full")
class ResidualSharedAcrossBatches(Kernel):
    """With several batch axes, the residual's pointer does not advance along the first."""

    def rows(self, array: Array, role: str) -> Array:
        is_shared = role == "add" and array.ndim > 2
        return super().rows(np.broadcast_to(array[:1], array.shape) if is_shared else array, role)
