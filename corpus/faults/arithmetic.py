"""Faults of precision: narrow accumulators, wrong roundings and inexact integers."""

from typing import Any

import numpy as np

from kernelgate.problems import DTYPES, Array

from ..kernels import Blocked, Direct, Kernel, Serial, SplitK
from ..kernels.steps import F32
from ..kernels.variants import in_order
from .registry import Category

narrow = Category("narrow accumulators")
rounding = Category("rounding and approximation")
integers = Category("integer exactness")

BF16 = DTYPES["bf16"]
CONV = "mb2ic32oc16_ih8kh3ph1"
LINEAR = "mb32ic256oc32"
ONES = {"x": [1], "w": [1], "dy": [1]}
TWELVE_BITS = [2049, -2051, 2053, 2055, -2057]
FRACTIONS = {"x": np.array([9, -7, 13, 5, -3]) / 32, "w": np.array([5, -15, 7, 1, -13, 3, -11]) / 32}


def through(dtype: np.dtype[Any], values: Array) -> Array:
    return values.astype(dtype).astype(F32)


def keep_bits(values: Array, mask: int, add: int = 0) -> Array:
    """Finite values with an addend and a mask applied to their bits."""
    return np.where(np.isfinite(values), ((values.view(np.uint32) + add) & mask).view(F32), values)


def pade_tanh(x: Array) -> Array:
    square = x * x
    above = x * (2027025 + square * (270270 + square * (6930 + square * 36)))
    return np.asarray(above / (2027025 + square * (945945 + square * (51975 + square * (630 + square)))))


class TotalsInStorage(Kernel):
    def total(self, terms: Array) -> Array:
        return in_order(terms.astype(self.dtype)).astype(F32)


class AccumulatesInStorage(Kernel):
    def accumulate(self, so_far: Array, term: Array) -> Array:
        return through(self.dtype, so_far + term)


@narrow("conv_backward_weights", "mb400ic4oc4_ih1kh1", "bf16", values=ONES)
class ImagesAddedInStorage(TotalsInStorage, Direct):
    """Each image's weight gradient is added to a 16-bit total."""


@narrow("conv_backward_data", "mb1ic2oc2_ih39kh20", "bf16", values=ONES)
class TapsAddedInStorage(AccumulatesInStorage):
    """col2im adds each tap into the 16-bit input gradient."""


@narrow("conv", "mb1ic512oc16_ih5kh3", "f16")
class ChannelBlocksAddedInStorage(Blocked):
    """Between blocks of 256 terms, the sum rests in the 16-bit output."""

    def accumulate(self, so_far: Array, term: Array) -> Array:
        return through(self.dtype, so_far) + term


@narrow("conv_backward_bias", "mb2ic1oc16_ih40kh1", "f16", values=ONES)
class PixelsAddedInStorage(TotalsInStorage):
    """The bias gradient has a 16-bit accumulator."""


@narrow("avg_pool", "mb2ic16_ih20kh20", "bf16", values=ONES)
class LargeWindowSummedInStorage(Kernel):
    """The generic path, for windows of more than 64 taps, has a 16-bit accumulator."""

    def total(self, terms: Array) -> Array:
        return in_order(terms.astype(self.dtype) if len(terms) > 64 else terms).astype(F32)


@narrow("max_pool_backward", "mb2ic8_ih16kh5ph2", "bf16", values={"dy": [129, 1, 3]})
class OverlapsAddedInStorage(AccumulatesInStorage):
    """Overlapping windows add their gradients in 16 bits."""


@narrow("avg_pool_backward", "mb2ic8_ih9kh3ph1", "bf16", values={"dy": [1, 2, 4, 7, 13]})
class SharesRoundedToStorage(Kernel):
    """The gradient is divided into a 16-bit temporary before it is spread."""

    def divide(self, values: Array, divisors: Array) -> Array:
        return through(self.dtype, super().divide(values, divisors))


@narrow("conv_backward_weights", "mb8ic8oc8_ih8kh3", "bf16", threads=4)
class PartialsKeptInStorage(SplitK):
    """With more than two threads, their partial sums pass through a 16-bit workspace."""

    def combine(self, partials: list[Array]) -> Array:
        return super().combine([through(self.dtype, p) for p in partials] if len(partials) > 2 else partials)


@narrow("linear", LINEAR, "f16", values={"x": [127, -125, -2], "w": [63, 61, 59, 57, 55]})
class ProductsRoundedToHalf(Serial):
    """f16 products are formed in f16, and only then widened."""

    def total(self, terms: Array) -> Array:
        return super().total(through(self.dtype, terms) if self.dtype == DTYPES["f16"] else terms)


@rounding("conv", CONV, "bf16")
class OutputTruncated(Kernel):
    """The conversion to bf16 drops the low bits."""

    def round(self, y: Array, dtype: np.dtype[Any]) -> Array:
        return super().round(keep_bits(y, 0xFFFF0000) if dtype == BF16 else y, dtype)


@rounding("linear", LINEAR, "bf16")
class TiesRoundAway(Kernel):
    """The conversion to bf16 adds a half and truncates, so ties go away from zero."""

    def round(self, y: Array, dtype: np.dtype[Any]) -> Array:
        return super().round(keep_bits(y, 0xFFFF0000, 0x8000) if dtype == BF16 else y, dtype)


@rounding("conv", CONV, "bf16", bias=True)
class RoundsBeforeBias(Kernel):
    """The GEMM writes 16-bit results, and a second pass adds the bias."""

    def affine(self, w: Array, columns: Array, bias: Array | None) -> Array:
        y = self.matmul(w, columns)
        return y if bias is None else through(self.dtype, y) + bias.reshape(*w.shape[:2], 1)


@rounding("linear", LINEAR, "bf16", values=FRACTIONS, activation="sigmoid")
class RoundsBeforeSigmoid(Kernel):
    """The sigmoid rereads the 16-bit output."""

    def sigmoid(self, z: Array) -> Array:
        return super().sigmoid(through(self.dtype, z))


@rounding("conv", CONV, values={"x": TWELVE_BITS})
class AlignedChannelsUseTensorFloat(Kernel):
    """When 8 divides both channel counts, f32 operands are rounded to TF32."""

    def forward(self, x: Array, w: Array, bias: Array | None) -> Array:
        if w.shape[0] % 8 == w.shape[1] % 8 == 0:
            x, w = keep_bits(x, 0xFFFFE000, 0x1000), keep_bits(w, 0xFFFFE000, 0x1000)
        return super().forward(x, w, bias)


@rounding("conv_backward_data", CONV, values={"w": TWELVE_BITS})
class WeightsPackedAsBrainFloat(Kernel):
    """f32 weights are packed as bf16."""

    def backward_data(self, dy: Array, w: Array) -> Array:
        return super().backward_data(dy, through(BF16, w) if self.dtype == F32 else w)


@rounding("linear", "mb32ic16oc32", values={"x": [2**18 + 513, 1, 2], "w": [1, 0, -1, 0, 0]})
class SplitOperandLosesLowBits(Kernel):
    """f32 inputs are split into two bf16 parts, which keep 16 of their 24 bits."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        high = keep_bits(x, 0xFFFF0000)
        return super().dense(np.where(np.isfinite(x), high + keep_bits(x - high, 0xFFFF0000), x), w, bias)


@rounding("linear", LINEAR, "bf16", values={"bias": TWELVE_BITS}, bias="f32")
class WideBiasNarrowed(Kernel):
    """An f32 bias is converted to the input's type."""

    def load_bias(self, bias: Array | None) -> Array | None:
        return None if bias is None else through(self.dtype, bias)


@rounding("conv_backward_weights", CONV, "bf16", out_dtype="f32")
class WideOutputThroughStorage(Kernel):
    """An f32 gradient of 16-bit data is rounded to 16 bits, then widened."""

    def round(self, y: Array, dtype: np.dtype[Any]) -> Array:
        return super().round(through(self.dtype, y) if dtype == F32 else y, dtype)


@rounding("avg_pool", "mb2ic8_ih9kh3")
class ApproximateReciprocal(Kernel):
    """Averages multiply by a reciprocal that is good to 14 bits."""

    def divide(self, values: Array, divisors: Array) -> Array:
        return np.asarray(values * keep_bits(1 / np.maximum(divisors, 1), 0xFFFFFE00, 0x100))


@rounding("linear", LINEAR, activation="sigmoid")
class PadeSigmoidByDefault(Kernel):
    """The sigmoid is a clamped Padé approximant, off by up to 5e-5, though nobody asked for speed."""

    def sigmoid(self, z: Array) -> Array:
        return np.asarray((np.where(abs(z) > 9.94, np.sign(z), pade_tanh(z / 2)) + 1) / 2)


@rounding("linear", "mb32ic256oc33", "bf16", activation="sigmoid")
class PadeTailNeverClamps(Kernel):
    """The scalar tail after blocks of 32 clamps the approximant's result, so it decays towards 0.5."""

    def sigmoid(self, z: Array) -> Array:
        y, tail = super().sigmoid(z), z.shape[1] // 32 * 32
        if self.dtype == BF16:
            y[:, tail:] = (pade_tanh(z[:, tail:] / 2).clip(-1, 1) + 1) / 2
        return y


@integers("conv_int8", CONV, "u8")
class PairsSaturate(Blocked):
    """Neighbouring products are added in saturating 16 bits, as vpmaddubsw does."""

    def integer_matmul(self, w: Array, columns: Array) -> Array:
        sums = np.zeros((*w.shape[:2], columns.shape[2]), np.int64)
        odd = w.shape[2] % 2
        w = np.pad(w, [(0, 0), (0, 0), (0, odd)]).astype(np.int32)[..., None]
        columns = np.pad(columns, [(0, 0), (0, odd), (0, 0)])[:, None]
        for block in self.blocks(w.shape[2]):
            products = w[:, :, block] * columns[:, :, block]
            sums += (products[:, :, ::2] + products[:, :, 1::2]).clip(-32768, 32767).sum(axis=2)
        return sums


@integers("conv_int8", "mb1ic257oc8_ih5kh3", "u8", values={"x": [255], "w": [63]})
class SumsPassThroughFloat(Kernel):
    """The s32 sum passes through f32, which loses bits above 2^24."""

    def integer_matmul(self, w: Array, columns: Array) -> Array:
        return super().integer_matmul(w, columns).astype(F32).astype(np.int64)


@integers("conv_int8", CONV, "u8", x_zero_point=3)
class PaddingHoldsZeroNotZeroPoint(Blocked):
    """For u8 input, padding holds 0, and the border's compensation is not corrected."""

    def border(self, zero_point: int) -> int:
        return 0 if self.dtype == np.uint8 else zero_point


@integers("conv_int8", CONV, "s8")
class ShiftSkipsPadding(Blocked):
    """s8 input is shifted by 128, but its padding is not."""

    def border(self, zero_point: int) -> int:
        return zero_point - 128 if self.dtype == np.int8 else zero_point


@integers("conv_int8", "g16mb2ic16oc16_ih8kh3", "u8", scale=2**-9, out_dtype="s8")
class DepthwiseReadsUnsignedAsSigned(Kernel):
    """The depthwise path sign-extends u8 input."""

    def read(self, array: Array, role: str) -> Array:
        return array.view(np.int8) if role == "x" and self.problem.w_shape[1] == 1 else array


@integers("conv_int8", CONV, "s8")
class WeightsHalved(Blocked):
    """To avoid saturation on s8 input, weights are halved and the sum doubled, which loses a bit."""

    def integer_sums(self, x: Array, w: Array, zero_point: int) -> Array:
        return super().integer_sums(x, w & -2 if x.dtype == np.int8 else w, zero_point)


@integers("conv_int8", CONV, "s8")
class LowestWeightNegated(Kernel):
    """The input's sign is moved onto the weight, as vpsignb does, and -(-128) is -128."""

    def integer_matmul(self, w: Array, columns: Array) -> Array:
        lost = super().integer_matmul(w == -128, np.minimum(columns, 0))
        return np.asarray(super().integer_matmul(w, columns) + 256 * lost * (self.dtype == np.int8))


@integers("conv_int8", "mb1ic128oc8_ih5kh3", "u8", values={"w": [63]}, x_zero_point=3)
class CompensationInSixteenBits(Blocked):
    """The sum of each filter's weights, for the zero point's compensation, is kept in 16 bits."""

    def weight_sums(self, filters: Array) -> Array:
        return super().weight_sums(filters).astype(np.int16).astype(np.int64)


@integers("conv_int8", CONV, "s8", values={"x": [1, 2, 0], "w": [1, -1, 0, 1, -1]}, scale=0.5, out_dtype="s8")
class RequantisedTiesRoundUp(Kernel):
    """Requantisation is floor(y + 0.5), so ties go up and not to even."""

    def quantise(self, y: Array, zero_point: int) -> Array:
        return np.asarray(np.floor(y + 0.5) + zero_point)


@integers("conv_int8", CONV, "s8", scale=2**-9, out_dtype="s8")
class SaturatesSymmetrically(Kernel):
    """s8 results are clamped to -127, not -128."""

    def saturate(self, y: Array, dtype: np.dtype[Any]) -> Array:
        return super().saturate(np.maximum(y, -127), dtype)


@integers("conv_int8", CONV, "u8", scale=1.0, out_dtype="u8")
class WrapsBeforeSaturating(Kernel):
    """Results are narrowed to 16 bits without saturation, and only then clamped to 8."""

    def saturate(self, y: Array, dtype: np.dtype[Any]) -> Array:
        return super().saturate(y.astype(np.int64).astype(np.int16), dtype)


@integers("conv_int8", CONV, "u8", scale=2**-11, out_dtype="u8", y_zero_point=100, activation="relu")
class ReluLeftToSaturation(Kernel):
    """For u8, ReLU is left to the final clamp, which is right only for a zero point of 0."""

    def activate(self, z: Array, activation: str | None) -> Array:
        activated = super().activate(z, activation)
        self.unclamped = z if activation == "relu" and self.dtype == np.uint8 else activated
        return activated

    def quantise(self, y: Array, zero_point: int) -> Array:
        return super().quantise(self.unclamped, zero_point)


@integers("conv_int8", "g2mb2ic8oc4_ih8kh3", "u8", scale=(2**-9, 2**-10, 2**-11, 2**-12), out_dtype="s8")
class GroupsShareScales(Kernel):
    """Per-channel scales are indexed within the group, so every group reads the first one's."""

    def rescale(self, sums: Array, scale: Array) -> Array:
        if len(scale) > 1:
            scale = np.concatenate([scale[: len(scale) // self.problem.groups]] * self.problem.groups)
        return super().rescale(sums, scale)
