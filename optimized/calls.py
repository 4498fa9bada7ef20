"""A call's operands and results, checked and turned into the planner's views."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..problems import (
    ACTIVATIONS,
    FLOATS,
    Array,
    Axis,
    DTypeError,
    Problem,
    ProblemError,
    check_choice,
    check_shape,
    dtype_name,
    resolve_dtype,
    spread_over_output,
)
from .blocked import Blocked, Blocking, Tensor
from .native.enums import Activation, Type
from .planning.jobs import Epilogue, Job, Window
from .planning.request import Force
from .planning.views import Slot, View, dense_strides

SLOTS = {
    "x": Slot.X,
    "dy": Slot.DY,
    "w": Slot.W,
    "bias": Slot.BIAS,
    "multiply": Slot.MULTIPLY,
    "scale": Slot.MULTIPLY,
    "add": Slot.ADD,
    "indices": Slot.INDICES,
    "out": Slot.OUT,
}
Layout = tuple[int, ...] | Blocking  # the order of the axes in memory, outermost first, or a blocking


@dataclass(frozen=True)
class Allocation:
    """A result that the call makes, as opposed to one that it was given as `out`."""

    slot: Slot
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass
class Call:
    """A valid call. It holds no array of the caller's, so it stands for every call of its kind."""

    problem: Problem
    threads: int | None
    force: Force | None
    accuracy: str = "strict"
    job: Job = field(default_factory=Job)
    allocations: list[Allocation] = field(default_factory=list)
    blockings: list[Blocking | None] = field(default_factory=list)  # of each result
    constants: dict[Slot, Array] = field(default_factory=dict)
    check_values: Callable[[dict[str, Array]], None] | None = None  # run on every call's arrays
    convert: Callable[..., Any] | None = None  # applied to the results

    def result(
        self,
        slot: Slot,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        layout: Layout,
        out: Tensor | None = None,
    ) -> View:
        if out is not None:
            _check_out(out, shape, dtype)
            self.blockings.append(out.blocking if isinstance(out, Blocked) else None)
            return view_of(slot, out)
        if isinstance(layout, Blocking):
            blocking = Blocking.of(layout.layout, shape, dtype, layout.blocks)
            stored = blocking.stored_shape
            self.allocations.append(
                Allocation(slot, dtype, stored, dense_strides(stored, range(len(stored)), dtype.itemsize))
            )
            self.blockings.append(blocking)
            return _blocked_view(slot, dtype, blocking)
        strides = dense_strides(shape, layout, dtype.itemsize)
        self.allocations.append(Allocation(slot, dtype, shape, strides))
        self.blockings.append(None)
        return View(slot, _type_of(dtype), _five(shape, 1), _five(strides, 0))

    def float_result(
        self, shape: tuple[int, ...], like: Tensor, layout: Layout, out_dtype: Any, out: Tensor | None
    ) -> View:
        dtype = resolve_dtype("out_dtype", like.dtype if out_dtype is None else out_dtype, FLOATS)
        return self.result(Slot.OUT, shape, dtype, layout, out)

    def post_ops(
        self,
        x: Tensor,
        bias: Array | None,
        multiply: Tensor | None,
        add: Tensor | None,
        activation: str | None,
    ) -> Epilogue:
        check_choice("activation", activation, ACTIVATIONS)
        kind = Activation[(activation or "identity").upper()]
        if kind == Activation.SIGMOID and self.accuracy == "fast":
            kind = Activation.PADE_SIGMOID
        dtypes = dict.fromkeys((dtype_name(x.dtype), "f32"))
        return Epilogue(
            bias=self.output_operand("bias", bias, dtypes),
            multiply=self.output_operand("multiply", multiply, dtypes),
            add=self.output_operand("add", add, dtypes),
            activation=kind,
        )

    def output_operand(self, name: str, operand: Tensor | None, dtypes: Collection[str]) -> View:
        if operand is None:
            return View()
        check_operand(name, operand, dtypes)
        y_shape = self.problem.y_shape
        if name == "bias" or isinstance(operand, Blocked):
            check_shape(name, operand.shape, y_shape[1:2] if name == "bias" else y_shape)
        return view_of(
            SLOTS[name],
            operand if isinstance(operand, Blocked) else spread_over_output(name, operand, y_shape),
        )


def _check_tensor(name: str, operand: object) -> None:
    if not isinstance(operand, np.ndarray | Blocked):
        raise DTypeError(f"{name} is a {type(operand).__name__}; give a NumPy array")


def check_operand(name: str, operand: Tensor, dtypes: Collection[str]) -> None:
    _check_tensor(name, operand)
    resolve_dtype(name, operand.dtype, dtypes)


def check_floats(**operands: Tensor) -> None:
    """All have the float type of the first."""
    dtypes: Collection[str] = FLOATS
    for name, operand in operands.items():
        check_operand(name, operand, dtypes)
        dtypes = [dtype_name(operand.dtype)]


def _check_out(out: Tensor, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    _check_tensor("out", out)
    if out.dtype != dtype:
        raise DTypeError(
            f"out has dtype {out.dtype}, but the result is {dtype}; give that type, or set out_dtype"
        )
    check_shape("out", out.shape, shape)
    if isinstance(out, np.ndarray) and out.size:
        reach = out.itemsize
        for stride, size in sorted(
            (abs(stride), size) for stride, size in zip(out.strides, out.shape, strict=True) if size > 1
        ):
            if stride < reach:
                raise ProblemError(
                    "out's axes overlap in memory; give an array in which each element has its own place"
                )
            reach += stride * (size - 1)


def _type_of(dtype: np.dtype[Any]) -> Type:
    return Type.U8 if dtype == np.bool_ else Type[dtype_name(dtype).upper()]


def _five(values: Sequence[int], filler: int) -> tuple[int, ...]:
    return (*values[:2], *(filler,) * (5 - len(values)), *values[2:])


def _blocked_view(slot: Slot, dtype: np.dtype[Any], blocking: Blocking) -> View:
    split, strides = blocking.split_shape, blocking.split_strides(dtype.itemsize)
    # An axis with blocks of one is an ordinary strided axis.
    block = [split[axis] if split[axis] > 1 else 0 for axis in (1, 3)]
    inner = [strides[axis] if split[axis] > 1 else strides[axis - 1] for axis in (1, 3)]
    return View(
        slot,
        _type_of(dtype),
        _five(blocking.shape, 1),
        _five((*inner, *strides[4:]), 0),
        _five(block, 0),
        _five((strides[0], strides[2]), 0),
    )


def view_of(slot: Slot, tensor: Tensor) -> View:
    if isinstance(tensor, Blocked):
        return _blocked_view(slot, tensor.dtype, tensor.blocking)
    return View(slot, _type_of(tensor.dtype), _five(tensor.shape, 1), _five(tensor.strides, 0))


def as_bits(view: View) -> View:
    """s32 sums and biases must not pass through a conversion to f32."""
    return replace(view, type=Type.F32)


def windows_of(axes: Sequence[Axis], count_padding: bool = False) -> tuple[Window, ...]:
    return (Window(),) * (3 - len(axes)) + tuple(Window.of(axis, count_padding) for axis in axes)


def is_channels_last(tensor: Tensor) -> bool:
    if isinstance(tensor, Blocked):
        return False
    steps = [abs(stride) for stride in tensor.strides]
    moving = [step for step, size in zip(steps[2:], tensor.shape[2:], strict=True) if size > 1 and step]
    return 0 < steps[1] <= min(moving) if moving else 0 < steps[1] < steps[-1]


def layout_of(image: Tensor) -> Layout:
    """The layout of a result that follows this input."""
    if isinstance(image, Blocked):
        return image.blocking
    rank = len(image.shape)
    return (0, *range(2, rank), 1) if is_channels_last(image) else tuple(range(rank))
