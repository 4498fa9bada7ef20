"""Blocks and rows that are wholly masked, and NaN."""

import numpy as np

from kernelgate.problems import Array

from ..kernels import Exp2, Flash, Online, SplitKeys, Tiled, TwoPass
from ..kernels.attention import Partial
from .registry import Category, put

masked = Category("masked blocks")

SMALL = (1, 2, 2, 8, 256, 16)
EMPTY_ROW = {"boolean_mask": put(np.s_[:, :, 3], False)}


class Unguarded(TwoPass):
    def origin(self, top: Array) -> Array:
        return top


@masked("cross_entropy", (4, 3000), "f32", {"logits": put(np.s_[:, :1024], -np.inf), "labels": 2000})
class FirstLogitBlockMasked(Online, Unguarded):
    """A first block of logits that are all -inf turns the running sum into NaN."""


@masked("attention", (1, 1, 1, 160, 160, 16), "bf16", causal=True, window=(16, 0))
class FirstKeyTileMasked(Online, Unguarded):
    """A query that sees nothing in its first tile of keys gives NaN."""


@masked("attention", SMALL, "f16", {"boolean_mask": put(np.s_[..., 192:], False)}, boolean_mask=True)
class EmptySplitPoisonsMerge(SplitKeys):
    """Each split divides by its own total before the merge, even if that is 0."""

    def merge(self, parts: list[Partial]) -> Partial:
        return super().merge([p._replace(values=p.values / p.total * p.total) for p in parts])


@masked("attention", SMALL, "f32", {"q": put(np.s_[..., 0], 250), "k": put(np.s_[..., 0], -250)}, causal=True)
class HiddenScoreIsTenThousand(TwoPass):
    """A hidden key scores -10,000, which is more than a visible one may."""

    def hide(self, s: Array, visible: Array) -> Array:
        return np.where(visible, s, np.where(visible.any(-1, keepdims=True), np.float32(-1e4), -np.inf))


@masked("attention", SMALL, "bf16", EMPTY_ROW, boolean_mask=True)
class EmptyRowAveragesValues(TwoPass):
    """A hidden key scores the lowest finite value, so a query that sees none weighs them all alike."""

    def hide(self, s: Array, visible: Array) -> Array:
        return np.where(visible, s, np.finfo(np.float32).min)


@masked("attention", SMALL, "f16", {"mask": put(np.s_[:, :, 3], -65504)}, mask=True)
class LowestMaskValueHides(Flash):
    """The lowest finite value in an added mask is treated as -inf."""

    def biased(self, s: Array, rows: slice, keys: slice) -> Array:
        mask, s = self.call.mask, super().biased(s, rows, keys)
        if mask is None or mask.dtype == bool:
            return s
        lowest = np.nextafter(np.array(-np.inf, mask.dtype), np.array(0, mask.dtype))
        return np.where(mask[..., rows, keys] == lowest, -np.inf, s)


@masked("attention", SMALL, "f32", {"boolean_mask": put(np.s_[..., 64:128], False)}, boolean_mask=True)
class StopsAtMaskedTile(Online):
    """The first wholly hidden tile after a visible one is taken for the end of the keys."""

    def key_tiles(self, rows: slice, span: slice) -> list[slice]:
        tiles = super().key_tiles(rows, span)
        seen = [self.visible(rows, keys).any() for keys in tiles]
        return tiles[: next((i for i in range(1, len(tiles)) if seen[i - 1] and not seen[i]), None)]


@masked("attention", SMALL, "bf16", {"boolean_mask": put(np.s_[:, 0, :, 128:192], False)}, boolean_mask=True)
class TileSkippedForEveryHead(Tiled):
    """A tile that the first head cannot see is skipped for all the heads."""

    def key_tiles(self, rows: slice, span: slice) -> list[slice]:
        return [keys for keys in super().key_tiles(rows, span) if self.visible(rows, keys)[:, :1].any()]


@masked("attention_backward", SMALL, "f32", EMPTY_ROW, boolean_mask=True)
class EmptyRowPoisonsGradient(Flash):
    """The gradient subtracts a log-sum-exp of -inf from the scores of a query that sees no key."""

    def recompute(self, s: Array, state: Partial) -> Array:
        return self.exp(s - self.log_sum_exp(state))


@masked("attention", SMALL, "f16", EMPTY_ROW, boolean_mask=True, return_lse=True)
class EmptyRowHasZeroLogSum(Online):
    """A query that sees no key reports a log-sum-exp of 0, so a later merge gives it weight."""

    def log_sum_exp(self, state: Partial) -> Array:
        return np.where(state.total == 0, 0, super().log_sum_exp(state))


@masked("softmax", (4, 70), "f32", {"x": put(np.s_[1, 20], np.nan)})
class ExponentialSwallowsNan(Exp2):
    """The maximum and the exponential's lower clamp both drop NaN, which then weighs nothing."""

    def maximum(self, x: Array) -> Array:
        return super().maximum(np.fmax(x, -np.inf))

    def exp(self, x: Array) -> Array:
        return super().exp(np.fmax(x, -200))


@masked("log_softmax_backward", (4, 70), "f32", {"x": put(np.s_[:, 5:9], -np.inf)})
class ExponentialOfMinusInfinity(Tiled):
    """The exponential reduces its argument without clamping it, so -inf gives NaN."""

    def exp(self, x: Array) -> Array:
        is_statistic = x.shape[-1] == 1  # those go through the scalar library function
        return super().exp(x if is_statistic else x + (x - x))


@masked("matmul", (4, 16, 8), "f32", {"a": put(np.s_[1, 3], np.nan)}, clamp=(0.0, 6.0))
class ClampSwallowsNan(TwoPass):
    """The clamp turns NaN into its lower limit."""

    def clamp(self, y: Array, low: float | None, high: float | None) -> Array:
        return super().clamp(y if low is None else np.fmax(y, np.float32(low)), None, high)
