"""The definition of each primitive, in naive NumPy. Any real type goes in; unrounded float64 comes out."""

from .convolution import conv, conv_backward_bias, conv_backward_data, conv_backward_weights
from .fully_connected import linear
from .operands import activate
from .pooling import avg_pool, avg_pool_backward, avg_pool_divisors, max_pool, max_pool_backward
from .quantized import conv_int8, conv_int8_unrounded

__all__ = [
    "activate",
    "avg_pool",
    "avg_pool_backward",
    "avg_pool_divisors",
    "conv",
    "conv_backward_bias",
    "conv_backward_data",
    "conv_backward_weights",
    "conv_int8",
    "conv_int8_unrounded",
    "linear",
    "max_pool",
    "max_pool_backward",
]
