"""The frozen problem types. A problem holds sizes only: no data, dtype or layout."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from .axis import Axis, Padding, PerAxis, check_range, make_axes, whole_number
from .errors import ProblemError
from .limits import MAX_ELEMENTS, MAX_TAPS
from .operands import check_shape

Shape = tuple[int, ...]


class _Weighted(ABC):
    """What convolution and the fully connected layer share: each output sums one row of weights."""

    @property
    @abstractmethod
    def x_shape(self) -> Shape: ...

    @property
    @abstractmethod
    def w_shape(self) -> Shape: ...

    @property
    @abstractmethod
    def y_shape(self) -> Shape: ...

    @property
    def elements(self) -> int:
        """Of the input, the output and the weights together."""
        return prod(self.x_shape) + prod(self.y_shape) + prod(self.w_shape)

    @property
    def steps(self) -> int:
        """The multiply-adds, those in the padding included."""
        return prod(self.y_shape) * prod(self.w_shape[1:])


class _Windowed:
    """What convolution and pooling share: a window that slides over 1 to 3 axes."""

    axes: tuple[Axis, ...]

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def input_size(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def output_size(self) -> Shape:
        return tuple(axis.output for axis in self.axes)

    @property
    def kernel_size(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def stride(self) -> Shape:
        return tuple(axis.stride for axis in self.axes)

    @property
    def padding(self) -> tuple[tuple[int, int], ...]:
        return tuple((axis.before, axis.after) for axis in self.axes)

    @property
    def dilation(self) -> Shape:
        return tuple(axis.dilation for axis in self.axes)

    @property
    def taps(self) -> int:
        return prod(self.kernel_size)

    def _check_window(self, batch: int, channels: int) -> None:
        check_range("the number of spatial axes", self.rank, 1, 3)
        check_range("the number of taps in kernel_size", self.taps, 1, MAX_TAPS)
        spans = (max(axis.size, axis.padded, axis.extent) for axis in self.axes)
        _check_sizes("the padded input", (batch, channels, *spans))


@dataclass(frozen=True)
class Conv(_Windowed, _Weighted):
    """Channel counts are totals over all groups."""

    batch: int
    in_channels: int
    out_channels: int
    axes: tuple[Axis, ...]
    groups: int = 1

    def __post_init__(self) -> None:
        check_range("groups", self.groups, 1)
        for side, count in (("input", self.in_channels), ("output", self.out_channels)):
            if count % self.groups:
                raise ProblemError(
                    f"groups={self.groups} does not divide the {count} {side} channels; "
                    "use a common divisor of both channel counts"
                )
        self._check_window(self.batch, self.in_channels)
        _check_sizes("the weights", self.w_shape)
        _check_sizes("the output", self.y_shape)

    @property
    def x_shape(self) -> Shape:
        return (self.batch, self.in_channels, *self.input_size)

    @property
    def w_shape(self) -> Shape:
        return (self.out_channels, self.in_channels // self.groups, *self.kernel_size)

    @property
    def y_shape(self) -> Shape:
        return (self.batch, self.out_channels, *self.output_size)

    @classmethod
    def forward(
        cls,
        x_shape: Sequence[int],
        w_shape: Sequence[int],
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        x_name: str = "x",
    ) -> "Conv":
        batch, channels, *sizes = image_shape(x_name, x_shape)
        _check_rank("w", w_shape, x_name, x_shape)
        groups = whole_number("groups", groups)
        axes = make_axes(sizes, tuple(w_shape[2:]), stride, padding, dilation)
        problem = cls(batch, channels, w_shape[0], axes, groups)
        if tuple(w_shape) != problem.w_shape:
            may_be_last = sizes[-1] == w_shape[1] * groups
            hint = "; if the channels come last, pass the view np.moveaxis(x, -1, 1)" * may_be_last
            raise ProblemError(
                f"w has {w_shape[1]} channels per group, but {x_name} has {channels} channels and "
                f"groups={groups}; give w the shape {problem.w_shape}, or change groups{hint}"
            )
        return problem

    @classmethod
    def backward_data(
        cls,
        dy_shape: Sequence[int],
        w_shape: Sequence[int],
        input_shape: Sequence[int],
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> "Conv":
        problem = cls.forward(input_shape, w_shape, stride, padding, dilation, groups, x_name="input_shape")
        check_shape("dy", dy_shape, problem.y_shape)
        return problem

    @classmethod
    def backward_weights(
        cls,
        x_shape: Sequence[int],
        dy_shape: Sequence[int],
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> "Conv":
        batch, channels, *sizes = image_shape("x", x_shape)
        _check_rank("dy", dy_shape, "x", x_shape)
        axes = make_axes(sizes, kernel_size, stride, padding, dilation)
        problem = cls(batch, channels, dy_shape[1], axes, whole_number("groups", groups))
        check_shape("dy", dy_shape, problem.y_shape)
        return problem

    @classmethod
    def backward_bias(cls, dy_shape: Sequence[int]) -> "Conv":
        """The simplest convolution whose output has this shape."""
        batch, channels, *sizes = image_shape("dy", dy_shape)
        return cls(batch, 1, channels, tuple(Axis(size) for size in sizes))


@dataclass(frozen=True)
class Pool(_Windowed):
    batch: int
    channels: int
    axes: tuple[Axis, ...]

    def __post_init__(self) -> None:
        self._check_window(self.batch, self.channels)
        if any(axis.ceil_mode != self.ceil_mode for axis in self.axes):
            raise ProblemError("ceil_mode differs between axes; set it on all or on none")

    @property
    def ceil_mode(self) -> bool:
        return self.axes[0].ceil_mode

    @property
    def x_shape(self) -> Shape:
        return (self.batch, self.channels, *self.input_size)

    @property
    def y_shape(self) -> Shape:
        return (self.batch, self.channels, *self.output_size)

    @property
    def elements(self) -> int:
        """Of the input and the output together."""
        return prod(self.x_shape) + prod(self.y_shape)

    @property
    def steps(self) -> int:
        """The taps visited, those in the padding included."""
        return prod(self.y_shape) * self.taps

    @property
    def index_dtype(self) -> str:
        """The type of a maximum's offset inside its window."""
        return "u8" if self.taps <= 255 else "s32"

    @classmethod
    def forward(
        cls,
        x_shape: Sequence[int],
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
        *,
        x_name: str = "x",
    ) -> "Pool":
        batch, channels, *sizes = image_shape(x_name, x_shape)
        stride = kernel_size if stride is None else stride
        return cls(batch, channels, make_axes(sizes, kernel_size, stride, padding, dilation, ceil_mode))


@dataclass(frozen=True)
class Linear(_Weighted):
    batch: int
    in_channels: int
    out_channels: int

    def __post_init__(self) -> None:
        _check_sizes("the input", self.x_shape)
        _check_sizes("the weights", self.w_shape)
        _check_sizes("the output", self.y_shape)

    @property
    def batch_shape(self) -> Shape:
        return (self.batch,)

    @property
    def x_shape(self) -> Shape:
        return (*self.batch_shape, self.in_channels)

    @property
    def w_shape(self) -> Shape:
        return (self.out_channels, self.in_channels)

    @property
    def y_shape(self) -> Shape:
        return (*self.batch_shape, self.out_channels)

    @classmethod
    def forward(cls, x_shape: Sequence[int], w_shape: Sequence[int]) -> "Linear":
        for name, shape, form in (("x", x_shape, "(N, C)"), ("w", w_shape, "(K, C)")):
            if len(shape) != 2:
                raise ProblemError(f"{name} has shape {tuple(shape)}; reshape it to {form}")
        if w_shape[1] != x_shape[1] == w_shape[0]:
            raise ProblemError(
                f"w has shape {tuple(w_shape)}, but x has {x_shape[1]} inputs; w is (K, C), so pass w.T"
            )
        problem = cls(x_shape[0], x_shape[1], w_shape[0])
        check_shape("w", w_shape, problem.w_shape)
        return problem


@dataclass(frozen=True)
class BatchedLinear(Linear):
    """x has no batch axis, or several. `batch` counts its rows over all of them."""

    leading: Shape

    def __post_init__(self) -> None:
        super().__post_init__()
        if prod(self.leading) != self.batch:
            raise ProblemError(
                f"the batch axes {self.leading} do not hold {self.batch} rows; give each axis its own size"
            )

    @property
    def batch_shape(self) -> Shape:
        return self.leading

    @classmethod
    def of(cls, batch_shape: Sequence[int], in_channels: int, out_channels: int) -> Linear:
        """With one batch axis, that is a plain `Linear`."""
        if len(batch_shape) == 1:
            return Linear(batch_shape[0], in_channels, out_channels)
        return cls(prod(batch_shape), in_channels, out_channels, tuple(batch_shape))

    @classmethod
    def forward(cls, x_shape: Sequence[int], w_shape: Sequence[int]) -> Linear:
        if not len(x_shape):
            raise ProblemError("x has shape (); reshape it to (..., C)")
        rows = Linear.forward((prod(x_shape[:-1]), x_shape[-1]), w_shape)
        return cls.of(x_shape[:-1], rows.in_channels, rows.out_channels)


Problem = Conv | Pool | Linear

PRIMITIVES: dict[str, type[Problem]] = {
    "conv": Conv,
    "conv_backward_data": Conv,
    "conv_backward_weights": Conv,
    "conv_backward_bias": Conv,
    "conv_int8": Conv,
    "max_pool": Pool,
    "max_pool_backward": Pool,
    "avg_pool": Pool,
    "avg_pool_backward": Pool,
    "linear": Linear,
}


def image_shape(argument: str, shape: Any) -> Shape:
    if not hasattr(shape, "__len__") or not 3 <= len(shape) <= 5:
        raise ProblemError(
            f"{argument} is of shape {shape}; give the whole shape (N, C, *spatial), with 1 to 3 spatial axes"
        )
    return tuple(whole_number(argument, size) for size in shape)


def _check_rank(argument: str, shape: Sequence[int], other: str, other_shape: Sequence[int]) -> None:
    if len(shape) != len(other_shape):
        raise ProblemError(
            f"{argument} has {len(shape)} axes and {other} has {len(other_shape)}; give both the same number"
        )


def _check_sizes(tensor: str, shape: Shape) -> None:
    for size in shape:
        check_range(f"an axis of {tensor}", size, 0)
    check_range(f"the element count of {tensor}", prod(max(size, 1) for size in shape), 0, MAX_ELEMENTS)
