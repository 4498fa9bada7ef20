"""torch functions whose own decomposition would give a poor bound, written again with torch's operators."""

from collections.abc import Callable
from math import inf
from typing import Any

import torch

from .refusal import refusal


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """torch scales the queries and keys first, which would let a kernel round both."""
    if dropout_p:
        raise refusal("dropout draws random numbers", "pass its mask in as an operand")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = (query @ key.mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -inf)
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    return torch.ops.aten._safe_softmax(scores, -1) @ value


def _extreme(original: Callable[..., Any], sign: int) -> Callable[..., Any]:
    """autograd finds the winner by testing for equality, which uncertain values never surely pass."""

    def extreme(x: Any, dim: Any = (), keepdim: bool = False) -> Any:
        dims = [dim] if isinstance(dim, int) else list(dim) or list(range(x.ndim))
        if not x.requires_grad or x.held.is_exact:
            return original(x, dim, keepdim)
        for each in dims:
            x = (x.max if sign > 0 else x.min)(each, keepdim=True).values
        return x if keepdim else x.squeeze(dims)

    return extreme


OVERRIDES: dict[Any, Callable[..., Any]] = {
    torch.nn.functional.scaled_dot_product_attention: _attention,
    **dict.fromkeys((torch.amax, torch.Tensor.amax), _extreme(torch.amax, 1)),
    **dict.fromkeys((torch.amin, torch.Tensor.amin), _extreme(torch.amin, -1)),
}
