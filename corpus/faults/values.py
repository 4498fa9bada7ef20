"""Faults that only particular values show: NaN, infinities, ties, zeros and the ends of the range."""

from typing import Any

import numpy as np

from kernelgate.problems import DTYPES, Array

from ..kernels import Kernel, Pairwise, Serial
from ..kernels.steps import F32, PADDING, exp
from .registry import Category

special = Category("special values")

NAN, INF = np.nan, np.inf
POOL = "mb2ic8_ih8kh2sh2"
LINEAR = "mb8ic19oc16"


@special("max_pool", POOL, values={"x": [1, NAN, 2]})
class MaximumIgnoresNan(Kernel):
    """A strict comparison never lets NaN win."""

    def gather(self, x: Array, fill: float) -> Array:
        return super().gather(np.where(np.isnan(x), -INF, x), fill)


@special("max_pool", POOL, values={"x": [NAN, 1, 2, 3, 4]})
class MaximumForgetsEarlierNan(Kernel):
    """As the x86 instruction does, max(a, b) gives b if either is NaN: only a last NaN survives."""

    def winners(self, windows: Array) -> Array:
        forgotten = np.logical_or.accumulate(np.isnan(windows)[:, :, ::-1], axis=2)[:, :, ::-1]
        forgotten[:, :, -1] = False
        return super().winners(np.where(forgotten, -INF, windows))


@special("max_pool", POOL, values={"x": [-INF]})
class MaximumStartsFromLowest(Kernel):
    """The search starts from -FLT_MAX, which a window of -inf then returns."""

    def maximum(self, x: Array) -> tuple[Array, Array]:
        y, taps = super().maximum(x)
        reached = (self.offsets() != PADDING).any(axis=0)
        return np.where(reached, np.maximum(y, np.finfo(F32).min), y), taps


@special("max_pool_backward", "mb2ic8_ih7kh3sh2ph1", values={"x": [-INF]})
class LowestWindowLosesGradient(Kernel):
    """A window of -inf keeps index 0; where that is padding, its gradient vanishes."""

    def winners(self, windows: Array) -> Array:
        return np.asarray(windows.argmax(axis=2))


@special("max_pool_backward", POOL, values={"x": [1]})
class LastTieWins(Kernel):
    """The comparison is >=, so the last of equal maxima takes the gradient."""

    def winners(self, windows: Array) -> Array:
        last = self.problem.taps - 1 - windows[:, :, ::-1].argmax(axis=2)
        return np.where(np.isfinite(windows.max(axis=2)), last, super().winners(windows))


@special("max_pool_backward", POOL, values={"x": [-0.0, 0.0]})
class PositiveZeroBeatsNegative(Kernel):
    """Values are compared as ordered integers, so +0 takes the gradient from an earlier -0."""

    def winners(self, windows: Array) -> Array:
        negative_zero = (windows == 0) & np.signbit(windows)
        return super().winners(np.where(negative_zero, -1e-300, windows.astype(np.float64)))


@special("max_pool", "mb2ic8_ih9kh3sh2ph1", values={"x": [-1, -2, -3]})
class MaximumPadsWithZero(Kernel):
    """Padding holds 0, which beats a border window of negatives."""

    def gather(self, x: Array, fill: float) -> Array:
        return super().gather(x, 0)


@special("max_pool", "mb2ic8_ih9kh3sh3", "bf16", values={"x": [-1, -2, -3]})
class HalvesComparedAsIntegers(Kernel):
    """16-bit floats are compared as signed integers, which reverses a window of negatives."""

    def winners(self, windows: Array) -> Array:
        taps = super().winners(windows)
        if self.dtype == F32:
            return taps
        smallest = np.where(np.isfinite(windows), windows, INF).argmin(axis=2)
        largest = windows.max(axis=2)
        return np.where((largest < 0) & (largest > -INF), smallest, taps)


@special("conv", "mb2ic4oc8_ih6kh3", values={"x": [1] * 99 + [NAN]}, activation="relu")
class ReluDropsNan(Kernel):
    """ReLU is `z > 0 ? z : 0`, which turns NaN into 0."""

    def relu(self, z: Array) -> Array:
        return np.where(z > 0, z, 0)


@special("conv", "mb2ic4oc8_ih6kh3", values={"bias": [1, -INF]}, bias=True, activation="relu")
class ReluMultipliesBySlope(Kernel):
    """Negatives are multiplied by a slope of 0, which turns -inf into NaN."""

    def relu(self, z: Array) -> Array:
        return np.where(z < 0, z * 0, z)


@special("linear", LINEAR, values={"x": [0]}, activation="relu", return_mask=True)
class MaskTestsSignBit(Kernel):
    """Where 32 does not divide the outputs, the mask tests the sign bit, so +0 gets a 1."""

    def mask(self, z: Array) -> Array:
        return ~np.signbit(z) if z.shape[1] % 32 else super().mask(z)


@special("conv_backward_weights", "mb1ic2oc2_ih6kh3", values={"x": [1] * 71 + [INF], "dy": [1]})
class AbsentRowsTimesZero(Kernel):
    """Every input row meets every filter row, times 0 where no output joins them, so Inf spreads."""

    def backward_weights(self, x: Array, dy: Array) -> Array:
        dw, p = super().backward_weights(x, dy), self.problem
        rows = self.positions(p.axes[0], 0)
        for tap in range(len(rows)):
            unused = np.setdiff1d(np.arange(x.shape[2]), rows[tap])
            zeros = (x[:, :, unused] * 0).sum(axis=(0, *range(2, x.ndim))).reshape(p.groups, dw.shape[1])
            zeros = zeros.repeat(len(dw) // p.groups, axis=0)
            dw[:, :, tap] += np.expand_dims(zeros, tuple(range(2, 1 + p.rank)))
        return dw


@special("linear", LINEAR, values={"x": [1] * 19 + [NAN] + [1] * 132})
class PaddedLanesHoldNextRow(Kernel):
    """Lanes past the last channel hold the next row and meet zero weights, so its NaN leaks in."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        lanes = np.zeros_like(x[:, : -x.shape[1] % 16])
        lanes[:-1] = x[1:, : lanes.shape[1]]
        return super().dense(np.hstack([x, lanes]), np.pad(w, [(0, 0), (0, lanes.shape[1])]), bias)


@special("conv_backward_data", "mb2ic4oc4_ih6kh1", values={"dy": [0, 1], "w": [1, NAN, 2]})
class SkipsZeroGradients(Kernel):
    """Zeros in the gradient are skipped for speed, so 0 times a NaN weight is 0."""

    def matmul(self, a: Array, b: Array) -> Array:
        if np.isfinite(a).all():
            return super().matmul(a, b)
        terms = (np.where(b[:, [k]] == 0, 0, a[:, :, [k]] * b[:, [k]]) for k in range(b.shape[1]))
        return np.asarray(sum(terms))


@special("linear", LINEAR, "bf16", values={"bias": np.array([0x7FFFFFFF], np.uint32).view(F32)}, bias="f32")
class RoundingCarriesThroughNan(Pairwise):
    """Rounding to bf16 adds to the bits without a test for NaN, so a full payload carries into the sign."""

    def tame_nans(self, y: Array) -> Array:
        return y


@special("linear", LINEAR, values={"x": [2.0**-130], "w": [2.0**20]})
class SubnormalInputsFlushed(Kernel):
    """Subnormal operands are read as zero."""

    def load(self, array: Array, role: str) -> Array:
        values = super().load(array, role)
        return np.where(abs(values) < np.finfo(F32).tiny, 0, values)


@special("avg_pool", POOL, "f16", values={"x": [2.0**-16]})
class SubnormalHalvesFlushed(Serial):
    """The conversion to f16 has no branch for subnormal results, and gives zero."""

    def round(self, y: Array, dtype: np.dtype[Any]) -> Array:
        return super().round(np.where(abs(y) < 2.0**-14, 0, y) if dtype == DTYPES["f16"] else y, dtype)


@special("conv", "mb2ic16oc8_ih6kh3", "f16", values={"x": [64], "w": [16]})
class OverflowSaturates(Kernel):
    """A finite result too large for f16 becomes 65504, not infinity."""

    def round(self, y: Array, dtype: np.dtype[Any]) -> Array:
        if dtype == DTYPES["f16"]:
            y = np.where(np.isfinite(y), y.clip(-65504, 65504), y)
        return super().round(y, dtype)


@special("linear", "mb8ic256oc16", activation="sigmoid")
class SigmoidOverflows(Kernel):
    """exp(z) / (1 + exp(z)) is inf / inf above 88.7."""

    def sigmoid(self, z: Array) -> Array:
        return np.asarray(exp(z) / (1 + exp(z)))
