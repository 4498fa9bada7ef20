"""How a kernel tells the gate what it takes."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .errors import GateError

Function = TypeVar("Function", bound=Callable[..., Any])

ATTRIBUTE = "__kernelgate_supports__"
IMPLEMENTS = "__kernelgate_implements__"
MARKS = "__kernelgate_marks__"  # in a module: where its top level has used `implements`


def supports(**declaration: Any) -> Callable[[Function], Function]:
    """Narrows the search, says how arrays are handed over, or states a looser contract.

    rank, kernel_size, stride, dilation: an int, or a list of those allowed.
    groups: the same, or "depthwise".
    dtypes: some of "f32", "bf16", "f16"; for conv_int8, "u8" and "s8".
    activations: some of None, "relu", "sigmoid". For conv and linear also "gelu", "gelu_tanh" and "silu",
        which are tried only if they are listed.
    clamp: a pair (low, high) or None, or a list of these, to try in place of the gate's own.
    batch_axes: for linear, how many axes x may have before its last: some of 0 to 4. The default is 1.
    padding: "any", "nonnegative", "symmetric" or "none".
    multiple_of: a mapping from "batch", "channels", "in_channels" or "out_channels" to an int.
    empty: False if no axis may have size 0.
    finite: True if no operand may hold NaN, an infinity or the lowest finite value.
    layout: "any", "channels_first" (or "contiguous"), "channels_last", or a list of these.
    align: the bytes to which each array's address is aligned.
    arrays, device: "numpy" or "torch"; for torch, the device that holds the tensors.
    timeout: the seconds after which a call is a hang.
    contract: a name, a list of names, or a mapping from dtype to either.

    For an operation that has a signature, any dimension or option by its name, as in `width=range(1, 4097)`
    or `causal=False`; or in the mappings `sizes` and `options`. `multiple_of` takes any dimension, and
    `batch_axes` counts the axes of "...". extreme: False if operands may not be huge or far from 0.
    layout="dense_rows" takes any strides but on the last axis, where the stride is 1.

    The function itself is returned; the gate checks the keywords when it loads the backend.
    """

    def declare(function: Function) -> Function:
        setattr(function, ATTRIBUTE, {**getattr(function, ATTRIBUTE, {}), **declaration})
        return function

    return declare


def implements(operation: Any) -> Callable[[Function], Function]:
    """Marks a function as a kernel for an operation, or for the built-in one of this name."""
    if not isinstance(operation, str) and not hasattr(type(operation), "operation"):
        raise GateError(
            f"implements() was given {operation!r:.60}; give it a built-in operation's name, "
            "or a reference that is decorated with @kernelgate.operation"
        )

    caller = sys._getframe(1)
    place = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
    if caller.f_locals is caller.f_globals:
        caller.f_globals.setdefault(MARKS, []).append(place)

    def mark(function: Function) -> Function:
        setattr(function, IMPLEMENTS, (*getattr(function, IMPLEMENTS, ()), (operation, place)))
        return function

    return mark
