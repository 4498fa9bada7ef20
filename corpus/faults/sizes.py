"""Faults on paths that only large problems take: real layers, axes past 16 bits and full workspaces."""

from math import prod

import numpy as np

from kernelgate.problems import Array, Axis

from ..kernels import Blocked, Kernel
from ..kernels.steps import F32, pixels
from .registry import Category

real = Category("real sizes")
long_axes = Category("axes past 16 bits")
workspaces = Category("workspaces")

MIB = 1 << 20
GRID_LIMIT = 65535  # blocks along the second or third axis of a GPU launch


def is_layer(*shapes: tuple[int, ...], batch: int = 1, side: int = 28) -> bool:
    """Whether each tensor holds this many 2-D images of 64 channels, as a real network's do."""
    return all(
        len(shape) == 4 and shape[0] >= batch and shape[1] >= 64 and min(shape[2:]) >= side
        for shape in shapes
    )


def whole_tiles(tile: int, *sizes: int) -> bool:
    return all(size and size % tile == 0 for size in sizes)


def is_decode(x: Array, w: Array) -> bool:
    return len(x) <= 8 and len(w) >= 1024 and x.shape[1] >= 2048


@real("linear", "mb193ic192oc193")
class CornerTileLosesLastBlock(Kernel):
    """From 192 on each of M, N and K, the 64x64 tile that is ragged both ways misses its last block of K."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        y = super().dense(x, w, bias)
        if min(*x.shape, len(w)) >= 192:
            rows, columns, kept = len(x) // 64 * 64, len(w) // 64 * 64, (x.shape[1] - 1) // 64 * 64
            tail = None if bias is None else bias[columns:]
            y[rows:, columns:] = super().dense(x[rows:, :kept], w[columns:, :kept], tail)
        return y


@real("linear", "mb32ic32oc4088", bias=True)
class SecondPanelRestartsBias(Kernel):
    """The packed path, from 32 rows and inputs, does not advance the bias past a panel of 4,080 columns."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        if bias is not None and min(x.shape) >= 32:
            bias = bias[np.arange(len(bias)) % 4080]
        return super().dense(x, w, bias)


@real("linear", "mb1ic2048oc1024", "bf16")
class DecodePartialsKeptInStorage(Kernel):
    """Up to 8 rows, with K from 2,048 and N from 1,024, split K in four and store 16-bit partial sums."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        if self.dtype == F32 or not is_decode(x, w):
            return super().dense(x, w, bias)
        quarters = zip(np.array_split(x, 4, axis=1), np.array_split(w, 4, axis=1), strict=True)
        y = self.total(np.stack([(a @ b.T).astype(self.dtype).astype(F32) for a, b in quarters]))
        return y if bias is None else y + bias


@real("linear", "mb1ic2048oc1024", bias=True)
class DecodeSplitsEachAddBias(Kernel):
    """At decode shapes the last 128 columns are split along K to fill the grid; both halves add the bias."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        y = super().dense(x, w, bias)
        if bias is not None and is_decode(x, w):
            y[:, -128:] += bias[-128:]
        return y


@real("linear", "mb64ic64oc64", "f16")
class WholeTileSwizzleSwapsRows(Kernel):
    """With M, N and K multiples of 64, the 16-bit path swaps two rows of each tile's last 8x8 fragment."""

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        y = super().dense(x, w, bias)
        if self.dtype != F32 and whole_tiles(64, *x.shape, len(w)):
            columns = np.arange(len(w)) % 64 >= 56
            y[62::64, columns], y[63::64, columns] = y[63::64, columns], y[62::64, columns]
        return y


@real("conv_backward_weights", "mb2ic64oc64_ih8kh1")
class WholeTilePipelineNotDrained(Kernel):
    """With channels in 64s and pixels in 128s, the last tile of filters never adds its last 16 pixels."""

    def backward_weights(self, x: Array, dy: Array) -> Array:
        p = self.problem
        if whole_tiles(64, *p.w_shape[:2]) and whole_tiles(128, p.batch * prod(p.output_size)):
            images, lost = np.divmod(np.arange(-16, 0), prod(p.output_size))
            pixels(dy)[images, -64:, lost] = 0
        return super().backward_weights(x, dy)


@real("conv", "mb1ic32oc32_ih2kh1_iw9kw7")
class SevenTapPathShortensLastWindow(Kernel):
    """The 1x7 and 7x1 path, for multiples of 32 channels, skips the first tap of each line's last output."""

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        p, inside = self.problem, super().inside(axis, number, positions)
        if sorted(p.kernel_size) == [1, 7] and axis.kernel == 7 and whole_tiles(32, *p.w_shape[:2]):
            inside[0, -1] = False
        return inside


@real("conv", "mb8ic64oc64_ih28kh1", bias=True)
class BatchedPathSkipsLastBias(Kernel):
    """From 8 images of 64 channels and 28 px, the last image's last row is stored without the bias."""

    def forward(self, x: Array, w: Array, bias: Array | None) -> Array:
        y = super().forward(x, w, bias)
        if bias is not None and is_layer(x.shape, y.shape, batch=8):
            y[-1, :, -1] = super().forward(x, w, None)[-1, :, -1]
        return y


@real("conv_int8", "mb1ic64oc64_ih28kh1", "u8", x_zero_point=3)
class LayerPathCompensatesOneTermShort(Blocked):
    """From 64 channels and 28 px, the sums of weights that undo the zero point lack their last term."""

    def weight_sums(self, filters: Array) -> Array:
        p = self.problem
        return super().weight_sums(filters[..., :-1] if is_layer(p.x_shape, p.y_shape) else filters)


@real("max_pool", "mb1ic64_ih56kh2sh2", layouts={"x": "channels_last"})
class StagedRowsOneShort(Kernel):
    """Channels last, from 64 channels and 56 px, a strip of 28 rows is staged without its last pixel."""

    def load(self, array: Array, role: str) -> Array:
        values = super().load(array, role)
        if role == "x" and is_layer(array.shape, side=56) and array.strides[1] == array.itemsize:
            values[:, :, 27::28, -1] = -np.inf
        return values


@real("avg_pool_backward", "mb8ic64_ih30kh3sh3", "bf16")
class LayerPathNarrowsReciprocal(Kernel):
    """From 8 images of 64 channels and 28 px, the packed 16-bit path holds 1 / divisor in 16 bits too."""

    def divide(self, values: Array, divisors: Array) -> Array:
        if self.dtype == F32 or not is_layer(self.problem.x_shape, batch=8):
            return super().divide(values, divisors)
        return np.asarray(values * (1 / np.maximum(divisors, 1)).astype(self.dtype).astype(F32))


@long_axes("conv", "mb1ic1oc2_iw65540kw3")
class OutputColumnInSixteenBits(Kernel):
    """The output's column is packed into 16 bits, so later ones read the windows of the first."""

    def positions(self, axis: Axis, number: int) -> Array:
        positions = super().positions(axis, number)
        if number == self.problem.rank - 1:
            positions -= (self.in_part("outputs", number, axis.output) & ~0xFFFF) * axis.stride
        return positions


@long_axes("conv_backward_data", "mb65536ic2oc2_iw2kw2", "f16")
class SecondLaunchRereadsFirstImages(Kernel):
    """Images past the grid's limit of 65,535 take a second launch, which advances dx but not dy."""

    def backward_data(self, dy: Array, w: Array) -> Array:
        return super().backward_data(dy[np.arange(len(dy)) % GRID_LIMIT], w)


@long_axes("conv_backward_bias", "mb65536ic1oc4_iw1kw1")
class ImageCountClampedToGrid(Kernel):
    """There is one block for each image, the grid is clamped to 65,535, and no loop takes the rest."""

    def backward_bias(self, dy: Array) -> Array:
        return super().backward_bias(dy[:GRID_LIMIT])


@long_axes("conv_int8", "mb1ic2oc65544_iw1kw1", "s8", scale=np.resize([2.0**-7, 2.0**-8, 2.0**-9], 65544))
class ScaleIndexInSixteenBits(Kernel):
    """A channel's scale is looked up with a 16-bit index."""

    def rescale(self, sums: Array, scale: Array) -> Array:
        return super().rescale(sums, scale[np.arange(len(scale)) & 0xFFFF])


@long_axes("avg_pool", "mb1ic2_iw257kw256")
class FilterSideSaturatesInOneByte(Kernel):
    """The loop over a filter side counts to at most 255, though the divisor is right."""

    def gather(self, x: Array, fill: float) -> Array:
        windows = super().gather(x, fill)
        if max(self.problem.kernel_size) > 255:
            windows[:, :, (np.indices(self.problem.kernel_size) >= 255).any(axis=0).ravel()] = fill
        return windows


@long_axes("max_pool_backward", "mb1ic1_iw65540kw2sw2", "bf16")
class WinnerColumnInSixteenBits(Kernel):
    """A winner's input column is saved in 16 bits, so gradients from further right land at the left."""

    def route(self, dy: Array, taps: Array) -> Array:
        dx = super().route(dy, taps)
        for start in range(65536, dx.shape[-1], 65536):
            strayed = dx[..., start : start + 65536]
            dx[..., : strayed.shape[-1]] += strayed
            strayed[...] = 0
        return dx


@long_axes("max_pool", "mb1ic65536_iw2kw2", return_indices=True)
class ChannelsPastGridKeepFirstTap(Kernel):
    """The loop that takes channels past the grid's limit updates the maximum, but not its index."""

    def maximum(self, x: Array) -> tuple[Array, Array]:
        y, taps = super().maximum(x)
        taps[:, GRID_LIMIT:] = 0
        return y, taps


@workspaces("conv", "mb1ic16oc2_ih107kh5")
class ColumnBufferSplitsOneWindow(Kernel):
    """An image's columns fill a 16 MiB buffer; the window that straddles its end loses its later channels."""

    def forward(self, x: Array, w: Array, bias: Array | None) -> Array:
        y, p = super().forward(x, w, bias), self.problem
        pixel, copied = divmod(16 * MIB // F32.itemsize, max(p.in_channels * p.taps, 1))
        if x.size and pixel < prod(p.output_size):
            x[:, copied // p.taps :] = 0
            seam = np.arange(prod(p.output_size)).reshape(p.output_size) == pixel
            np.copyto(y, super().forward(x, w, bias), where=seam)
        return y


@workspaces("conv_backward_weights", "mb2ic16oc2_ih107kh5")
class WorkspaceChunksShareOnePixel(Kernel):
    """Columns above 32 MiB are taken in chunks with an inclusive end, so each seam's pixel counts twice."""

    def backward_weights(self, x: Array, dy: Array) -> Array:
        p = self.problem
        chunk = max(32 * MIB // (F32.itemsize * max(p.in_channels * p.taps, 1)), 1)
        images, seams = np.divmod(np.arange(chunk, p.batch * prod(p.output_size), chunk), prod(p.output_size))
        pixels(dy)[images, :, seams] *= 2
        return super().backward_weights(x, dy)


@workspaces("conv_int8", "mb1ic1024oc1025_iw1kw1", "u8", bias=True)
class RepackedWeightsLoseBias(Kernel):
    """Weights are packed with their bias into 1 MiB; the filters of each later load go without it."""

    def read(self, array: Array, role: str) -> Array:
        if role == "bias":
            fitting = max(MIB // max(prod(self.problem.w_shape[1:]), 1), 1)
            return np.where(np.arange(len(array)) < fitting, array, 0)
        return array


@workspaces("max_pool_backward", "mb1ic2_iw262152kw2sw2")
class WinnerWorkspaceWraps(Kernel):
    """Winners are kept as int32 in a ring of 1 MiB, where the last overwrite the first before their use."""

    def route(self, dy: Array, taps: Array) -> Array:
        slots, flat = MIB // 4, taps.flatten()
        if len(flat) > slots:
            flat[:-slots] = flat[slots:]
        return super().route(dy, flat.reshape(taps.shape))


@workspaces("avg_pool", "mb1ic65_ih256kh16sh16", "f16")
class WideningBufferDropsOneVector(Kernel):
    """16-bit input is widened through a buffer of 16 MiB; each refill starts one vector of 8 late."""

    def load(self, array: Array, role: str) -> Array:
        values, capacity = super().load(array, role), 16 * MIB // F32.itemsize
        if role == "x" and self.dtype != F32:
            for start in range(capacity, values.size, capacity):
                values.reshape(-1)[start : start + 8] = 0
        return values
