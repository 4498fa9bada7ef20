"""Max and average pooling, and their gradients."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..problems import (
    ACTIVATIONS,
    DTYPES,
    Array,
    Axis,
    Padding,
    PerAxis,
    Pool,
    ProblemError,
    check_choice,
    check_shape,
)
from .activations import activate
from .operands import pre_activation, quietly, real, widen
from .windows import taps


@quietly
def max_pool(
    x: Array,
    *,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    multiply: Array | None = None,
    add: Array | None = None,
    activation: str | None = None,
) -> Array | tuple[Array, Array]:
    """Each window's largest input, where NaN beats all; -inf if the window holds no input."""
    x = widen(real("x", x))
    problem = Pool.forward(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    y = _maxima(x, problem)
    indices = _first_to_reach(y, x, problem) if return_indices else None
    y = _finished(y, multiply, add, activation)
    return y if indices is None else (y, indices)


@quietly
def max_pool_backward(
    dy: Array,
    x: Array,
    *,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    indices: Array | None = None,
) -> Array:
    """Each window's gradient goes to the input that `indices` names: by default, its first maximum."""
    dy, x = widen(real("dy", dy)), widen(real("x", x))
    problem = Pool.forward(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    check_shape("dy", dy.shape, problem.y_shape)
    if indices is None:
        indices = _first_to_reach(_maxima(x, problem), x, problem)
    else:
        indices = _checked_indices(np.asarray(indices), problem)
    dx = np.zeros(problem.x_shape)
    for tap, outputs, inputs in taps(problem):
        dx[inputs] += np.where(indices[outputs] == tap, dy[outputs], 0.0)
    return dx


@quietly
def avg_pool(
    x: Array,
    *,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    multiply: Array | None = None,
    add: Array | None = None,
    activation: str | None = None,
) -> Array:
    """Each window's sum over its divisor; 0 if the window holds no input."""
    x = widen(real("x", x))
    problem = Pool.forward(x.shape, kernel_size, stride, padding, 1, ceil_mode)
    y = np.zeros(problem.y_shape)
    for _, outputs, inputs in taps(problem):
        y[outputs] += x[inputs]
    y /= avg_pool_divisors(problem, count_include_pad)
    return _finished(y, multiply, add, activation)


@quietly
def avg_pool_backward(
    dy: Array,
    *,
    input_shape: Sequence[int],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """Every input in a window gets the window's gradient over its divisor."""
    dy = widen(real("dy", dy))
    problem = Pool.forward(input_shape, kernel_size, stride, padding, 1, ceil_mode, x_name="input_shape")
    check_shape("dy", dy.shape, problem.y_shape)
    shares = dy / avg_pool_divisors(problem, count_include_pad)
    dx = np.zeros(problem.x_shape)
    for _, outputs, inputs in taps(problem):
        dx[inputs] += shares[outputs]
    return dx


def avg_pool_divisors(problem: Pool, count_include_pad: bool) -> Array:
    """For each output position, how many of its taps lie in the input (or padded input); at least 1."""

    def counts(axis: Axis) -> Array:
        counted = range(-axis.before, axis.size + axis.after) if count_include_pad else axis.visible
        starts = np.arange(axis.output) * axis.stride - axis.before
        inside = np.minimum(starts + axis.kernel, counted.stop) - np.maximum(starts, counted.start)
        return np.where(inside > 0, inside, 0)

    divisors: Array = np.maximum(reduce(np.multiply.outer, map(counts, problem.axes)), 1)
    return divisors


def _maxima(x: Array, problem: Pool) -> Array:
    y = np.full(problem.y_shape, -np.inf)
    for _, outputs, inputs in taps(problem):
        np.maximum(y[outputs], x[inputs], out=y[outputs])  # keeps NaN
    return y


def _first_to_reach(maxima: Array, x: Array, problem: Pool) -> Array:
    """The first tap of each window whose input is the maximum; 0 if the window holds no input."""
    indices = np.zeros(problem.y_shape, DTYPES[problem.index_dtype])
    unclaimed, is_nan = np.ones(problem.y_shape, bool), np.isnan(x)
    for tap, outputs, inputs in taps(problem):
        wins = unclaimed[outputs] & ((x[inputs] == maxima[outputs]) | is_nan[inputs])
        np.copyto(indices[outputs], tap, where=wins)
        unclaimed[outputs] ^= wins
    return indices


def _checked_indices(indices: Array, problem: Pool) -> Array:
    check_shape("indices", indices.shape, problem.y_shape)
    if indices.dtype.kind not in "iu" or np.any((indices < 0) | (indices >= problem.taps)):
        raise ProblemError(
            f"indices must be whole offsets inside the window, 0 to {problem.taps - 1}; "
            "pass those from max_pool(..., return_indices=True)"
        )
    return indices


def _finished(y: Array, multiply: Array | None, add: Array | None, activation: str | None) -> Array:
    check_choice("activation", activation, ACTIVATIONS)
    return activate(pre_activation(y, None, multiply, add), activation)
