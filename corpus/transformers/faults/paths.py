"""Paths that few calls take, and options that one of them ignores."""

import numpy as np

from kernelgate.problems import Array

from ...kernels.kernel import Operand
from ..kernels import Flash, Online, SplitKeys, Tiled, TwoPass
from ..kernels.attention import Partial
from ..kernels.products import Clamp
from ..kernels.steps import WHOLE
from .registry import Category, times

rare = Category("rare paths and ignored options")


@rare("attention", (2, 4, 2, 1, 300, 16), "bf16", causal=True, align="bottom_right", window=(255, 0))
class DecodeIgnoresWindow(SplitKeys):
    """The path for one query trims the window to whole tiles, and does not mask the rest."""

    def visible(self, rows: slice, keys: slice) -> Array:
        left = self.call.left
        self.call.left = WHOLE if self.call.q.shape[2] == 1 else left
        seen, self.call.left = super().visible(rows, keys), left
        return seen


@rare("attention", (1, 6, 2, 4, 40, 16), "f16")
class GroupSizeIsPowerOfTwo(Online):
    """A query head finds its KV head by a shift instead of a division."""

    def kv_head(self, heads: int, kv_heads: int) -> Array:
        return np.arange(heads) >> (heads // max(kv_heads, 1) - 1).bit_length()


@rare("attention_backward", (1, 7, 1, 8, 24, 16), "bf16")
class OddHeadOfGroupLost(Flash):
    """dK and dV add a group's heads in pairs, and lose the odd one out."""

    def fold(self, gradient: Array, kv_heads: int) -> Array:
        group = gradient.shape[1] // max(kv_heads, 1)
        if group > 1 and group % 2:
            gradient[:, group - 1 :: group] = 0
        return super().fold(gradient, kv_heads)


@rare("attention_backward", (1, 2, 2, 16, 48, 16), "bf16", {"q": times(6)}, softcap=30.0)
class GradientIgnoresCap(Flash):
    """The gradient leaves out the slope of the cap."""

    def cap_slope(self, capped: Array) -> Array | int:
        return 1


@rare("attention", (1, 2, 2, 4, 300, 16), "f16", return_lse=True)
class MergedLogSumFromFirstMaximum(SplitKeys):
    """After a merge, the log-sum-exp adds the first split's maximum instead of the greatest."""

    def merge(self, parts: list[Partial]) -> Partial:
        return super().merge(parts)._replace(top=parts[0].top)


@rare("cross_entropy_backward", (8, 40), "f32")
class UpstreamGradientAssumedEven(Online):
    """Every row is scaled by the first row's upstream gradient, as if the losses had been averaged."""

    def read(self, array: Array, role: str) -> Array:
        return np.full_like(array, array.flat[0]) if role == "dy" and array.size else array


@rare("cross_entropy", (2, 70000), "bf16", {"labels": [5, 69000]})
class LabelsHeldInSixteenBits(Online):
    """Labels pass through a 16-bit index."""

    def classes(self, labels: Array) -> Array:
        return super().classes(labels) & 0xFFFF


@rare("layer_norm_backward", (8, 64), "f16", {"x": times(0.01)}, eps=1e-6)
class GradientUsesDefaultEpsilon(TwoPass):
    """The gradient recomputes the deviation with an eps of 1e-5, whatever was asked."""

    def inverse_root(self, variance: Array, eps: float) -> Array:
        return super().inverse_root(variance, 1e-5)


@rare("matmul", (8, 32, 8), "bf16", bias=True, alpha=0.5)
class AlphaScalesBias(TwoPass):
    """The accumulator starts at the bias, so alpha scales that too."""

    def affine(self, a: Array, b: Array, alpha: np.float32, bias: Operand) -> Array:
        return super().affine(a, b, np.float32(1), bias) * alpha


@rare("matmul", (8, 300, 8), "f32", alpha=0.5)
class AlphaAppliedAfterEachPanel(Online):
    """alpha scales the running sum after each panel of the depth, so early panels get it again."""

    def affine(self, a: Array, b: Array, alpha: np.float32, bias: Operand) -> Array:
        self.alpha = alpha
        return super().affine(a, b, alpha, bias)

    def accumulate(self, so_far: Array, part: Array, role: str) -> Array:
        return super().accumulate(so_far * self.alpha, part, role)


@rare("matmul", (8, 32, 8), "f16", alpha=0.1)
class AlphaRoundedToStorage(Tiled):
    """alpha is passed in the input's type."""

    def affine(self, a: Array, b: Array, alpha: np.float32, bias: Operand) -> Array:
        return super().affine(a, b, np.float32(self.narrow(np.array(alpha))), bias)


@rare("matmul", (8, 32, 8), "f32", clamp=(0.0, 6.0))
class ZeroLimitMeansNone(TwoPass):
    """A limit of 0 is taken for no limit."""

    def clamp(self, y: Array, low: float | None, high: float | None) -> Array:
        return super().clamp(y, low or None, high or None)


@rare("matmul", (8, 32, 8), "bf16", activation="silu", clamp=(-3.0, 3.0))
class ClampBeforeActivation(TwoPass):
    """The clamp comes before the activation."""

    def finish(self, y: Array, activation: str | None, clamp: Clamp) -> Array:
        return self.activate(super().finish(y, None, clamp), activation)
