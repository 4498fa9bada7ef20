"""Sums and intermediates that are held in too few bits."""

import numpy as np

from kernelgate.problems import Array

from ...faults.arithmetic import BF16, keep_bits, through
from ..kernels import Exp2, Flash, InOrder, Online, SplitKeys, Tiled, TwoPass
from ..kernels.attention import Partial
from .registry import Category, times

narrow = Category("narrow accumulators and intermediates")

ONE_SIGN = times(0.1, plus=1)


class NarrowSum(TwoPass):
    narrowed: str

    def accumulate(self, so_far: Array, part: Array, role: str) -> Array:
        total = super().accumulate(so_far, part, role)
        return self.narrow(total) if role == self.narrowed else total


@narrow("attention", (1, 1, 1, 4, 8192, 16), "f16", {"q": 0, "v": ONE_SIGN})
class OutputAccumulatedInStorage(Online, NarrowSum):
    """The weighted sum of V is rounded to the input's type after each tile of keys."""

    narrowed = "y"


@narrow("attention", (1, 2, 2, 8, 4096, 16), "bf16", {"q": times(0.1), "v": ONE_SIGN})
class DenominatorInStorage(Online, NarrowSum):
    """The running denominator of attention is kept in the input's type."""

    narrowed = "total"


@narrow("softmax", (4, 65536), "bf16", {"x": times(0.1)})
class RowTotalInStorage(Online, NarrowSum):
    """The sum of exponentials is rounded to the input's type after each block of a row."""

    narrowed = "total"


@narrow("attention_backward", (1, 1, 1, 8192, 8, 8), "bf16", {"q": 0, "dy": times(0.01, 1.2)})
class ValueGradientAddedInStorage(Tiled, NarrowSum):
    """Each tile of queries adds its part of dV to a 16-bit tensor."""

    narrowed = "dv"


@narrow("layer_norm_backward", (4096, 16), "bf16", {"dy": ONE_SIGN})
class BiasGradientAddedInStorage(Online, NarrowSum):
    """Each block of rows adds its part of the bias's gradient to a 16-bit total."""

    narrowed = "dbias"


@narrow("linear_backward_weights", (4, 1024, 16, 8), "f16")
class TokenPanelsAddedInStorage(Online, NarrowSum):
    """The weight gradient goes through its 16-bit output between panels of tokens."""

    narrowed = "product"


@narrow("matmul", (4, 2048, 32), "bf16")
class SplitSharesInStorage(SplitKeys):
    """With few rows and a long depth, the shares of a split sum are exchanged in the input's type."""

    def dot(self, a: Array, b: Array) -> Array:
        y = super().dot(a, b)
        return self.narrow(y) if a.shape[-2] <= 8 and a.shape[-1] >= 256 else y


@narrow("attention", (1, 2, 2, 32, 96, 32), "bf16", {"q": times(8)})
class ScoresInStorage(Flash):
    """Scores are rounded to the input's type before the softmax."""

    def logits(self, rows: slice, keys: slice) -> Array:
        return self.narrow(super().logits(rows, keys))


@narrow("attention", (1, 2, 2, 32, 96, 32), "f16")
class WeightsAlwaysInBfloat(Online):
    """The weights go through bf16 on their way to V, whatever the input's type."""

    def keep(self, x: Array) -> Array:
        return through(BF16, x)


@narrow("attention_backward", (1, 2, 2, 32, 48, 16), "f16", {"q": times(1, 3), "k": times(1, 3)})
class SavedLogSumInStorage(Flash):
    """The gradient rebuilds its weights from a log-sum-exp that was saved in the input's type."""

    def recompute(self, s: Array, state: Partial) -> Array:
        return self.exp(s - self.origin(self.narrow(self.log_sum_exp(state))))


@narrow("rms_norm", (4, 64), "f16", {"x": times(200)})
class SquaresInStorage(TwoPass):
    """Elements are squared before they are widened, which overflows f16."""

    def mean_square(self, x: Array) -> Array:
        return self.mean(self.narrow(x * x))


@narrow("layer_norm", (8, 128), "bf16", {"x": times(1, 30)})
class MeanInStorage(TwoPass):
    """The mean is rounded to the input's type before it is subtracted."""

    def moments(self, x: Array) -> tuple[Array, Array]:
        mean, variance = super().moments(x)
        return self.narrow(mean), variance


@narrow("linear_backward_data", (16, 32, 64))
class OperandsCutToTenBits(Tiled):
    """Float32 operands lose their low 13 bits, as in TF32, though nobody asked."""

    def dot(self, a: Array, b: Array) -> Array:
        return super().dot(keep_bits(a, 0xFFFFE000), keep_bits(b, 0xFFFFE000))


@narrow("scaled_matmul", (8, 4096, 8), "fp8", {"a": abs, "b": abs}, block="row")
class ShortAccumulatorNeverPromoted(InOrder):
    """The whole depth is summed in an accumulator of 14 bits that cuts toward zero."""

    def accumulate(self, so_far: Array, part: Array, role: str) -> Array:
        return keep_bits(so_far + part, 0xFFFFFC00)


@narrow("softmax_backward", (8, 100))
class QuadraticExponential(Exp2):
    """2^x comes from a quadratic, good to 9 bits, in float32 too."""

    def exp(self, x: Array) -> Array:
        power = np.maximum(x * np.float32(np.log2(np.e)), -200)
        rest = power - np.floor(power)
        return np.asarray(np.exp2(np.floor(power)) * (1 + rest * (0.6602 + 0.3398 * rest)))


@narrow("rms_norm_backward", (8, 96))
class RootEstimateNotRefined(Tiled):
    """The 12-bit hardware estimate of the inverse root is used without a Newton step."""

    def inverse_root(self, variance: Array, eps: float) -> Array:
        return keep_bits(super().inverse_root(variance, eps), 0xFFFFF000, 0x800)
