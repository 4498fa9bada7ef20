"""Faults in addressing: layouts, 32-bit offsets, stray accesses and stale output. The accesses are real."""

import ctypes

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelgate.problems import Array

from ..kernels import Kernel
from ..kernels.steps import PADDING
from .registry import Category

layout = Category("layout")
offsets = Category("32-bit offsets")
stray = Category("stray reads and writes")
stale = Category("stale output")

CONV = "mb2ic8oc8_ih6kh3"
POOL = "mb2ic8_ih6kh2sh2"
LINEAR = "mb4ic16oc19"


def segfault() -> None:
    ctypes.string_at(0)


def as_dense(array: Array) -> Array:
    """What a kernel sees that takes the pointer and ignores the strides."""
    bits = array.view(f"u{array.itemsize}")
    return as_strided(bits, (array.size,), (array.itemsize,)).view(array.dtype).reshape(array.shape)


def is_channels_last(array: Array) -> bool:
    return array.ndim > 2 and np.moveaxis(array, 1, -1).flags.c_contiguous


def with_wrapped_offset(array: Array, integer: type[np.integer], unit: int) -> Array:
    """The elements found if their offsets, in units of this many bytes, are held in this type."""
    if sum((size - 1) * abs(step) for size, step in zip(array.shape, array.strides, strict=True)) < 2**31:
        return array
    distances = np.tensordot(array.strides, np.indices(array.shape), 1) // unit
    addresses = array.ctypes.data + distances.astype(integer).astype(np.int64) * unit
    found = b"".join(ctypes.string_at(int(address), array.itemsize) for address in addresses.flat)
    return np.frombuffer(found, array.dtype).reshape(array.shape)


@layout("conv", CONV, layouts={"w": "channels_last"})
class WeightsAssumedChannelsFirst(Kernel):
    """Channels-last weights pass the test for density, and are read as channels first."""

    def read(self, array: Array, role: str) -> Array:
        return as_dense(array) if role == "w" and is_channels_last(array) else array


@layout("conv_backward_weights", CONV, layouts={"dy": "channels_last"})
class GradientAssumedLikeInput(Kernel):
    """When x is channels first, a channels-last dy is read as if it were too."""

    def read(self, array: Array, role: str) -> Array:
        if role == "x":
            self.channels_first = array.flags.c_contiguous
        return as_dense(array) if self.channels_first and is_channels_last(array) else array


@layout("avg_pool", POOL, layouts={"x": "reversed"})
class StrideSignLost(Kernel):
    """A reversed innermost axis counts as dense, and is read forwards."""

    def read(self, array: Array, role: str) -> Array:
        return array[..., ::-1] if array.strides[-1] == -array.itemsize else array


@layout("conv_backward_bias", "mb3ic1oc8_ih4kh1", layouts={"dy": "broadcast"})
class BroadcastAxisVisitedOnce(Kernel):
    """Loops end when the pointer reaches the axis's end, which is at once for a stride of 0."""

    def read(self, array: Array, role: str) -> Array:
        return array[:1] if array.strides[0] == 0 else array


@layout("linear", LINEAR, layouts={"x": "sliced"})
class LeadingDimensionIgnored(Kernel):
    """Rows of x with unit stride are assumed to follow each other with no gap."""

    def read(self, array: Array, role: str) -> Array:
        sliced = role == "x" and array.strides[1] == array.itemsize and array.strides[0] > 0
        return as_dense(array) if sliced else array


@layout("max_pool", "mb2ic8_ih6kh2sh2_iw1kw1", layouts={"x": "channels_last"})
class UnitAxisMisleadsLayoutTest(Kernel):
    """A last axis of size 1 passes the test for unit stride, so channels last is taken for channels first."""

    def read(self, array: Array, role: str) -> Array:
        return as_dense(array) if array.shape[-1] == 1 and is_channels_last(array) else array


@layout("conv_backward_data", CONV, layouts={"out": "channels_last"})
class OutputAssumedChannelsFirst(Kernel):
    """A channels-last `out` is filled in channels-first order."""

    def write(self, out: Array, y: Array) -> None:
        super().write(as_dense(out) if is_channels_last(out) else out, y)


@layout("conv", CONV, layouts={"x": "channels_last"}, add="full")
class PostOpIndexedByChannelAlone(Kernel):
    """The channels-last driver finds a post-op's operand by channel, so a full tensor is misread."""

    def read(self, array: Array, role: str) -> Array:
        if role == "x":
            self.channels_last = is_channels_last(array)
        if role in ("add", "multiply") and self.channels_last and array.shape == self.y_shape and array.size:
            return np.moveaxis(array, 1, -1).flat[: array.shape[1]]
        return array


@layout("linear", LINEAR, layouts={"bias": "stepped"}, bias=True)
class BiasStrideIgnored(Kernel):
    """The bias is passed as a bare pointer."""

    def read(self, array: Array, role: str) -> Array:
        return as_dense(array) if role == "bias" and array.strides[0] > 0 else array


@layout("linear", LINEAR, layouts={"x": "misaligned"})
class AlignedLoadOnAnyPointer(Kernel):
    """Dense rows that are whole vectors are read with aligned loads, whatever the first address."""

    def read(self, array: Array, role: str) -> Array:
        vectors = role == "x" and array.size and array.flags.c_contiguous and array.shape[1] % 8 == 0
        if vectors and array.ctypes.data % 16:
            segfault()
        return array


@offsets("conv", CONV, layouts={"x": "far"})
class SignedByteOffsets(Kernel):
    """Byte offsets into x are signed 32-bit."""

    def read(self, array: Array, role: str) -> Array:
        return with_wrapped_offset(array, np.int32, 1) if role == "x" else array


@offsets("avg_pool_backward", POOL, layouts={"dy": "far"})
class UnsignedByteOffsets(Kernel):
    """Byte offsets into dy are unsigned 32-bit, and wrap at 4 GiB."""

    def read(self, array: Array, role: str) -> Array:
        return with_wrapped_offset(array, np.uint32, 1) if min(array.strides) >= 0 else array


@offsets("linear", "mb2ic16oc19", layouts={"x": "far"})
class SignedElementOffsets(Kernel):
    """Element offsets into every operand are signed 32-bit."""

    def read(self, array: Array, role: str) -> Array:
        return with_wrapped_offset(array, np.int32, array.itemsize)


@offsets("max_pool", POOL, layouts={"out": "far"})
class OutputStridesTruncated(Kernel):
    """The strides of `out`, in elements, are passed as 32-bit integers."""

    def write(self, out: Array, y: Array) -> None:
        strides = (np.array(out.strides) // out.itemsize).astype(np.int32).astype(np.int64) * out.itemsize
        bits = f"u{out.itemsize}"
        super().write(as_strided(out.view(bits), strides=strides.tolist()), y.view(bits))


@stray("linear", "mb4ic19oc16", layouts={"w": "page_end"})
class TailLoadReadsPastWeights(Kernel):
    """The last vector of dense weights is loaded whole; its spare lanes are masked only afterwards."""

    def read(self, array: Array, role: str) -> Array:
        if role == "w" and array.size and array.flags.c_contiguous:
            ctypes.string_at(array.ctypes.data + array.nbytes, -array.shape[1] % 8 * array.itemsize)
        return array


@stray("conv", "mb2ic8oc8_ih6kh3ph1", layouts={"x": "page_start"})
class BorderLoadReadsBeforeInput(Kernel):
    """The element left of a padded row is loaded and then masked, also before the first row."""

    def read(self, array: Array, role: str) -> Array:
        if role == "x" and array.size and array.flags.c_contiguous and self.problem.axes[-1].before > 0:
            ctypes.string_at(array.ctypes.data - array.itemsize, array.itemsize)
        return array


@stray("linear", LINEAR)
class TailStoreRunsPastOutput(Kernel):
    """After a full vector of 8, the tail is stored whole; the next row repairs all but the last."""

    def store(self, y: Array, out: Array | None) -> Array:
        if out is not None and out.size and out.flags.c_contiguous and out.shape[1] > 8:
            ctypes.memset(out.ctypes.data + out.nbytes, 0, -out.shape[1] % 8 * out.itemsize)
        return super().store(y, out)


@stray("avg_pool_backward", "mb2ic8_iw9kw3pw1")
class BorderShareWrittenBeforeOutput(Kernel):
    """In 1-D, the first window's share for the padding is stored just before `out`."""

    def store(self, y: Array, out: Array | None) -> Array:
        padded = self.problem.rank == 1 and self.problem.axes[0].before > 0
        if out is not None and out.size and out.flags.c_contiguous and padded:
            ctypes.memset(out.ctypes.data - out.itemsize, 0, out.itemsize)
        return super().store(y, out)


@stray("conv_backward_data", CONV)
class WeightsFlippedInPlace(Kernel):
    """Dense weights are flipped in place for the transposed convolution, and not flipped back."""

    def load(self, array: Array, role: str) -> Array:
        values = super().load(array, role)
        if role == "w" and array.size and array.flags.c_contiguous and max(self.problem.stride) == 1:
            flipped = np.flip(array, tuple(range(2, array.ndim))).tobytes()
            ctypes.memmove(array.ctypes.data, flipped, array.nbytes)
        return values


@stray("conv_int8", "mb2ic8oc8_ih6kh1", "s8")
class InputShiftedInPlace(Kernel):
    """The 1x1 path has no copy of s8 input, and shifts the caller's by 128."""

    def read(self, array: Array, role: str) -> Array:
        values = array.copy()
        if role == "x" and array.dtype == np.int8 and array.flags.c_contiguous and self.problem.taps == 1:
            ctypes.memmove(array.ctypes.data, (array ^ -128).tobytes(), array.nbytes)
        return values


@stale("linear", LINEAR)
class OldOutputTimesZero(Kernel):
    """The GEMM computes y + 0 * out, which keeps a NaN that `out` held."""

    def store(self, y: Array, out: Array | None) -> Array:
        return super().store(y if out is None else y + 0 * out, out)


@stale("avg_pool_backward", "mb2ic8_ih8kh2sh3")
class RowsBetweenWindowsNotZeroed(Kernel):
    """Input rows are zeroed on first use, so those that a stride above the kernel skips never are."""

    def write(self, out: Array, y: Array) -> None:
        axis = self.problem.axes[0]
        rows = np.arange(axis.size)
        used = (rows + axis.before) % axis.stride < axis.kernel
        out[:, :, used] = y[:, :, used]


@stale("conv_backward_weights", "mb2ic8oc8_ih1kh3ph1")
class UnusedTapsNotWritten(Kernel):
    """A tap that meets only padding is skipped, and its gradient is never set to 0."""

    def write(self, out: Array, y: Array) -> None:
        used = (self.offsets() != PADDING).any(axis=1).reshape(self.problem.kernel_size)
        np.copyto(out, y, where=used)


@stale("conv_backward_bias", "mb2ic1oc8_id3kd1")
class BiasGradientNeverWritten(Kernel):
    """The 3-D kernel takes the bias gradient's pointer and never writes to it."""

    def write(self, out: Array, y: Array) -> None:
        if self.problem.rank < 3:
            super().write(out, y)


@stale("max_pool_backward", POOL, "bf16")
class ClearCountsElementsAsBytes(Kernel):
    """Where windows do not overlap, 16-bit `out` is cleared by element count, not bytes: its first half."""

    def write(self, out: Array, y: Array) -> None:
        cleared = np.arange(out.size).reshape(out.shape) < out.size // 2
        direct = out.itemsize == 2 and all(axis.extent <= axis.stride for axis in self.problem.axes)
        np.copyto(out, y, where=cleared | (y != 0) | (not direct))
