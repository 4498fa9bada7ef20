"""liger-kernel's Triton kernels."""

from typing import Any

from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction

import kernelgate

from . import DEVICE, ON_DEVICE

# Triton's interpreter gets bf16 wrong.
_declared = kernelgate.supports(
    **ON_DEVICE, batch_axes=1, dtypes=["f32", "f16", *["bf16"] * ("cpu" not in DEVICE)]
)
_in_one_block = kernelgate.supports(width=range(1, 65537))


@_declared
def cross_entropy(logits: Any, labels: Any) -> Any:
    return LigerCrossEntropyFunction.apply(logits, labels, None, -100, 0.0, 0.0, "none")[0]


@_declared
@_in_one_block
def softmax(x: Any) -> Any:
    return LigerSoftmaxFunction.apply(x)


@_declared
@_in_one_block
def rms_norm(x: Any, w: Any, *, eps: float) -> Any:
    return LigerRMSNormFunction.apply(x, w, eps)


@_declared
@_in_one_block
def layer_norm(x: Any, w: Any, bias: Any = None, *, eps: float) -> Any:
    return LigerLayerNormFunction.apply(x, w, w.new_zeros(w.shape) if bias is None else bias, eps)
