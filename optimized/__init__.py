"""Tuned CPU kernels: a backend of the gate, and a library.

functions/   check a call and describe it as views
planning/    choose a strategy, its blocking and each thread's tasks
native/      run the tasks: Cython loops over a small SIMD header, in an OpenMP team
"""

from .blocked import Blocked, pack
from .builds import instruction_sets
from .coverage import paths, paths_for
from .functions.convolution import conv, conv_backward_bias, conv_backward_data, conv_backward_weights
from .functions.fully_connected import linear
from .functions.pooling import avg_pool, avg_pool_backward, max_pool, max_pool_backward
from .functions.quantized import conv_int8
from .planning.request import Force
from .plans import Plan, plan

__all__ = [
    "Blocked",
    "Force",
    "Plan",
    "avg_pool",
    "avg_pool_backward",
    "conv",
    "conv_backward_bias",
    "conv_backward_data",
    "conv_backward_weights",
    "conv_int8",
    "instruction_sets",
    "linear",
    "max_pool",
    "max_pool_backward",
    "pack",
    "paths",
    "paths_for",
    "plan",
]
