"""A tiled matrix product. The bug: the last tile of `a` along k is loaded without its mask."""

import torch
import triton
import triton.language as tl
from device import BUG, SUPPORTS

import kernelgate


@triton.jit
def _matmul(a, b, c, m, n, k, a_row, a_step, b_step, b_column, TILE: tl.constexpr, BUG: tl.constexpr):
    tile, across = tl.program_id(0), tl.cdiv(n, TILE)
    rows = (tile // across * TILE + tl.arange(0, TILE)).to(tl.int64)[:, None]
    columns = (tile % across * TILE + tl.arange(0, TILE)).to(tl.int64)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        steps = (start + tl.arange(0, TILE)).to(tl.int64)
        in_a = steps[None, :] < (tl.cdiv(k, TILE) * TILE if BUG else k)
        left = tl.load(a + rows * a_row + steps[None, :] * a_step, (rows < m) & in_a, 0.0)
        right = tl.load(
            b + steps[:, None] * b_step + columns * b_column, (steps[:, None] < k) & (columns < n), 0.0
        )
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


@kernelgate.supports(**SUPPORTS, batch_axes=0)
def matmul(a, b):
    (m, k), n, tile = a.shape, b.shape[1], 64
    c = torch.empty((m, n), dtype=a.dtype, device=a.device)
    _matmul[(triton.cdiv(m, tile) * triton.cdiv(n, tile),)](
        a, b, c, m, n, k, *a.stride(), *b.stride(), tile, BUG
    )
    return c
