"""The fully connected layer."""

from ..problems import Array, Linear
from .operands import activate, pre_activation, quietly, real, widen


@quietly
def linear(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    multiply: Array | None = None,
    add: Array | None = None,
    activation: str | None = None,
    return_mask: bool = False,
) -> Array | tuple[Array, Array]:
    """y[n, k] = sum over c of x[n, c] * w[k, c]. The mask says where the pre-activation is above 0."""
    x, w = real("x", x), real("w", w)
    Linear.forward(x.shape, w.shape)
    before = pre_activation(widen(x) @ widen(w).T, bias, multiply, add)
    y = activate(before, activation)
    return (y, before > 0) if return_mask else y
