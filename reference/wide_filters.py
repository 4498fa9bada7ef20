"""The sums of convolution.py, one output at a time, for filters with far more taps than there are outputs.

Inside, images are held as (batch, group, channel, *spatial) and filters as (group, k, c, *taps).
"""

from math import prod

import numpy as np

from ..problems import Array, Conv, Shape
from .operands import widen
from .windows import windows

_SPATIAL = "dhw"


def is_wide(problem: Conv) -> bool:
    return problem.taps > 256 * prod(problem.output_size)


def conv(x: Array, w: Array, problem: Conv) -> Array:
    t, y = _SPATIAL[: problem.rank], np.zeros(problem.y_shape)
    x, w, sums = _images(x, problem), _filters(w, problem), _images(y, problem)
    for output, window, inputs in windows(problem):
        total = np.einsum(f"ngc{t},gkc{t}->ngk", x[inputs], w[window])
        sums[output] = total.reshape(sums[output].shape)
    return y


def conv_backward_data(dy: Array, w: Array, problem: Conv) -> Array:
    t, dx = _SPATIAL[: problem.rank], np.zeros(problem.x_shape)
    dy, w, sums = _images(dy, problem), _filters(w, problem), _images(dx, problem)
    for output, window, inputs in windows(problem):
        sums[inputs] += np.einsum(f"ngk{t},gkc{t}->ngc{t}", dy[output], w[window])
    return dx


def conv_backward_weights(x: Array, dy: Array, problem: Conv) -> Array:
    t, dw = _SPATIAL[: problem.rank], np.zeros(problem.w_shape)
    x, dy, sums = _images(x, problem), _images(dy, problem), _filters(dw, problem)
    for output, window, inputs in windows(problem):
        sums[window] += np.einsum(f"ngk{t},ngc{t}->gkc{t}", dy[output], x[inputs])
    return dw


def _images(array: Array, problem: Conv) -> Array:
    return widen(array).reshape(len(array), *_by_group(array.shape[1:], problem))


def _filters(w: Array, problem: Conv) -> Array:
    return widen(w).reshape(_by_group(w.shape, problem))


def _by_group(shape: Shape, problem: Conv) -> Shape:
    return (problem.groups, shape[0] // problem.groups, *shape[1:])
