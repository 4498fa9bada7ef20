"""Right kernels of different designs. Each rounds differently, and none is wrong."""

from math import e, log, log2

import numpy as np

from kernelgate.problems import Array

from ...kernels.steps import F32
from ...kernels.variants import balanced, in_order
from .attention import Attention
from .products import Products
from .rows import Norms, Softmaxes
from .steps import blocks


class TwoPass(Products, Softmaxes, Norms, Attention):
    """Whole rows at once: the maximum or the mean first, then the sum."""


class Online(TwoPass):
    """One pass over blocks, which rescales its sums whenever the maximum rises."""

    panel = 256
    column_block = 1024
    rows_at_once = 32
    key_tile = 64

    def statistics(self, x: Array) -> tuple[Array, Array]:
        total = np.zeros((*x.shape[:-1], 1), F32)
        top = total - np.inf
        for columns in blocks(x.shape[-1], self.column_block):
            before, top = top, np.maximum(top, self.maximum(x[..., columns]))
            part = self.total(self.exp(x[..., columns] - self.origin(top)))
            total = self.accumulate(total * self.exp(before - self.origin(top)), part, "total")
        return top, total


class Flash(Online):
    """Rounds all that it may to the input's type, as tensor cores need, and takes the last keys first."""

    key_tile = 128

    def keep(self, x: Array) -> Array:
        return self.narrow(x)

    def key_tiles(self, rows: slice, span: slice) -> list[slice]:
        return super().key_tiles(rows, span)[::-1]


class LaggingMaximum(Online):
    """Rescales only once the maximum has risen by a factor of 256, so weights may exceed 1."""

    lag = log(256)

    def keep(self, x: Array) -> Array:
        return self.narrow(x)

    def raised(self, top: Array, tile_top: Array) -> Array:
        return np.where(tile_top - top <= self.lag, top, np.maximum(top, tile_top))


class SplitKeys(Online):
    """Long sums are cut into four shares, which are merged at the end."""

    ways = 4

    def panels(self, depth: int) -> list[slice]:
        return balanced(depth, self.ways)

    def splits(self, span: slice) -> list[slice]:
        keys = span.stop - span.start
        shares = balanced(keys, self.ways if keys > self.key_tile else 1)
        return [slice(span.start + share.start, span.start + share.stop) for share in shares]


class Welford(TwoPass):
    """Each block's mean and squared deviations are merged into running ones."""

    column_block = 256

    def weight(self, block: Array) -> int:
        return int(block.shape[-1])

    def moments(self, x: Array) -> tuple[Array, Array]:
        mean = squares = np.zeros((*x.shape[:-1], 1), F32)
        count = 0
        for columns in blocks(x.shape[-1], self.column_block):
            block_mean, variance = super().moments(x[..., columns])
            size, step = self.weight(x[..., columns]), block_mean - mean
            share = size / max(count + size, 1)
            squares = squares + variance * size + step * (count * share) * step
            mean, count = mean + step * share, count + size
        return mean, squares / count


class Exp2(Online):
    """Works in base 2, and multiplies by reciprocals."""

    key_tile = 256

    def exp(self, x: Array) -> Array:
        return np.asarray(np.exp2(x * log2(e)))

    def log(self, x: Array) -> Array:
        return np.asarray(np.log2(x) * log(2))

    def divide(self, x: Array, by: Array) -> Array:
        return np.asarray(x * (1 / by))


class Tiled(Online):
    """Small tiles, sums in vector lanes, and scales that are applied to each block's product."""

    panel = 64
    query_tile = 64
    lanes = 16

    def total(self, x: Array) -> Array:
        whole = x.shape[-1] // self.lanes * self.lanes
        lanes = x[..., :whole].reshape(*x.shape[:-1], whole // self.lanes, self.lanes).sum(-2)
        return np.asarray(super().total(lanes) + super().total(x[..., whole:]))

    def block_scaled(self, a: Array, b: Array, a_scale: Array, b_scale: Array, size: int) -> Array:
        y = np.zeros((len(a), b.shape[1]), F32)
        for index, k in enumerate(blocks(len(b), size) if len(b) else []):
            y += self.product(a[:, k], b[k]) * a_scale[:, index, None] * b_scale[index]
        return y

    def group_scaled(self, x: Array, levels: Array, scales: Array, size: int) -> Array:
        return self.block_scaled(
            x, levels.T, np.ones_like(scales, shape=(1, scales.shape[1])), scales.T, size
        )


class InOrder(TwoPass):
    """Adds a row's terms one after another, and a product's in short panels from the far end."""

    panel = 32

    def total(self, x: Array) -> Array:
        return np.asarray(in_order(np.moveaxis(x, -1, 0)))[..., None]

    def panels(self, depth: int) -> list[slice]:
        return super().panels(depth)[::-1]
