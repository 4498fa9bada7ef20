"""The fully connected layer: a 1x1 convolution over one row of pixels, one pixel per sample."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ...problems import Array, Linear, ProblemError
from ..blocked import Blocked, Blocking, Tensor
from ..calls import Call, Layout, check_floats, view_of
from ..native.enums import C, D, H, N, W
from ..planning.jobs import Job, Window
from ..planning.request import Force
from ..planning.views import Slot, View
from ..routines import kernel


def _batch_along_row(view: View) -> View:
    return view.permuted((D, C, H, W, N))


def _output_layout(x: Tensor, w: Tensor) -> Layout:
    if isinstance(x, Blocked):
        channels = w.blocking.blocks[0] if isinstance(w, Blocked) else x.blocking.blocks[1]
        return Blocking("NCNC", x.shape, (x.blocking.blocks[0], channels))
    return (1, 0) if min(x.shape) > 1 and 0 < abs(x.strides[0]) < abs(x.strides[1]) else (0, 1)


def _with_bit_mask(y: Tensor, mask: Array) -> tuple[Tensor, Array]:
    return y, np.packbits(mask, axis=1, bitorder="little")


@kernel
def linear(
    x: Tensor,
    w: Tensor,
    bias: Array | None = None,
    *,
    multiply: Tensor | None = None,
    add: Tensor | None = None,
    activation: str | None = None,
    return_mask: bool | Literal["bits"] = False,
    out_dtype: Any = None,
    out: Tensor | None = None,
    threads: int | None = None,
    accuracy: str = "strict",
    force: Force | None = None,
) -> Call:
    """activation((x w' + bias) * multiply + add).

    The mask says where the pre-activation is above 0: as bools, or as "bits", lowest first in each row.
    """
    check_floats(x=x, w=w)
    if isinstance(return_mask, str) and return_mask != "bits":
        raise ProblemError(f"return_mask is {return_mask!r}; use False, True or 'bits'")
    problem = Linear.forward(x.shape, w.shape)
    call = Call(problem, threads, force, accuracy, convert=_with_bit_mask if return_mask == "bits" else None)
    layout = _output_layout(x, w)
    epilogue = call.post_ops(x, bias, multiply, add, activation)
    y = call.float_result(problem.y_shape, x, layout, out_dtype, out)
    if return_mask:
        order = (0, 1) if isinstance(layout, Blocking) else layout
        epilogue = replace(epilogue, mask=call.result(Slot.MASK, problem.y_shape, np.dtype(bool), order))
    call.job = Job(
        source=_batch_along_row(view_of(Slot.X, x)),
        weights=view_of(Slot.W, w),
        target=y,
        windows=(Window(), Window(), Window(problem.batch, problem.batch)),
        epilogue=epilogue,
        group_in=problem.in_channels,
        group_out=problem.out_channels,
    ).with_outputs(_batch_along_row)
    return call
