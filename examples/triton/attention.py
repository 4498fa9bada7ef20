"""Causal attention with an online softmax. The bug: the sums are not rescaled when the maximum rises."""

import torch
import triton
import triton.language as tl
from device import BUG, SUPPORTS

import kernelgate


@triton.jit
def _attend(q, k, v, y, queries, keys, group, scale, D: tl.constexpr, TILE: tl.constexpr, BUG: tl.constexpr):
    tiles = tl.cdiv(queries, TILE)
    head, first = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles * TILE
    rows, lanes = first + tl.arange(0, TILE)[:, None], tl.arange(0, D)[None, :]
    own = tl.load(q + (head * queries + rows) * D + lanes, rows < queries, 0.0)
    top = tl.full((TILE,), -float("inf"), tl.float32)
    total, values = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, D), tl.float32)
    for start in range(0, tl.minimum(first + TILE, keys), TILE):
        key = start + tl.arange(0, TILE)
        places, inside = (head // group * keys + key[:, None]) * D + lanes, key[:, None] < keys
        scores = tl.dot(own, tl.trans(tl.load(k + places, inside, 0.0)), input_precision="ieee") * scale
        scores = tl.where((key[None, :] <= rows) & (key[None, :] < keys), scores, -float("inf"))
        raised = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - raised[:, None]), tl.exp(top - raised)
        total, top = total * fade + tl.sum(weights, 1), raised
        if not BUG:
            values *= fade[:, None]
        part = tl.load(v + places, inside, 0.0)
        values = tl.dot(weights.to(part.dtype), part, values, input_precision="ieee")
    result = (values / total[:, None]).to(y.dtype.element_ty)
    tl.store(y + (head * queries + rows) * D + lanes, result, rows < queries)


@kernelgate.supports(**SUPPORTS, causal=True, d=[32, 64], dv="d", layout="contiguous")
def attention(q, k, v):
    (batch, heads, queries, d), tile = q.shape, 64
    y = torch.empty_like(q)
    programs, group = batch * heads * triton.cdiv(queries, tile), heads // k.shape[1]
    _attend[(programs,)](q, k, v, y, queries, k.shape[2], group, d**-0.5, d, tile, BUG)
    return y
