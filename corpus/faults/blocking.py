"""Faults in how work is cut up and dispatched: tails, thresholds, empty axes and options."""

import numpy as np

from kernelgate.problems import DTYPES, Array, Axis, Problem

from ..kernels import Blocked, Kernel
from ..kernels.steps import PADDING
from .registry import Category

tails = Category("channel and group tails")
dispatch = Category("dispatch thresholds")
empty = Category("empty axes")
options = Category("ignored options, swapped axes")


@tails("conv", "mb2ic8oc31_ih6kh3")
class TailMaskOneLaneShort(Kernel):
    """After a full block of 16 output channels, the mask for a tail of 15 lacks its last lane."""

    def matmul(self, a: Array, b: Array) -> Array:
        y = super().matmul(a, b)
        if y.shape[1] > 16 and y.shape[1] % 16 == 15:
            y[:, -1] = 0
        return y


@tails("linear", "mb8ic1027oc16")
class UnrolledLoopHasNoRemainder(Blocked):
    """The loop for more than 64 input channels is unrolled by 8 and has no remainder."""

    def blocks(self, terms: int) -> list[slice]:
        return [slice(terms // 8 * 8)] if terms > 64 else super().blocks(terms)


@tails("linear", "mb8ic33oc16", "bf16")
class OddChannelHasNoPair(Blocked):
    """bf16 weights are packed in pairs of input channels; above one block, an odd last one is lost."""

    def blocks(self, terms: int) -> list[slice]:
        paired = self.dtype == DTYPES["bf16"] and terms > 32
        return [slice(terms // 2 * 2)] if paired else super().blocks(terms)


@tails("linear", "mb8ic2112oc16")
class PassesDropTrailingBlocks(Blocked):
    """Above 2048 channels, four passes each take a quarter of the blocks of 64, rounded down."""

    def blocks(self, terms: int) -> list[slice]:
        if terms <= 2048:
            return super().blocks(terms)
        size = -(-terms // 64) // 4 * 64
        return [slice(start, start + size) for start in range(0, 4 * size, size)]


@tails("conv_backward_weights", "g2mb2ic10oc4_ih6kh3")
class TileGuardUsesAllChannels(Kernel):
    """A partial tile of 4 is guarded by C, not C / groups, and overwrites the next filter's first weights."""

    def backward_weights(self, x: Array, dy: Array) -> Array:
        dw, groups = super().backward_weights(x, dy), self.problem.groups
        channels, filters = dw.shape[1], len(dw) // groups
        if groups > 1 and channels > 4 and channels % 4:
            strayed = super().backward_weights(np.roll(x, -channels, axis=1), dy)
            last = len(dw) - filters
            dw[1 : last + 1, : -channels % 4] = strayed[:last, : -channels % 4]
        return dw


@tails("conv", "g4mb2ic12oc12_ih6kh3", bias=True)
class NarrowGroupsShareBias(Kernel):
    """Groups of 2 to 7 channels that share a vector all read the first group's bias."""

    def affine(self, w: Array, columns: Array, bias: Array | None) -> Array:
        if bias is not None and 1 < w.shape[1] < 8:
            bias = np.tile(bias[: w.shape[1]], len(w))
        return super().affine(w, columns, bias)


@tails("conv_backward_data", "g8mb2ic8oc16_ih6kh3")
class DepthwiseMultiplierInterleaved(Kernel):
    """Depthwise with a channel multiplier maps channel k to input k % groups, not k / multiplier."""

    def backward_data(self, dy: Array, w: Array) -> Array:
        if w.shape[1] == 1:
            order = np.argsort(np.arange(len(w)) % self.problem.groups, kind="stable")
            dy, w = dy[:, order], w[order]
        return super().backward_data(dy, w)


@tails("max_pool", "mb2ic49_ih6kh2sh2", layouts={"x": "channels_last"})
class LeftoverBlockRereadsPrevious(Kernel):
    """Channels last, three blocks of 16 go in one call; the leftover call forgets to advance."""

    def read(self, array: Array, role: str) -> Array:
        if role != "x" or array.shape[1] < 48 or array.strides[1] != array.itemsize:
            return array
        channels = np.arange(array.shape[1])
        return array[:, np.where(channels >= len(channels) // 48 * 48, channels - 48, channels)]


@tails("avg_pool", "mb2ic8_ih4kh2_iw26kw2")
class LoneColumnAfterFullBlocks(Kernel):
    """Width advances by 24 outputs; a remainder of one repeats the column before it."""

    def positions(self, axis: Axis, number: int) -> Array:
        positions = super().positions(axis, number)
        if number == self.problem.rank - 1 and axis.output > 24 and axis.output % 24 == 1:
            positions[:, -1] -= axis.stride
        return positions


@tails("conv_backward_bias", "mb2ic1oc21_ih5kh1")
class OverlappingTailAddsTwice(Kernel):
    """The channel tail steps back to fill a vector of 16, and adds to the overlap a second time."""

    def backward_bias(self, dy: Array) -> Array:
        db = super().backward_bias(dy)
        if len(db) > 16 and len(db) % 16:
            db[-16 : len(db) // 16 * 16] *= 2
        return db


@dispatch("linear", "mb128ic16oc16", activation="relu")
class LargeBatchSkipsActivation(Kernel):
    """From 128 rows on, the work goes to a plain GEMM that has no activation."""

    def activate(self, z: Array, activation: str | None) -> Array:
        return z if self.problem.batch >= 128 else super().activate(z, activation)


@dispatch("linear", "mb1ic32oc256", bias=True)
class VectorPathSkipsBias(Kernel):
    """One row times at least 256 outputs takes a matrix-vector path that has no bias."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        return super().dense(x, w, None if len(x) == 1 and len(w) >= 256 else bias)


@dispatch("max_pool", "mb1ic1_ih260kh2sh2")
class PixelOffsetsInSixteenBits(Kernel):
    """The table of offsets is unsigned 16-bit, which wraps above 65,536 pixels a channel."""

    def offsets(self) -> Array:
        offsets = super().offsets()
        return np.where(offsets == PADDING, PADDING, offsets & 0xFFFF)


@dispatch("conv", "mb1ic32oc32_ih9kh3dh1")
class WideThreeByThreeIgnoresDilation(Kernel):
    """The 3x3 stride-1 path, taken from 32 channels on each side, does not check the dilation."""

    def positions(self, axis: Axis, number: int) -> Array:
        p, positions = self.problem, super().positions(axis, number)
        if p.kernel_size == (3, 3) and p.stride == (1, 1) and min(p.w_shape[:2]) >= 32:
            return np.asarray(np.add.outer(np.arange(3), positions[0]))
        return positions


@dispatch("conv_backward_weights", "mb1ic4oc4_ih5kh1_iw56kw1")
class RowPairsOverrunOddHeight(Kernel):
    """A 1x1 filter on rows of 56 or more takes two rows a call; an odd last row is counted twice."""

    def backward_weights(self, x: Array, dy: Array) -> Array:
        p = self.problem
        if p.rank == 2 and p.taps == 1 and p.output_size[1] >= 56 and p.output_size[0] % 2:
            dy[:, :, -1] *= 2
        return super().backward_weights(x, dy)


@dispatch("conv_backward_data", "mb1ic4oc520_ih4kh3ph1")
class SecondPassOverwrites(Blocked):
    """Above 512 output channels a second pass is needed, and it overwrites the first."""

    def blocks(self, terms: int) -> list[slice]:
        return [slice(max(terms - 1, 0) // 512 * 512, terms)]


@dispatch("avg_pool_backward", "mb33ic32_ih2kh2")
class GridLimitedToThousandPlanes(Kernel):
    """The launch grid is capped at 1024 (image, channel) planes, with no loop over the rest."""

    def spread(self, dy: Array, with_padding: bool) -> Array:
        dy.reshape(-1, dy.shape[2])[1024:] = 0
        return super().spread(dy, with_padding)


@dispatch("max_pool", "mb2ic8_ih34kh17sh17", values={"x": np.arange(34 * 34)}, return_indices=True)
class IndicesPassThroughOneByte(Kernel):
    """Indices are kept in one byte even for windows of more than 256 taps."""

    def maximum(self, x: Array) -> tuple[Array, Array]:
        y, taps = super().maximum(x)
        return y, taps & 0xFF


@empty("conv", "mb0ic8oc8_ih6kh3", threads=2)
class EmptyBatchDividesByZero(Kernel):
    """The thread count is capped by the batch, and then divided by."""

    def begin(self, problem: Problem, first: Array, threads: int | None) -> None:
        super().begin(problem, first, threads)
        self.images_per_thread = problem.batch // min(self.threads, problem.batch)


@empty("linear", "mb4ic0oc16", bias=True)
class NoInputsNoBias(Kernel):
    """With no input channel an early exit returns zeros, not the bias."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        return super().dense(x, w, bias if x.shape[1] else None)


@empty("conv_backward_weights", "mb0ic8oc8_ih6kh3")
class EmptyBatchLeavesGradient(Kernel):
    """An empty batch returns early, and leaves the weight gradient unwritten."""

    def write(self, out: Array, y: Array) -> None:
        if self.problem.batch:
            super().write(out, y)


@empty("conv_backward_data", "mb2ic8oc0_ih6kh3")
class NoFiltersLeavesGradient(Kernel):
    """With no output channel the loop that would write the input gradient never runs."""

    def write(self, out: Array, y: Array) -> None:
        if self.problem.out_channels:
            super().write(out, y)


@empty("max_pool", "mb2ic8_ih4kh2_iw0kw2pw1")
class EmptyImageGivesZero(Kernel):
    """An empty spatial axis with padding takes an early exit that returns 0, not -inf."""

    def maximum(self, x: Array) -> tuple[Array, Array]:
        y, taps = super().maximum(x)
        return (y if x.size else np.zeros_like(y)), taps


@options("conv", "mb2ic4oc4_id7kd2dd1_ih5kh2_iw4kw2")
class DepthDilationIgnored(Kernel):
    """The depth axis of a 3-D problem is never dilated."""

    def positions(self, axis: Axis, number: int) -> Array:
        positions = super().positions(axis, number)
        if self.problem.rank == 3 and number == 0:
            return np.asarray(np.add.outer(np.arange(axis.kernel), positions[0]))
        return positions


@options("avg_pool_backward", "mb2ic8_iw9kw3pw1", count_include_pad=False)
class OneAxisWrapperDropsFlag(Kernel):
    """The 1-D wrapper does not pass count_include_pad on."""

    def divisors(self, with_padding: bool) -> Array:
        return super().divisors(with_padding or self.problem.rank == 1)


@options("conv_backward_data", "mb2ic8oc8_ih7kh2_iw8kw3")
class FilterRowsUseHeightAsPitch(Kernel):
    """A tap is found at r * R + s, not r * S + s, which is the same for square filters."""

    def backward_data(self, dy: Array, w: Array) -> Array:
        if w.ndim == 4 and w.size:
            rows, columns = np.indices(w.shape[2:])
            w = w.reshape(*w.shape[:2], -1).take(rows * w.shape[2] + columns, axis=2, mode="wrap")
        return super().backward_data(dy, w)


@options("avg_pool", "mb2ic8_ih6kh2sh2", multiply="per_channel", add="per_channel")
class AddsBeforeMultiplying(Kernel):
    """The two binary post-ops run in the wrong order."""

    def binary_ops(self, y: Array, multiply: Array | None, add: Array | None) -> Array:
        return super().binary_ops(super().binary_ops(y, None, add), multiply, None)


@options("max_pool", "mb2ic8_iw9kw3sw2pw1", return_indices=True)
class IndicesCountFromClippedWindow(Kernel):
    """Indices count from the first real tap, not from the window's corner in the padding."""

    def maximum(self, x: Array) -> tuple[Array, Array]:
        y, taps = super().maximum(x)
        return y, taps - (self.offsets() != PADDING).argmax(axis=0)
