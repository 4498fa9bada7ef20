"""Layer norm, with one program for each row. The bug: lanes past the end of a row join its variance."""

import torch
import triton
import triton.language as tl
from device import BUG, SUPPORTS

import kernelgate


@triton.jit
def _norm(x, w, y, width, x_row, eps, BLOCK: tl.constexpr, BUG: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < width
    values = tl.load(x + row * x_row + columns, inside, 0.0).to(tl.float32)
    centred = values - tl.sum(values) / width
    if not BUG:
        centred = tl.where(inside, centred, 0.0)
    normal = centred / tl.sqrt(tl.sum(centred * centred) / width + eps)
    scaled = normal * tl.load(w + columns, inside).to(tl.float32)
    tl.store(y + row * width + columns, scaled.to(y.dtype.element_ty), inside)


@kernelgate.supports(**SUPPORTS, batch_axes=1, width=range(1, 16385), layout="dense_rows")
def layer_norm(x, w, *, eps):
    rows, width = x.shape
    y = torch.empty((rows, width), dtype=x.dtype, device=x.device)
    _norm[(rows,)](x, w, y, width, x.stride(0), eps, triton.next_power_of_2(width), BUG)
    return y
