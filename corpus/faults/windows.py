"""Faults in where windows lie: ceil_mode, padding, degenerate windows and strides."""

from dataclasses import replace
from math import gcd

import numpy as np

from kernelgate.problems import Array, Axis

from ..kernels import Kernel
from ..kernels.steps import PADDING
from .registry import Category

ceil_mode = Category("ceil_mode")
padding = Category("padding")
degenerate = Category("degenerate windows")
strides = Category("strides")


def rounded_up(axis: Axis) -> int:
    return -(-(axis.padded - axis.extent) // axis.stride) + 1


@ceil_mode("max_pool", "mb2ic8ceil1_ih5kh2sh2ph1")
class ExtraWindow(Kernel):
    """ceil_mode keeps a last window that starts past the input."""

    def outputs(self, axis: Axis) -> int:
        return rounded_up(axis) if axis.ceil_mode else axis.output


@ceil_mode("avg_pool", "mb2ic8ceil1_ih6kh3sh2ph1")
class DropRuleForgetsPadding(Kernel):
    """The test for a window past the input leaves out the leading padding, and drops a real one."""

    def outputs(self, axis: Axis) -> int:
        if not axis.ceil_mode:
            return axis.output
        return min(axis.output, rounded_up(axis) - ((rounded_up(axis) - 1) * axis.stride >= axis.size))


@ceil_mode("avg_pool", "mb2ic8ceil1_ih4kh3sh2ph1")
class OverhangCounted(Kernel):
    """With padding counted, a window that overhangs the padded edge divides by all its taps."""

    def counted(self, axis: Axis, number: int, with_padding: bool) -> Array:
        counts = super().counted(axis, number, with_padding)
        return np.full_like(counts, axis.kernel) if with_padding else counts


@ceil_mode("max_pool_backward", "mb2ic8ceil1_id5kd2sd2_ih4kh2sh2_iw4kw2sw2")
class DepthLoopRoundsDown(Kernel):
    """The 3-D backward pass rounds its depth count down, so the overhanging window has no gradient."""

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        inside = super().inside(axis, number, positions)
        if self.problem.rank == 3 and number == 0:
            inside[:, (axis.padded - axis.extent) // axis.stride + 1 :] = False
        return inside


@ceil_mode("avg_pool_backward", "mb2ic8ceil1_ih7kh4sh3ph2eh0")
class PaddedEdgeAssumedSymmetric(Kernel):
    """Counted padding stops at the leading pad's distance past the input, not the trailing pad's."""

    def counted(self, axis: Axis, number: int, with_padding: bool) -> Array:
        if not (with_padding and axis.ceil_mode):
            return super().counted(axis, number, with_padding)
        return np.asarray((self.positions(axis, number) < axis.size + axis.before).sum(axis=0))


@padding("conv_backward_weights", "mb2ic8oc8_ih6kh3ph0_iw6kw3pw1")
class PadsOnlyIfBothAxesDo(Kernel):
    """The zero-bordered copy is made only if both axes are padded."""

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        if self.problem.rank == 2 and (0, 0) in self.problem.padding:
            return np.ones(positions.shape, bool)
        return super().inside(axis, number, positions)


@padding("conv_backward_weights", "mb3ic8oc8_ih12kh3ph1", threads=2)
class PaddedPitchOnUnpaddedInput(Kernel):
    """The path for large images and a batch unlike the thread count steps by the padded row length."""

    def pitch(self, axis: Axis) -> int:
        flat_path = min(self.problem.output_size) > 10 and self.problem.batch != self.threads
        return axis.padded if flat_path else axis.size


@padding("conv", "mb2ic8oc8_ih9kh3ph-1eh0")
class NegativePaddingClamped(Kernel):
    """Negative leading padding is taken as 0 when windows are placed."""

    def positions(self, axis: Axis, number: int) -> Array:
        return super().positions(axis, number) + min(axis.before, 0)


@padding("max_pool", "mb2ic8ceil1_ih9kh3sh2ph0eh-1")
class CroppedEndStillRead(Kernel):
    """An overhanging window reads the elements that negative trailing padding removed."""

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        return (positions >= 0) & (positions < axis.size)


@padding("conv", "mb2ic8oc8_ih9kh3dh1ph3")
class FirstTapRoundsDown(Kernel):
    """Taps to skip are padding / dilation rounded down, so one reads the end of the row above."""

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        inside = super().inside(axis, number, positions)
        if number == self.problem.rank - 1 and axis.before % axis.dilation:
            inside[:, 0] |= (-axis.dilation < positions[:, 0]) & (positions[:, 0] < 0)
        return inside


@padding("conv_backward_data", "mb2ic8oc8_ih8kh3ph3")
class TransposedPaddingClamped(Kernel):
    """The transposed convolution's padding, extent - 1 - padding, is not allowed below 0."""

    def positions(self, axis: Axis, number: int) -> Array:
        return super().positions(axis, number) + max(axis.before - (axis.extent - 1), 0)


@degenerate("max_pool_backward", "mb1ic3_ih1kh2dh1ph1_iw1kw1")
class EmptyWindowFeedsNextChannel(Kernel):
    """A window with no input element sends its gradient one past the end of its channel."""

    def route(self, dy: Array, taps: Array) -> Array:
        dx = super().route(dy, taps)
        empty = (self.offsets() == PADDING).all(axis=0)
        if dx.size and empty.any():
            channel = dx[0, 0].size
            dx = dx.copy()
            dx.reshape(-1)[channel::channel] += dy[:, :, empty].sum(axis=2).ravel()[:-1]
        return dx


@degenerate("avg_pool", "mb2ic8_ih5kh2ph2", count_include_pad=False)
class EmptyWindowDividesByZero(Kernel):
    """The average of a window with no input element is 0 / 0."""

    def divide(self, values: Array, divisors: Array) -> Array:
        return np.asarray(values / divisors)


@degenerate("conv", "mb2ic8oc8_ih5kh2ph2", bias=True)
class EmptyWindowLosesBias(Kernel):
    """The bias is loaded with the first real tap, so a window wholly in the padding has none."""

    def forward(self, x: Array, w: Array, bias: Array | None) -> Array:
        reached = (self.offsets() != PADDING).any(axis=0).reshape(self.problem.output_size)
        return np.where(reached, super().forward(x, w, bias), 0)


@degenerate("conv_backward_weights", "mb2ic8oc8_ih2kh7ph3_iw8kw3pw1")
class PrologueOutrunsShortImage(Kernel):
    """The prologue loads kernel - 1 - padding rows even where the image has fewer."""

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        loaded = (positions >= axis.size) & (positions < axis.kernel - 1 - axis.before)
        return super().inside(axis, number, positions) | (loaded & (number == 0))


@degenerate("avg_pool", "mb2ic8_ih3kh5ph1")
class GlobalShortcutIgnoresPadding(Kernel):
    """A single window larger than the input is taken for global pooling, which counts no padding."""

    def divisors(self, with_padding: bool) -> Array:
        whole = all(axis.output == 1 and axis.kernel >= axis.size for axis in self.problem.axes)
        return super().divisors(with_padding and not whole)


@strides("conv_backward_weights", "mb2ic4oc4_ih61kh3sh2_iw9kw3sw1")
class RowBlocksUseColumnStride(Kernel):
    """Above 28 output rows, each block's first row is placed with the horizontal stride."""

    def positions(self, axis: Axis, number: int) -> Array:
        positions = super().positions(axis, number)
        if number == self.problem.rank - 2 and axis.output > 28:
            positions += np.arange(axis.output) // 28 * 28 * (self.problem.stride[-1] - axis.stride)
        return positions


@strides("conv", "mb2ic8oc8_ih7kh1sh2_iw7kw1sw1")
class PointwiseChecksOneStride(Kernel):
    """The 1x1 shortcut checks only the innermost stride before it treats the image as one row."""

    def offsets(self) -> Array:
        p, offsets = self.problem, super().offsets()
        if p.taps == 1 and p.stride[-1] == 1 and not np.any(p.padding):
            return np.arange(offsets.size)[None]
        return offsets


@strides("conv_backward_weights", "mb2ic8oc8_ih7kh1sh2")
class PackedRowsRoundDown(Kernel):
    """A strided 1x1 packs size / stride rows, rounded down, and loses the last."""

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        inside = super().inside(axis, number, positions)
        if self.problem.taps == 1 and min(self.problem.stride) > 1 and number == 0:
            inside &= positions < axis.size // axis.stride * axis.stride
        return inside


@strides("conv_backward_weights", "mb2ic8oc8_ih8kh3sh2ph1", threads=2)
class RimAvoidanceIgnoresStride(Kernel):
    """A small padded 3x3 with one image a thread skips the last tap's last row, real at stride 2."""

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        p, inside = self.problem, super().inside(axis, number, positions)
        rim = p.kernel_size == (3, 3) and p.padding == ((1, 1), (1, 1))
        if rim and p.output_size[0] <= 7 and p.batch == self.threads:
            inside[-1, -1] = False
        return inside


@strides("conv_backward_data", "mb2ic8oc8_ih11kh3sh2dh1")
class PhasesAssumeCoprimeDilation(Kernel):
    """The split into stride phases loses a factor that the stride and the dilation share."""

    def positions(self, axis: Axis, number: int) -> Array:
        reduced = replace(axis, dilation=axis.dilation // gcd(axis.stride, axis.dilation))
        return super().positions(reduced, number)[:, : axis.output]


@strides("max_pool_backward", "mb2ic8_ih12kh2sh2dh1")
class DilatedWindowsAssumedDisjoint(Kernel):
    """With kernel <= stride, gradients are stored and not added, though dilated windows overlap."""

    def accumulate(self, so_far: Array, term: Array) -> Array:
        if all(axis.kernel <= axis.stride for axis in self.problem.axes):
            return np.where(term != 0, term, so_far)
        return super().accumulate(so_far, term)
