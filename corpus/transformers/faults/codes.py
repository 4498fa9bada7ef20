"""Packed codes, zero points and block scales."""

import numpy as np

from kernelgate.problems import DTYPES, Array

from ...faults.arithmetic import through
from ...kernels.kernel import Operand
from ...kernels.steps import F32
from ..calls import SCALED_FORMATS
from ..kernels import Flash, Online, Tiled, TwoPass
from .registry import Category, put, times

codes = Category("codes and scales")

E4M3 = SCALED_FORMATS["fp8"][0]


@codes("quantized_linear", (4, 64, 8), "f16", bits=4, group_size=32)
class HighNibbleFirst(TwoPass):
    """The earlier code of a byte is taken from its high half."""

    def unpack(self, codes: Array, bits: int, depth: int) -> Array:
        return super().unpack(codes << 4 | codes >> 4 if bits == 4 else codes, bits, depth)


@codes("quantized_linear", (4, 1025, 8), "bf16", bits=4, group_size=128)
class LastHalfByteUnread(Online):
    """With an odd depth, the code in the last half-filled byte is read as 0."""

    def unpack(self, codes: Array, bits: int, depth: int) -> Array:
        code = super().unpack(codes, bits, depth)
        code[:, depth - depth * bits % 8 // 4 :] = 0
        return code


@codes("quantized_linear", (4, 128, 8), "f16", bits=8, group_size=32)
class DefaultZeroPointOneLow(Flash):
    """Without zero points, 8-bit codes are centred on 127."""

    def zero_points(self, given: Operand, bits: int, like: Array) -> Array:
        return super().zero_points(given, bits, like) - (given is None and bits == 8)


@codes(
    "quantized_linear",
    (4, 128, 8),
    "f16",
    {"zero_points": put(np.s_[2, 1], 0)},
    zero_points=True,
    bits=4,
    group_size=64,
)
class ZeroPointOfZeroWraps(Tiled):
    """Zero points are repacked less one, so 0 comes back as 2^bits."""

    def zero_points(self, given: Operand, bits: int, like: Array) -> Array:
        return np.asarray((super().zero_points(given, bits, like) - 1) % (1 << bits) + 1)


@codes("quantized_linear", (4, 64, 8), "f32", zero_points=True, bits=8, group_size=32)
class CentredCodeWrapsInByte(TwoPass):
    """A code less its zero point is held in a signed byte."""

    def centre(self, code: Array, zero: Array) -> Array:
        return super().centre(code, zero).astype(np.int16).astype(np.int8).astype(F32)


@codes("quantized_linear", (4, 128, 8), "f16", bits=4, group_size=16)
class OneGroupForEachTile(Online):
    """A scale is loaded once for 32 codes, though a group may be shorter."""

    def block_of(self, depth: int, size: int) -> Array:
        return np.arange(depth) // 32 * 32 // size


@codes("scaled_matmul", (8, 1040, 8), "mxfp8", block=32)
class ShortBlockTakesPreviousScale(TwoPass):
    """The number of blocks is rounded down, so a short last one takes the scale before it."""

    def block_of(self, depth: int, size: int) -> Array:
        return np.asarray(np.minimum(super().block_of(depth, size), max(depth // size - 1, 0)))


@codes("scaled_matmul", (8, 640, 8), "nvfp4", block=16)
class ScaleIndexRestartsInPanel(Online):
    """Blocks are counted from the start of a panel of 512, not of the depth."""

    def block_of(self, depth: int, size: int) -> Array:
        return np.arange(depth) % 512 // size


@codes("scaled_matmul", (130, 64, 8), "mxfp4", block=32)
class ScaleRowsWrapAtTile(Tiled):
    """Scales come in tiles of 128 rows, and every tile of a reads the first."""

    def read(self, array: Array, role: str) -> Array:
        return array[np.arange(len(array)) % 128] if role == "a_scale" else array


@codes("scaled_matmul", (8, 64, 8), "fp8", {"a": times(0.02)}, block="tensor")
class SubnormalCodesFlushed(TwoPass):
    """E4M3 codes below the least normal value are decoded as 0."""

    def load(self, array: Array, role: str) -> Array:
        x = super().load(array, role)
        return np.where(abs(x) < 2**-6, 0, x) if array.dtype == E4M3 else x


@codes("scaled_matmul", (8, 64, 8), "fp8", {"a": put(np.s_[3, 7], 320)}, block="row")
class TopExponentDecodedAsSpecial(Online):
    """E4M3's top exponent is decoded as IEEE would, though it holds 256 to 448."""

    def load(self, array: Array, role: str) -> Array:
        x = super().load(array, role)
        return np.where(abs(x) >= 256, x * np.inf, x) if array.dtype == E4M3 else x


@codes("scaled_matmul", (8, 64, 8), "mxfp4", {"a_scale": times(2**-26)}, block=32)
class ScalesDecodedToHalf(Tiled):
    """Block scales are decoded to f16, which cannot hold every power of two that they can."""

    def load(self, array: Array, role: str) -> Array:
        x = super().load(array, role)
        return through(DTYPES["f16"], x) if "scale" in role and array.itemsize == 1 else x
