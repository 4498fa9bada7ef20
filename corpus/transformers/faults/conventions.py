"""Another library's meaning, or one that is off by one."""

from math import log

import numpy as np

from kernelgate.problems import Array

from ..kernels import Exp2, Flash, Online, Tiled, TwoPass, Welford
from ..kernels.attention import Partial, Window
from .registry import Category, times

conventions = Category("conventions")


@conventions("attention", (1, 2, 2, 24, 25, 16), "bf16", causal=True)
class CausalAlwaysBottomRight(Flash):
    """The last query is aligned with the last key, whatever was asked."""

    def shift(self, align: str, lengths: Array, queries: int, keys: int) -> Array:
        return super().shift("bottom_right", lengths, queries, keys)


@conventions(
    "attention",
    (2, 2, 1, 8, 600, 16),
    "f16",
    {"lengths": [600, 598]},
    causal=True,
    align="bottom_right",
    lengths=True,
)
class AlignedToPaddedLength(Online):
    """The last query is aligned with the end of the padded keys, not of its own sequence."""

    def shift(self, align: str, lengths: Array, queries: int, keys: int) -> Array:
        return super().shift(align, np.full_like(lengths, keys), queries, keys)


@conventions(
    "attention", (1, 1, 1, 16, 1200, 32), "bf16", causal=True, align="bottom_right", window=(1024, 0)
)
class WindowCountsQueryItself(Flash):
    """A window of W to the left shows W keys instead of W + 1."""

    def reach(self, causal: bool, window: Window) -> tuple[int, int]:
        left, right = super().reach(causal, window)
        return max(left - 1, 0), right


@conventions("attention", (1, 1, 1, 200, 200, 16), "f16", causal=True, window=(65, 0))
class WindowStartsOneTileLate(Tiled):
    """The first tile is found from the key after the window's first, which the mask gets right."""

    def span(self, rows: slice) -> slice:
        return super().span(slice(rows.start + 1, rows.stop))


@conventions("attention_backward", (1, 2, 2, 40, 40, 16), "f32", window=(8, 0))
class ZeroWindowSideIsOpen(Online):
    """A window's side of 0 is taken for no limit."""

    def reach(self, causal: bool, window: Window) -> tuple[int, int]:
        return super().reach(causal, window and (window[0] or None, window[1] or None))


@conventions("attention", (1, 2, 2, 16, 48, 16), "f16", {"q": times(8)}, mask=True, softcap=20.0)
class MaskAddedBeforeCap(Online):
    """The added mask goes through the cap with the scores."""

    def logits(self, rows: slice, keys: slice) -> Array:
        return super().biased(super().logits(rows, keys), rows, keys)

    def biased(self, s: Array, rows: slice, keys: slice) -> Array:
        return s


@conventions("attention", (1, 4, 2, 8, 24, 16), "bf16")
class GroupsInterleaved(TwoPass):
    """Query head h uses KV head h modulo their number."""

    def kv_head(self, heads: int, kv_heads: int) -> Array:
        return np.arange(heads) % max(kv_heads, 1)


@conventions("attention", (1, 2, 2, 8, 24, 16), "bf16", return_lse=True)
class LogSumInBaseTwo(Exp2):
    """The log-sum-exp is left in base 2."""

    def log_sum_exp(self, state: Partial) -> Array:
        return super().log_sum_exp(state) / log(2)


@conventions("attention", (1, 2, 2, 16, 48, 60), "bf16")
class ScaleFromPaddedHeadSize(Flash):
    """The default scale comes from the head size rounded up to eight."""

    def logits(self, rows: slice, keys: slice) -> Array:
        size = max(self.call.q.shape[3], 1)
        is_default = self.call.scale == np.float32(size**-0.5)
        return super().logits(rows, keys) * np.float32(
            (size / (size + -size % 8)) ** 0.5 if is_default else 1
        )


@conventions("layer_norm", (8, 768), "f16")
class SampleVariance(Welford):
    """The variance divides by the width less one."""

    def moments(self, x: Array) -> tuple[Array, Array]:
        mean, variance = super().moments(x)
        return mean, variance * (x.shape[-1] / max(x.shape[-1] - 1, 1))


@conventions("matmul", (16, 8, 16), "f32", activation="gelu")
class GeluAlwaysApproximate(TwoPass):
    """The tanh form stands in for the exact GELU."""

    def activate(self, y: Array, activation: str | None) -> Array:
        return super().activate(y, "gelu_tanh" if activation == "gelu" else activation)
