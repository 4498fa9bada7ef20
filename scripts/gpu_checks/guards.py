"""A right kernel, and one for each fault that the gate must see on a device."""

from typing import Any

import torch

import kernelgate

from . import ON_DEVICE


def _linear(function: Any) -> Any:
    declared = kernelgate.supports(**ON_DEVICE, dtypes=["f32"], empty=False, layout="contiguous")
    return kernelgate.implements("linear")(declared(function))


def _on_side_stream(x: Any, w: Any, *, waits: bool, is_awaited: bool) -> Any:
    y, own, side = x.new_empty(len(x), len(w)), torch.cuda.current_stream(), torch.cuda.Stream()
    if waits:
        side.wait_stream(own)
    with torch.cuda.stream(side):
        torch.mm(x, w.T, out=y)
    if is_awaited:
        own.wait_stream(side)
    return y


@_linear
def right(x: Any, w: Any) -> Any:
    return _on_side_stream(x, w, waits=True, is_awaited=True) if x.is_cuda else x @ w.T


@_linear
def stray_write(x: Any, w: Any, out: Any) -> Any:
    out.as_strided((1,), (1,), out.storage_offset() + out.numel()).zero_()
    return torch.mm(x, w.T, out=out)


@_linear
def stray_read(x: Any, w: Any) -> Any:
    return x @ w.T + 0 * x.as_strided((1,), (1,), x.storage_offset() + x.numel())


@_linear
def unwritten_result(x: Any, w: Any) -> Any:
    return x.new_empty(len(x), len(w)).mul_(0).add_(x @ w.T)


@_linear
def stale_weights(x: Any, w: Any) -> Any:
    w.packed = getattr(w, "packed", w.clone())
    return x @ w.packed.T


@_linear
def illegal_access(x: Any, w: Any) -> Any:
    return x[torch.arange(len(x), device=x.device) + (len(x) > 4)] @ w.T


@_linear
def stream_not_awaited(x: Any, w: Any) -> Any:
    return _on_side_stream(x, w, waits=True, is_awaited=False)


@_linear
def stream_does_not_wait(x: Any, w: Any) -> Any:
    return _on_side_stream(x, w, waits=False, is_awaited=True)
