"""Each of PyTorch's fused attention kernels, and its gradient."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import kernelgate
from kernelgate.oracle.adapters.torch_transformer import attend

from . import ON_DEVICE

_declared = kernelgate.supports(
    **ON_DEVICE, contract="tensor_core", dtypes=["bf16", "f16"], d=[32, 64, 128], dv="d", layout="dense_rows",
    align=16,
)  # fmt: skip


def _kernels(backend: Any) -> tuple[Any, Any]:
    def forward(q: Any, k: Any, v: Any, *, scale: Any, causal: bool, mask: Any = None) -> Any:
        try:
            with sdpa_kernel(backend):
                return attend(scale, causal, q, k, v, mask)
        except RuntimeError as error:
            if "No available kernel" in str(error) or "No viable backend" in str(error):
                raise NotImplementedError(f"{backend.name} does not take this call") from None
            raise

    def backward(dy: Any, q: Any, k: Any, v: Any, *, scale: Any, causal: bool, mask: Any = None) -> Any:
        leaves = [each.detach().requires_grad_() for each in (q, k, v)]
        return torch.autograd.grad(forward(*leaves, scale=scale, causal=causal, mask=mask), leaves, dy)

    return (
        kernelgate.implements("attention")(_declared(forward)),
        kernelgate.implements("attention_backward")(_declared(backward)),
    )


flash, flash_backward = _kernels(SDPBackend.FLASH_ATTENTION)
efficient, efficient_backward = _kernels(SDPBackend.EFFICIENT_ATTENTION)
cudnn, cudnn_backward = _kernels(SDPBackend.CUDNN_ATTENTION)
