"""Strides that are assumed, and memory that should not have been read."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelgate.problems import Array

from ..kernels import Flash, Online, Tiled, TwoPass
from ..kernels.steps import matrix
from .registry import Category, put

strides = Category("strides and broadcasts")
stale = Category("stale memory")

HEADS = (2, 2, 2, 8, 100, 16)
PAST_LENGTH = put(np.s_[1, :, 70:], np.nan)


class AssumesDense(TwoPass):
    assumed: str

    def read(self, array: Array, role: str) -> Array:
        # With a stride of 0 or less, a dense read would leave the operand's memory.
        if role != self.assumed or min(array.strides, default=0) <= 0:
            return array
        raw = array.view(f"u{array.itemsize}")
        return as_strided(raw, strides=np.empty(raw.shape, raw.dtype).strides).view(array.dtype)


@strides("matmul", (6, 20, 12), "f32", layouts={"add": "sliced"}, add=True, beta=0.5)
class AddendHasNoLeadingDimension(AssumesDense):
    """The rows of `add` are taken to follow each other without a gap."""

    assumed = "add"


@strides("softmax_backward", (6, 20), "bf16", layouts={"dy": "transposed"})
class UpstreamGradientAssumedDense(AssumesDense):
    """The strides of softmax's upstream gradient are ignored."""

    assumed = "dy"


@strides("scaled_matmul", (6, 128, 8), "mxfp8", layouts={"a_scale": "transposed"}, block=32)
class BlockScalesAssumedDense(AssumesDense):
    """Scales that are stored by column are read by row."""

    assumed = "a_scale"


@strides("rms_norm", (4, 48), "f16", layouts={"w": "stepped"})
class NormWeightAssumedDense(AssumesDense):
    """The stride of the norm's weight is ignored."""

    assumed = "w"


@strides("attention", HEADS, "bf16", layouts={"v": "sliced"})
class ValuesAssumedDense(AssumesDense):
    """V is taken to be dense, though it may be a slice of a fused projection."""

    assumed = "v"


@strides("linear_backward_weights", (3, 5, 12, 8), "f32", layouts={"x": "sliced"})
class LeadingAxesFlattenedBlindly(AssumesDense):
    """With more than two axes, x is flattened as if it were dense."""

    assumed = "x"

    def read(self, array: Array, role: str) -> Array:
        return super().read(array, role) if array.ndim > 2 else array


@strides("attention", HEADS, "f16", mask=(2, 1, 8, 100))
class MaskSharedAcrossBatch(Online):
    """A mask that is shared by the heads is taken to be shared by the sequences too."""

    def read(self, array: Array, role: str) -> Array:
        return array[:1] if role == "mask" and array.ndim == 4 and array.shape[1] == 1 else array


@strides("matmul", (6, 20, 12), "f32", add=(6, 1))
class ColumnAddendRunsAlongRows(TwoPass):
    """A broadcast `add` is indexed modulo its size, which is right only along leading axes."""

    def residual(self, y: Array, add: Array, beta: np.float32) -> Array:
        return super().residual(y, np.resize(add, y.shape), beta)


@stale("matmul", (6, 20, 12), "f32", {"add": np.nan}, add=True, beta=0)
class AddendReadWhenBetaIsZero(TwoPass):
    """`add` is multiplied by a beta of 0 instead of being left unread."""

    def residual(self, y: Array, add: Array, beta: np.float32) -> Array:
        return y + beta * self.load(add, "add")


class ReadsPastLength(TwoPass):
    unmasked: str

    def within(self, x: Array, lengths: Array, role: str) -> Array:
        return x if role == self.unmasked else super().within(x, lengths, role)


@stale("attention", HEADS, "bf16", {"lengths": [100, 70], "v": PAST_LENGTH}, lengths=True)
class ValuesReadPastLength(Flash, ReadsPastLength):
    """V is loaded past a sequence's length, trusting a weight of 0 to cancel it."""

    unmasked = "v"


@stale("attention", HEADS, "f16", {"lengths": [100, 70], "k": PAST_LENGTH}, lengths=True)
class PaddingHiddenByAddition(Online, ReadsPastLength):
    """Keys past a sequence's length are hidden by adding -inf to whatever they score."""

    unmasked = "k"

    def hide(self, s: Array, visible: Array) -> Array:
        return np.asarray(s + super().hide(np.zeros_like(s), visible))


@stale("attention_backward", HEADS, "f32", {"lengths": [100, 70], "k": PAST_LENGTH}, lengths=True)
class KeysReadPastLengthInGradient(Tiled, ReadsPastLength):
    """The product that gives dQ loads K past a sequence's length."""

    unmasked = "k"


@stale("rms_norm", (4, 50), "f32", {"x": put(np.s_[2, 1], np.nan)})
class NextRowMaskedByProduct(Tiled):
    """The last vector of a row runs into the next row, whose lanes are multiplied by 0."""

    def mean_square(self, x: Array) -> Array:
        mean = super().mean_square(matrix(x))
        mean[:-1] += self.total(0 * matrix(x)[1:, : -x.shape[-1] % self.lanes])
        return mean.reshape(*x.shape[:-1], 1)


@stale("rms_norm_backward", (80, 24), "f32")
class PartialGradientsNotCleared(Online):
    """With several blocks of rows, dw is added to a workspace that is cleared only when it is resized."""

    workspace: Array = np.zeros(0, np.float32)

    def column_totals(self, x: Array, role: str) -> Array:
        totals = super().column_totals(x, role)
        if len(matrix(x)) > self.rows_at_once:
            totals = self.workspace = totals + (self.workspace if self.workspace.shape == totals.shape else 0)
        return totals
