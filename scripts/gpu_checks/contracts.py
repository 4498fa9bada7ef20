"""PyTorch's products on tensor cores, each under the one contract that it should need."""

from typing import Any

import torch

import kernelgate

from . import ON_DEVICE

torch.backends.cuda.matmul.allow_tf32 = True
# By default cuBLAS may also exchange partial sums in 16 bits, which is another matter.
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

_declared = kernelgate.supports(
    **ON_DEVICE, contract={"f32": "tf32", "bf16": "tensor_core", "f16": "tensor_core"}
)


@_declared
def linear(x: Any, w: Any) -> Any:
    return x @ w.T


@_declared
def matmul(a: Any, b: Any) -> Any:
    return a @ b


@kernelgate.supports(
    **ON_DEVICE, contract="hopper_fp8_128", format="fp8", block="tensor", multiple_of={"k": 16, "n": 16},
    layout="contiguous", align=16,
)  # fmt: skip
def scaled_matmul(a: Any, b: Any, a_scale: Any, b_scale: Any) -> Any:
    return torch._scaled_mm(a, b.T.contiguous().T, a_scale, b_scale, out_dtype=torch.float32)
