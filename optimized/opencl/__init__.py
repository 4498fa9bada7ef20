"""The `opencl` backend: weight and bias gradients on a GPU.

`planner` picks a register tile (`tiles`), a work-group's share (`blocking`) and tables of windows (`windows`)
without touching a device. `launch` binds that plan to arrays and runs the two kernels in `kernels/`.
"""

from .arrays import to_device, to_host
from .backend import Backend
from .forced import paths, paths_for
from .planner import Choices
from .runtime import default_queue, find_device

__all__ = [
    "conv_backward_bias",
    "conv_backward_weights",
    "default_queue",
    "paths",
    "paths_for",
    "to_device",
    "to_host",
]

find_device()  # as with every backend, what is missing shows on import

vars(Backend.conv_backward_weights)["__kernelgate_supports__"] = {"rank": (1, 2)}
_planned = Backend(Choices())
conv_backward_weights = _planned.conv_backward_weights
conv_backward_bias = _planned.conv_backward_bias
