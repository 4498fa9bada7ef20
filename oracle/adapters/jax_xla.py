"""JAX on its default device. Gradients are JAX's own, derived from the forward calls.

JAX has no ceil_mode, no indices, no strides and no thread count for a single call.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...problems import ACTIVATIONS, Array, Conv, Linear, Padding, PerAxis, Pool, Shape, check_choice
from ..declaration import supports
from . import jax_transformer
from .common import import_extra, skip_if

jax = import_extra("jax", "jax")
jnp, lax = jax.numpy, jax.lax


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | None = None,
) -> Array:
    problem = Conv.forward(x.shape, w.shape, stride, padding, dilation, groups)
    return np.asarray(_compiled(_layer, _conv, problem, activation)(x, w, bias))


def conv_backward_data(
    dy: Array,
    w: Array,
    *,
    input_shape: Sequence[int],
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    problem = Conv.backward_data(dy.shape, w.shape, input_shape, stride, padding, dilation, groups)
    return np.asarray(_compiled(_data_gradient, problem)(dy, w))


def conv_backward_weights(
    x: Array,
    dy: Array,
    *,
    kernel_size: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    problem = Conv.backward_weights(x.shape, dy.shape, kernel_size, stride, padding, dilation, groups)
    return np.asarray(_compiled(_weight_gradient, problem)(x, dy))


def max_pool(
    x: Array,
    *,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
) -> Array:
    return np.asarray(_compiled(_max_pool, Pool.forward(x.shape, kernel_size, stride, padding, dilation))(x))


@supports(padding="nonnegative")
def max_pool_backward(
    dy: Array, x: Array, *, kernel_size: PerAxis, stride: PerAxis | None = None, padding: Padding = 0
) -> Array:
    return np.asarray(_compiled(_max_gradient, Pool.forward(x.shape, kernel_size, stride, padding))(dy, x))


@supports(dtypes=["f32"])
def avg_pool(x: Array, *, kernel_size: PerAxis, stride: PerAxis | None = None, padding: Padding = 0) -> Array:
    return np.asarray(_compiled(_avg_pool, Pool.forward(x.shape, kernel_size, stride, padding))(x))


@supports(dtypes=["f32"])
def avg_pool_backward(
    dy: Array,
    *,
    input_shape: Sequence[int],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
) -> Array:
    return np.asarray(_compiled(_avg_gradient, Pool.forward(input_shape, kernel_size, stride, padding))(dy))


def linear(x: Array, w: Array, bias: Array | None = None, *, activation: str | None = None) -> Array:
    return np.asarray(_compiled(_layer, _linear, Linear.forward(x.shape, w.shape), activation)(x, w, bias))


@lru_cache(maxsize=64)  # a campaign meets far more problems than JAX's own cache should hold
def _compiled(function: Callable[..., Any], *constants: Any) -> Any:
    return jax.jit(partial(function, *constants))


def _layer(
    product: Callable[..., Any], problem: Any, activation: str | None, x: Any, w: Any, bias: Any
) -> Any:
    check_choice("activation", activation, ACTIVATIONS)
    if bias is None and activation is None:
        return product(problem, x, w)
    y = product(problem, x, w, jnp.float32)  # so that the epilogue adds no rounding
    if bias is not None:
        y += bias.reshape(bias.size, *[1] * (y.ndim - 2))
    return (getattr(jax.nn, activation)(y) if activation else y).astype(x.dtype)


def _conv(problem: Conv, x: Any, w: Any, result_type: Any = None) -> Any:
    window = {"rhs_dilation": problem.dilation, "feature_group_count": problem.groups}
    return lax.conv_general_dilated(
        x, w, problem.stride, problem.padding, preferred_element_type=result_type, **window
    )


def _linear(_: Linear, x: Any, w: Any, result_type: Any = None) -> Any:
    return jnp.matmul(x, w.T, preferred_element_type=result_type)


def _reduce(problem: Pool, x: Any, identity: float, combine: Any) -> Any:
    window = (1, 1, *problem.kernel_size), (1, 1, *problem.stride), ((0, 0), (0, 0), *problem.padding)
    return lax.reduce_window(x, identity, combine, *window, window_dilation=(1, 1, *problem.dilation))


def _max_pool(problem: Pool, x: Any) -> Any:
    return _reduce(problem, x, -np.inf, lax.max)


def _avg_pool(problem: Pool, x: Any) -> Any:
    skip_if(x.dtype != np.float32, "an average in 16 bits: dividing the window's sum would round again")
    return _reduce(problem, x, 0.0, lax.add) / problem.taps


def _pull_back(function: Callable[[Any], Any], shape: Shape, dy: Any) -> Any:
    return jax.vjp(function, jnp.zeros(shape, dy.dtype))[1](dy)[0]


def _data_gradient(problem: Conv, dy: Any, w: Any) -> Any:
    return _pull_back(lambda x: _conv(problem, x, w), problem.x_shape, dy)


def _weight_gradient(problem: Conv, x: Any, dy: Any) -> Any:
    return _pull_back(lambda w: _conv(problem, x, w), problem.w_shape, dy)


def _max_gradient(problem: Pool, dy: Any, x: Any) -> Any:
    return jax.vjp(partial(_max_pool, problem), x)[1](dy)[0]


def _avg_gradient(problem: Pool, dy: Any) -> Any:
    return _pull_back(partial(_avg_pool, problem), problem.x_shape, dy)


softmax, softmax_backward = jax_transformer.softmax, jax_transformer.softmax_backward
log_softmax, log_softmax_backward = jax_transformer.log_softmax, jax_transformer.log_softmax_backward
layer_norm, layer_norm_backward = jax_transformer.layer_norm, jax_transformer.layer_norm_backward
attention, attention_backward = jax_transformer.attention, jax_transformer.attention_backward
matmul, scaled_matmul = jax_transformer.matmul, jax_transformer.scaled_matmul
linear_backward_data = jax_transformer.linear_backward_data
linear_backward_weights = jax_transformer.linear_backward_weights
