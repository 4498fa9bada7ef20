"""The definition of each operation, in naive NumPy. Any real type goes in; unrounded float64 comes out."""

from .activations import activate, gelu, gelu_tanh, silu
from .convolution import conv, conv_backward_bias, conv_backward_data, conv_backward_weights
from .dot_product_attention import attention, attention_backward
from .fully_connected import linear
from .norms import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from .pooling import avg_pool, avg_pool_backward, avg_pool_divisors, max_pool, max_pool_backward
from .products import linear_backward_data, linear_backward_weights, matmul
from .quantized import conv_int8, conv_int8_unrounded
from .saved import SAVED_RESULTS, saved_results
from .scaled_products import quantized_linear, scaled_matmul
from .softmaxes import (
    cross_entropy,
    cross_entropy_backward,
    log_softmax,
    log_softmax_backward,
    softmax,
    softmax_backward,
)
from .storage import stored

__all__ = [
    "SAVED_RESULTS",
    "activate",
    "attention",
    "attention_backward",
    "avg_pool",
    "avg_pool_backward",
    "avg_pool_divisors",
    "conv",
    "conv_backward_bias",
    "conv_backward_data",
    "conv_backward_weights",
    "conv_int8",
    "conv_int8_unrounded",
    "cross_entropy",
    "cross_entropy_backward",
    "gelu",
    "gelu_tanh",
    "layer_norm",
    "layer_norm_backward",
    "linear",
    "linear_backward_data",
    "linear_backward_weights",
    "log_softmax",
    "log_softmax_backward",
    "matmul",
    "max_pool",
    "max_pool_backward",
    "quantized_linear",
    "rms_norm",
    "rms_norm_backward",
    "saved_results",
    "scaled_matmul",
    "silu",
    "softmax",
    "softmax_backward",
    "stored",
]
