"""The transformer operations that JAX itself has. Gradients are JAX's own, derived from the forward calls."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...problems import Array
from ..declaration import supports
from ..devices.interop import to_numpy
from .common import import_extra, skip_if

jax = import_extra("jax", "jax")

Window = tuple[int | None, int | None] | None

_takes_heads = supports(dv="d")
_takes_f32 = supports(dtypes=["f32"])  # in 16 bits, the weight and the bias would round again


def softmax(x: Array) -> Any:
    return _forward(jax.nn.softmax)(x)


def softmax_backward(dy: Array, x: Array) -> Any:
    return _backward(jax.nn.softmax)(dy, [x])[0]


def log_softmax(x: Array) -> Any:
    return _forward(jax.nn.log_softmax)(x)


def log_softmax_backward(dy: Array, x: Array) -> Any:
    return _backward(jax.nn.log_softmax)(dy, [x])[0]


@_takes_f32
def layer_norm(x: Array, w: Array, bias: Array | None = None, *, eps: float) -> Any:
    return _forward(_layer_norm, eps)(x, w, bias)


@_takes_f32
def layer_norm_backward(dy: Array, x: Array, w: Array, bias: Array | None = None, *, eps: float) -> Any:
    return _backward(_layer_norm, eps)(dy, [x, w, np.zeros_like(w) if bias is None else bias])


@_takes_heads
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float | None = None,
    causal: bool = False,
    mask: Array | None = None,
    window: Window = None,
    lengths: Array | None = None,
) -> Any:
    return _forward(_attention, scale, causal, window)(q, k, v, mask, lengths)


@_takes_heads
def attention_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float | None = None,
    causal: bool = False,
    mask: Array | None = None,
    window: Window = None,
    lengths: Array | None = None,
) -> Any:
    return _backward(_attention, scale, causal, window)(dy, [q, k, v], mask, lengths)


def matmul(a: Array, b: Array) -> Any:
    return _forward(jax.numpy.matmul)(a, b)


def linear_backward_data(dy: Array, w: Array) -> Any:
    return _backward(jax.numpy.inner)(dy, [np.zeros((*dy.shape[:-1], w.shape[1]), dy.dtype)], w)[0]


def linear_backward_weights(x: Array, dy: Array) -> Any:
    return _backward(_weighted)(dy, [np.zeros((dy.shape[-1], x.shape[-1]), dy.dtype)], x)[0]


@supports(block=["row", 16, 32, 64, 128], multiple_of={"k": 16})
def scaled_matmul(a: Array, b: Array, a_scale: Array, b_scale: Array, *, block: int | str) -> Any:
    skip_if(not hasattr(jax.lax, "scaled_dot"), "an operator that this release lacks")
    skip_if(block == "tensor", "one scale for a whole tensor")
    skip_if(not isinstance(block, str) and len(b) > block and len(b) % block, "blocks of unequal size")
    return _forward(_scaled_dot)(a, b, a_scale, b_scale)


def _layer_norm(eps: float, x: Any, w: Any, bias: Any) -> Any:
    y = jax.nn.standardize(x, epsilon=eps) * w
    return y if bias is None else y + bias


def _attention(
    scale: float | None, causal: bool, window: Window, q: Any, k: Any, v: Any, mask: Any, lengths: Any
) -> Any:
    skip_if(v.shape != k.shape, "a head size of V that is not K's")
    options = {"scale": scale, "is_causal": causal, "key_value_seq_lengths": lengths}
    if mask is not None:
        options["mask" if mask.dtype == bool else "bias"] = mask
    if window:
        options["local_window_size"] = tuple(
            q.shape[2] + k.shape[2] if side is None else side for side in window
        )
    return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)), **options).swapaxes(1, 2)


def _weighted(w: Any, x: Any) -> Any:
    return jax.numpy.inner(x, w)


def _scaled_dot(a: Any, b: Any, a_scale: Any, b_scale: Any) -> Any:
    return jax.lax.scaled_dot(a, b, lhs_scale=a_scale, rhs_scale=b_scale, preferred_element_type=np.float32)


def _forward(function: Callable[..., Any], *constants: Any) -> Callable[..., Any]:
    return lambda *arrays: to_numpy(
        _compiled(function, constants, repr(jax.tree.map(np.shape, arrays)))(*arrays)
    )


def _backward(function: Callable[..., Any], *constants: Any) -> Callable[..., Any]:
    """It takes dy, a list of the operands whose gradients are wanted, and then the others."""
    return _forward(_pull_back, function, constants)


def _pull_back(
    function: Callable[..., Any], constants: tuple[Any, ...], dy: Any, varied: list[Any], *rest: Any
) -> Any:
    return jax.vjp(lambda *arrays: function(*constants, *arrays, *rest), *varied)[1](dy)


@lru_cache(maxsize=64)
def _compiled(function: Callable[..., Any], constants: tuple[Any, ...], _shapes: str) -> Any:
    """One for each set of shapes, since a campaign meets far more than JAX's own cache should hold."""
    return jax.jit(partial(function, *constants))
