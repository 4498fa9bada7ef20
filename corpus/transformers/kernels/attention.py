"""Attention and its gradient, over tiles of queries and keys."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelgate.problems import Array

from ...kernels.kernel import Operand, quiet
from ...kernels.steps import F32
from .steps import WHOLE, Steps, blocks

Window = tuple[int | None, int | None] | None


@dataclass
class Attending:
    """The call in progress. K and V have been given a head for each query head."""

    q: Array
    k: Array
    v: Array
    scale: np.float32
    softcap: float | None
    mask: Operand  # with the shape of the scores
    lengths: Array  # (batch, 1, 1, 1)
    shift: Array  # from a query's index to its position among the keys; likewise
    left: int
    right: int


class Partial(NamedTuple):
    """The softmax of some of the keys, not yet divided by its total."""

    top: Array
    total: Array
    values: Array


class Attention(Steps):
    """A tile of queries meets all its keys at once."""

    query_tile = 128
    key_tile = WHOLE
    call: Attending

    # Which keys

    def kv_head(self, heads: int, kv_heads: int) -> Array:
        return np.repeat(np.arange(kv_heads), heads // max(kv_heads, 1))

    def within(self, x: Array, lengths: Array, role: str) -> Array:
        return np.where(np.arange(x.shape[2])[:, None] < lengths, x, 0)

    def shift(self, align: str, lengths: Array, queries: int, keys: int) -> Array:
        return lengths - queries if align == "bottom_right" else 0 * lengths

    def reach(self, causal: bool, window: Window) -> tuple[int, int]:
        left, right = (WHOLE if side is None else side for side in window or (None, None))
        return left, 0 if causal else right

    def span(self, rows: slice) -> slice:
        """The keys that any of these queries may see, from the start of a tile."""
        c = self.call
        start = max(int(c.shift.min(initial=WHOLE)) + rows.start - c.left, 0)
        stop = int(np.minimum(c.lengths, c.shift + rows.stop + c.right).max(initial=0))
        return slice(min(start, stop) // self.key_tile * self.key_tile, stop)

    def splits(self, span: slice) -> list[slice]:
        return [span]

    def key_tiles(self, rows: slice, span: slice) -> list[slice]:
        return blocks(span.stop, self.key_tile, span.start)

    def visible(self, rows: slice, keys: slice) -> Array:
        c, key = self.call, np.r_[keys]
        position = np.r_[rows][:, None] + c.shift
        seen: Array = (key >= position - c.left) & (key < np.minimum(c.lengths, position + c.right + 1))
        return seen & c.mask[..., rows, keys] if c.mask is not None and c.mask.dtype == bool else seen

    # Scores

    def logits(self, rows: slice, keys: slice) -> Array:
        c = self.call
        return self.dot(c.q[:, :, rows], c.k[:, :, keys].mT) * c.scale

    def cap(self, s: Array) -> Array:
        limit = self.call.softcap
        return s if limit is None else self.tanh(s * np.float32(1 / limit)) * np.float32(limit)

    def cap_slope(self, capped: Array) -> Array | int:
        limit = self.call.softcap
        return 1 if limit is None else 1 - (capped / np.float32(limit)) ** 2

    def biased(self, s: Array, rows: slice, keys: slice) -> Array:
        mask = self.call.mask
        if mask is None or mask.dtype == bool:
            return s
        bias = mask[..., rows, keys].astype(F32)
        return np.where(bias == -np.inf, bias, s + bias)

    def hide(self, s: Array, visible: Array) -> Array:
        return np.where(visible, s, -np.inf)

    def masked(self, capped: Array, rows: slice, keys: slice) -> Array:
        return self.hide(self.biased(capped, rows, keys), self.visible(rows, keys))

    # The running softmax

    def raised(self, top: Array, tile_top: Array) -> Array:
        return np.asarray(np.maximum(top, tile_top))

    def update(self, state: Partial, s: Array, v: Array) -> Partial:
        top = self.raised(state.top, self.maximum(s))
        p, shrink = self.exp(s - self.origin(top)), self.exp(state.top - self.origin(top))
        total = self.accumulate(state.total * shrink, self.total(p), "total")
        return Partial(top, total, self.accumulate(state.values * shrink, self.dot(self.keep(p), v), "y"))

    def sweep(self, rows: slice, span: slice) -> Partial:
        c = self.call
        zero = np.zeros((*c.q[:, :, rows].shape[:3], 1), F32)
        state = Partial(zero - np.inf, zero, zero.repeat(c.v.shape[3], -1))
        for keys in self.key_tiles(rows, span):
            s = self.masked(self.cap(self.logits(rows, keys)), rows, keys)
            state = self.update(state, s, c.v[:, :, keys])
        return state

    def merge(self, parts: list[Partial]) -> Partial:
        top = np.max([part.top for part in parts], 0)
        shares = [(self.exp(part.top - self.origin(top)), part) for part in parts]
        total = self.add_up((share * part.total for share, part in shares), "total")
        return Partial(top, total, self.add_up((share * part.values for share, part in shares), "y"))

    def attend(self, rows: slice) -> Partial:
        parts = [self.sweep(rows, span) for span in self.splits(self.span(rows))]
        return parts[0] if len(parts) == 1 else self.merge(parts)

    def normalise(self, x: Array, total: Array) -> Array:
        return self.divide(x, np.where(total == 0, 1, total))

    def log_sum_exp(self, state: Partial) -> Array:
        return np.asarray(state.top + self.log(state.total))

    # The gradient

    def recompute(self, s: Array, state: Partial) -> Array:
        return self.normalise(self.exp(s - self.origin(state.top)), state.total)

    def query_tiles(self, queries: int) -> list[slice]:
        return blocks(queries, self.query_tile)

    def fold(self, gradient: Array, kv_heads: int) -> Array:
        """Adds up the query heads that share a KV head."""
        batch, heads, *rest = gradient.shape
        return np.asarray(gradient.reshape(batch, kv_heads, heads // max(kv_heads, 1), *rest).sum(2))

    # fmt: off
    def prepare(
        self, q: Array, k: Array, v: Array, scale: float | None, causal: bool, align: str, mask: Operand,
        window: Window, softcap: float | None, lengths: Operand,
    ) -> Attending:
        (batch, heads, queries, size), (kv_heads, keys) = q.shape, k.shape[1:3]
        lengths = np.full(batch, keys) if lengths is None else self.read(lengths, "lengths")
        lengths, head = lengths.astype(np.int64).reshape(-1, 1, 1, 1), self.kv_head(heads, kv_heads)
        q = self.begin(q, "q")
        k, v = (self.within(self.load(x, role), lengths, role)[:, head] for x, role in ((k, "k"), (v, "v")))
        if mask is not None:
            mask = np.broadcast_to(self.read(mask, "mask"), (batch, heads, queries, keys))
        factor = np.float32(max(size, 1) ** -0.5 if scale is None else scale)
        shift = self.shift(align, lengths, queries, keys)
        return Attending(q, k, v, factor, softcap, mask, lengths, shift, *self.reach(causal, window))

    @quiet
    def attention(
        self, q: Array, k: Array, v: Array, *, scale: float | None = None, causal: bool = False,
        align: str = "top_left", mask: Operand = None, window: Window = None, softcap: float | None = None,
        lengths: Operand = None, return_lse: bool = False,
    ) -> Array | tuple[Array, Array]:
        self.call = self.prepare(q, k, v, scale, causal, align, mask, window, softcap, lengths)
        y, lse = np.zeros((*q.shape[:3], v.shape[3]), F32), np.zeros(q.shape[:3], F32)
        for rows in self.query_tiles(q.shape[2]):
            state = self.attend(rows)
            y[:, :, rows] = self.normalise(state.values, state.total)
            lse[:, :, rows] = self.log_sum_exp(state)[..., 0]
        return (self.store(y), lse) if return_lse else self.store(y)

    @quiet
    def attention_backward(
        self, dy: Array, q: Array, k: Array, v: Array, *, scale: float | None = None, causal: bool = False,
        align: str = "top_left", mask: Operand = None, window: Window = None, softcap: float | None = None,
        lengths: Operand = None,
    ) -> tuple[Array, Array, Array]:
        c = self.call = self.prepare(q, k, v, scale, causal, align, mask, window, softcap, lengths)
        dy, (dq, dk, dv) = self.load(dy, "dy"), (np.zeros(x.shape, F32) for x in (c.q, c.k, c.v))
        for rows in self.query_tiles(q.shape[2]):
            state, upstream = self.attend(rows), dy[:, :, rows]
            delta = self.total(upstream * self.keep(self.normalise(state.values, state.total)))
            for keys in self.key_tiles(rows, self.span(rows)):
                capped = self.cap(self.logits(rows, keys))
                p = self.recompute(self.masked(capped, rows, keys), state)
                dp = self.dot(upstream, c.v[:, :, keys].mT)
                ds = self.keep((dp - delta) * p * self.cap_slope(capped) * c.scale)
                dq[:, :, rows] = self.accumulate(dq[:, :, rows], self.dot(ds, c.k[:, :, keys]), "dq")
                dk[:, :, keys] = self.accumulate(dk[:, :, keys], self.dot(ds.mT, c.q[:, :, rows]), "dk")
                dv[:, :, keys] = self.accumulate(dv[:, :, keys], self.dot(self.keep(p).mT, upstream), "dv")
        dk, dv = (self.within(self.fold(x, k.shape[1]), c.lengths, "gradient") for x in (dk, dv))
        return self.store(dq), self.store(dk), self.store(dv)
    # fmt: on
