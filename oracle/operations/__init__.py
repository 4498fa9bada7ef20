"""The built-in operations. One module holds all that the gate knows about a family.

Those made from a signature load on first use, so that a run which has none of them does not pay for them.
"""

from ..model.registry import defer

from . import convolution, pooling  # isort: skip
from . import fully_connected

__all__ = ["convolution", "fully_connected", "pooling"]

defer(f"{__name__}.softmaxes", "softmax", "log_softmax", "cross_entropy")
defer(f"{__name__}.softmaxes", "softmax_backward", "log_softmax_backward", "cross_entropy_backward")
defer(f"{__name__}.norms", "layer_norm", "rms_norm", "layer_norm_backward", "rms_norm_backward")
defer(f"{__name__}.dot_product_attention", "attention", "attention_backward")
defer(f"{__name__}.products", "matmul", "linear_backward_data", "linear_backward_weights")
defer(f"{__name__}.scaled_products", "quantized_linear", "scaled_matmul")
