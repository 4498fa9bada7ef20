"""The two primitives: validation, and the way of the arrays to the kernels and back."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ...problems import (
    DTYPES,
    FLOATS,
    Conv,
    Padding,
    PerAxis,
    ProblemError,
    Shape,
    check_shape,
    dtype_name,
    resolve_dtype,
)
from ...problems.limits import MAX_OPENCL_INDEX
from . import arrays
from .launch import enqueue_bias, enqueue_weights, enqueue_zeros
from .planner import Choices
from .runtime import check_not_forked, default_queue


@dataclass(frozen=True)
class Backend:
    """The primitives, run with some of the planner's decisions fixed."""

    choices: Choices

    def conv_backward_weights(
        self,
        x: Any,
        dy: Any,
        *,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        out: Any = None,
        out_dtype: Any = None,
    ) -> Any:
        """The gradient of a 1-D or 2-D convolution's weights, (K, C / groups, *kernel_size).

        Takes NumPy or PyOpenCL arrays. Without `out`, the result is on the device if an operand is.
        """
        operands = _checked(x=x, dy=dy)
        x, dy = operands.values()
        problem = Conv.backward_weights(x.shape, dy.shape, kernel_size, stride, padding, dilation, groups)
        if problem.rank > 2:
            raise NotImplementedError(
                "the opencl backend has no 3-D weight gradient; use kernelgate's CPU kernel"
            )
        _check_index("the number of weights", prod(problem.w_shape))

        def enqueue(queue: Any, x: Any, dy: Any, dw: Any) -> list[Any]:
            return enqueue_weights(queue, problem, x, dy, dw, self.choices)

        return _run(enqueue, operands, problem.w_shape, arrays.is_channels_last(x), out, out_dtype)

    def conv_backward_bias(self, dy: Any, *, out: Any = None, out_dtype: Any = None) -> Any:
        """The sum of dy over all but its channels. Arrays are treated as by `conv_backward_weights`."""
        operands = _checked(dy=dy)
        problem = Conv.backward_bias(operands["dy"].shape)

        def enqueue(queue: Any, dy: Any, db: Any) -> list[Any]:
            return enqueue_bias(queue, dy, db, self.choices)

        return _run(enqueue, operands, (problem.out_channels,), False, out, out_dtype)


def _check_index(what: str, value: int) -> None:
    if value > MAX_OPENCL_INDEX:
        raise ProblemError(
            f"{what} is {value}, above the opencl backend's {MAX_OPENCL_INDEX}; split the problem"
        )


def _checked(**given: Any) -> dict[str, Any]:
    """The operands as arrays of one float type, within the reach of the kernels' 32-bit indices."""
    operands = {
        name: array if arrays.is_on_device(array) else np.asarray(array) for name, array in given.items()
    }
    allowed: tuple[str, ...] = FLOATS
    for name, array in operands.items():
        allowed = (dtype_name(resolve_dtype(name, array.dtype, allowed)),)
        _check_index(f"the longest axis of {name}", max(array.shape, default=0))
        reach = prod(array.shape[1:])
        if arrays.is_on_device(array):
            pairs = zip(array.shape[2:], arrays.element_strides(array)[2:], strict=True)
            reach = max(reach, sum((size - 1) * abs(stride) for size, stride in pairs))
        _check_index(f"the extent of one image of {name}, in elements,", reach)
    return operands


def _check_out(out: Any, shape: Shape, operands: dict[str, Any]) -> None:
    if not (arrays.is_on_device(out) or isinstance(out, np.ndarray)):
        raise ProblemError(f"out is a {type(out).__name__}; give a NumPy or PyOpenCL array")
    check_shape("out", out.shape, shape)
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ProblemError("out is read-only; give a writeable array")
    if arrays.is_on_device(out) and arrays.overlaps_itself(out):
        raise ProblemError("out has elements that may share memory; give a dense array, or a slice of one")
    for name, array in operands.items():
        if arrays.is_on_device(out) and arrays.is_on_device(array) and arrays.may_overlap(out, array):
            raise ProblemError(f"out may share memory with {name}; give it a buffer of its own")


def _queue_for(resident: dict[str, Any]) -> Any:
    check_not_forked()
    queue = next((array.queue for array in resident.values() if array.queue), None)
    if queue is None and resident:
        raise ProblemError(
            f"{next(iter(resident))} has no command queue; give it one with .with_queue(queue)"
        )
    queue = queue or default_queue()
    for name, array in resident.items():
        arrays.check_device_array(name, array, queue)
    return queue


def _run(
    enqueue: Callable[..., list[Any]],
    operands: dict[str, Any],
    shape: Shape,
    channels_last: bool,
    out: Any,
    out_dtype: Any,
) -> Any:
    allowed = FLOATS if out_dtype is None else (dtype_name(resolve_dtype("out_dtype", out_dtype, FLOATS)),)
    if out is None:
        dtype = operands["dy"].dtype if out_dtype is None else DTYPES[allowed[0]]
    else:
        _check_out(out, shape, operands)
        dtype = resolve_dtype("out", out.dtype, allowed)
    resident = {
        name: array for name, array in (operands | {"out": out}).items() if arrays.is_on_device(array)
    }
    queue = _queue_for(resident)
    result = out if "out" in resident else arrays.empty(queue, shape, dtype, channels_last)

    if not result.size:
        events = []
    elif all(array.size for array in operands.values()):
        inputs = [
            array if name in resident else arrays.to_device(array, queue) for name, array in operands.items()
        ]
        events = enqueue(queue, *inputs, result)
    else:
        events = enqueue_zeros(queue, result)
    for event in events:
        result.add_event(event)

    if isinstance(out, np.ndarray):
        out[...] = arrays.to_host(result)
        return out
    queue.flush()
    return result if resident else arrays.to_host(result)
