"""Formulas that hold near zero, and fail when the data is large, small or shifted."""

import numpy as np

from kernelgate.problems import Array

from ..kernels import Exp2, LaggingMaximum, Online, SplitKeys, TwoPass
from ..kernels.attention import Partial
from .registry import Category, put, times

ranges = Category("range and offset")

SMALL = (1, 2, 2, 8, 200, 16)


@ranges("softmax", (4, 50), "f32", {"x": times(1, 100)})
class MaximumNotSubtracted(TwoPass):
    """The exponentials are taken of the inputs as they are."""

    def maximum(self, x: Array) -> Array:
        return np.zeros_like(super().maximum(x))


@ranges("log_softmax", (4, 50), "f32", {"x": times(1, -200)})
class RowMaximumStartsAtZero(Online):
    """The running maximum starts at 0, so a row far below it underflows."""

    def maximum(self, x: Array) -> Array:
        return np.asarray(np.maximum(super().maximum(x), 0))


@ranges("attention", SMALL, "f32", {"q": put(np.s_[..., 0], 500), "k": put(np.s_[..., 0], -500)})
class ScoreMaximumHasFloor(Online):
    """The running maximum of the scores starts at -50,000 instead of -inf."""

    def raised(self, top: Array, tile_top: Array) -> Array:
        return np.asarray(np.maximum(super().raised(top, tile_top), -5e4))


@ranges("log_softmax", (4, 50), "f32", {"x": times(40)})
class LogarithmOfSoftmax(TwoPass):
    """The logarithm is taken of probabilities that have already underflowed."""

    def log_probabilities(self, x: Array) -> Array:
        return self.log(self.probabilities(x))


@ranges("cross_entropy", (16, 50), "bf16", {"logits": times(12)})
class ProbabilityHasFloor(TwoPass):
    """The label's probability is kept above 1e-12, which caps the loss."""

    def log_probabilities(self, x: Array) -> Array:
        return np.asarray(np.maximum(super().log_probabilities(x), np.float32(np.log(1e-12))))


@ranges("cross_entropy_backward", (4, 3000), "f32", {"logits": put(np.s_[:, 2500], 120)})
class MaximumOfFirstBlockOnly(TwoPass):
    """The maximum of the first 1,024 logits stands for that of the row."""

    def maximum(self, x: Array) -> Array:
        return super().maximum(x[..., :1024])


class OnePassVariance(TwoPass):
    def moments(self, x: Array) -> tuple[Array, Array]:
        mean = self.mean(x)
        return mean, self.mean_square(x) - mean * mean


@ranges("layer_norm", (8, 64), "f32", {"x": times(1, 1000)})
class VarianceFromRawMoments(OnePassVariance):
    """The variance is the mean square less the squared mean."""


@ranges("layer_norm_backward", (8, 64), "f16", {"x": times(1, 1000)})
class ClippedRawMomentsInGradient(OnePassVariance):
    """The gradient recomputes the variance from raw moments, and hides a negative one."""

    def inverse_root(self, variance: Array, eps: float) -> Array:
        return super().inverse_root(np.maximum(variance, 0), eps)


@ranges("rms_norm", (4, 64), "bf16", {"x": times(1e-3)})
class EpsilonOutsideRoot(TwoPass):
    """eps is added to the root instead of under it."""

    def inverse_root(self, variance: Array, eps: float) -> Array:
        return np.asarray(1 / (np.sqrt(variance) + np.float32(eps)))


@ranges("attention", SMALL, "f16", {"q": put(np.s_[..., 0], 8), "k": put(np.s_[:, :, 150, 0], 9)})
class LagOverflowsWeights(LaggingMaximum):
    """The maximum may lag by 16 before a rescale, which is more than f16 weights can hold."""

    lag = 16


@ranges("attention", SMALL, "bf16", {"q": put(np.s_[..., 0], 20), "k": put(np.s_[..., 0], 20)})
class SplitsMergedWithoutMaximum(SplitKeys):
    """Each split is weighted by the exponential of its own maximum, with nothing subtracted."""

    def merge(self, parts: list[Partial]) -> Partial:
        zero = np.zeros_like(parts[0].top)
        return super().merge(
            [Partial(zero, p.total * self.exp(p.top), p.values * self.exp(p.top)) for p in parts]
        )


@ranges("attention", SMALL, "f32", {"q": times(100)}, softcap=5.0)
class CapOverflows(Exp2):
    """The cap's tanh is a quotient of exponentials, which is inf / inf for a large score."""

    def tanh(self, x: Array) -> Array:
        return np.asarray(np.expm1(2 * x) / (self.exp(2 * x) + 1))


@ranges("matmul", (8, 32, 8), "f32", {"a": times(20)}, activation="silu")
class SiluOverflows(TwoPass):
    """SiLU's sigmoid is exp(x) / (1 + exp(x))."""

    def sigmoid(self, x: Array) -> Array:
        return np.asarray(self.exp(x) / (1 + self.exp(x)))
