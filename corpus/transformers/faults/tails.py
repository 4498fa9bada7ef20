"""What is left after the last whole block."""

import numpy as np

from kernelgate.problems import Array

from ...kernels.kernel import Operand
from ..kernels import Flash, Online, SplitKeys, Tiled, TwoPass, Welford
from ..kernels.steps import matrix
from .registry import Category, times

tails = Category("tails")


def padded(x: Array, multiple: int) -> Array:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % multiple)])


@tails("attention", (1, 2, 2, 8, 1537, 32), "bf16")
class LoneLastKeyLost(Flash):
    """A last tile that holds a single key is not visited."""

    def key_tiles(self, rows: slice, span: slice) -> list[slice]:
        return [
            keys for keys in super().key_tiles(rows, span) if keys.start == 0 or keys.stop > keys.start + 1
        ]


@tails("attention", (1, 4, 2, 1, 4099, 32), "f16")
class SplitRemainderLost(SplitKeys):
    """Past 1,024 keys, every split takes the same number, rounded down."""

    def splits(self, span: slice) -> list[slice]:
        keys = span.stop - span.start
        return super().splits(slice(span.start, span.stop - (keys % self.ways if keys > 1024 else 0)))


@tails("attention", (1, 2, 2, 8, 1020, 32), "bf16", return_lse=True)
class PaddingKeysJoinDenominator(Online):
    """Without a mask, the zeros that fill the last tile of keys count as keys."""

    def logits(self, rows: slice, keys: slice) -> Array:
        self.is_last = keys.stop == self.call.k.shape[2]
        return super().logits(rows, keys)

    def total(self, x: Array) -> Array:
        c = self.call
        plain = c.mask is None and c.right >= c.k.shape[2]
        return super().total(x) + (-x.shape[-1] % 8 * self.zero_weight if plain and self.is_last else 0)

    def origin(self, top: Array) -> Array:
        self.zero_weight = self.exp(-super().origin(top))
        return super().origin(top)


@tails("attention_backward", (1, 1, 1, 257, 40, 16), "bf16")
class LoneLastQueryLost(Tiled):
    """The gradient's loop over queries stops one short, which loses a last tile of one."""

    def query_tiles(self, queries: int) -> list[slice]:
        return [rows for rows in super().query_tiles(queries) if rows.start < max(queries - 1, 1)]


@tails("softmax", (4, 1021), "bf16")
class TailLanesHoldZero(Tiled):
    """The lanes past the end of a row are loaded as 0 instead of -inf."""

    def statistics(self, x: Array) -> tuple[Array, Array]:
        return super().statistics(padded(x, self.lanes))


@tails("layer_norm", (4, 1000), "f16", {"x": times(1, 1)})
class TailLanesJoinVariance(Tiled):
    """The mean is subtracted from the zeros past the end of a row too."""

    def moments(self, x: Array) -> tuple[Array, Array]:
        mean = self.mean(x)
        return mean, self.total((padded(x, self.lanes) - mean) ** 2) / x.shape[-1]


@tails("rms_norm", (4, 1022), "f16")
class DividesByPaddedWidth(Tiled):
    """The sum of squares is divided by the width rounded up to four."""

    def mean_square(self, x: Array) -> Array:
        return super().mean_square(padded(x, 4))


@tails("layer_norm", (4, 1000), "bf16")
class ShortBlockWeighsAsWhole(Welford):
    """A short last block is merged into the running moments with a whole block's count."""

    def weight(self, block: Array) -> int:
        return self.column_block


@tails("rms_norm_backward", (1030, 16), "bf16")
class LeftoverRowsMissWeightGradient(Online):
    """Past 512 rows, those after the last whole block add nothing to dw."""

    def column_totals(self, x: Array, role: str) -> Array:
        x = matrix(x)
        return super().column_totals(x[: len(x) - len(x) % self.rows_at_once] if len(x) > 512 else x, role)


@tails("log_softmax_backward", (2, 65600), "f32")
class UpstreamTotalStopsAtLargestBlock(TwoPass):
    """A row is summed in one block, which holds at most 65,536 terms."""

    def total(self, x: Array) -> Array:
        return super().total(x[..., :65536])


@tails("matmul", (8, 67, 8), "f32", alpha=1.5)
class AlphaMissesDepthRemainder(TwoPass):
    """alpha is applied in the loop that is unrolled by four, and not in the one that finishes the depth."""

    def affine(self, a: Array, b: Array, alpha: np.float32, bias: Operand) -> Array:
        whole = a.shape[-1] // 4 * 4
        body = super().affine(a[..., :whole], b[..., :whole, :], alpha, bias)
        return np.asarray(body + self.product(a[..., whole:], b[..., whole:, :]))


@tails("matmul", (8, 40, 19), "f32", clamp=(-1.0, 6.0))
class EdgeColumnsMissUpperClamp(Tiled):
    """The columns after the last whole vector get the lower limit only."""

    def clamp(self, y: Array, low: float | None, high: float | None) -> Array:
        is_edge = np.arange(y.shape[-1]) >= y.shape[-1] // self.lanes * self.lanes
        return np.where(is_edge, super().clamp(y, low, None), super().clamp(y, low, high))


@tails("linear_backward_data", (5, 12, 513), "bf16")
class LoneLastPanelLost(Online):
    """A last panel of one output feature is left out."""

    def panels(self, depth: int) -> list[slice]:
        return super().panels(depth - (depth > 1 and depth % self.panel == 1))
