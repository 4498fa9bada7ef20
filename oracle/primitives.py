"""Everything that the gate knows about each primitive. A new primitive is one entry here."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

from .. import reference
from ..problems import FLOATS, PRIMITIVES, Array, Conv, Linear, Pool, Problem, Shape
from .errors import GateError

# How an output comes from the operands, which decides its data and its tolerance.
Model = Literal["products", "sum", "average", "shares", "maximum", "routed", "integer"]

_ROLES = {"x": "x", "dx": "x", "w": "w", "dw": "w", "db": "bias", "bias": "bias", "scale": "bias"}
_CONV = ("stride", "padding", "dilation", "groups")
_POOL = ("kernel_size", "stride", "padding", "ceil_mode")
_POST_OPS = ("multiply", "add", "activation")


@dataclass(frozen=True)
class Primitive:
    name: str
    model: Model
    operands: tuple[str, ...]  # passed by position
    result: str
    geometry: tuple[str, ...]  # the options that the problem fixes
    terms: Callable[[Any], int]  # the most that one output sums
    problem_of: Callable[..., Problem]  # from the operands' shapes and the geometry options
    options: tuple[str, ...] = ()  # the rest of the common interface, which `**kwargs` receives
    extras: tuple[str, ...] = ("out_dtype",)  # besides `threads` and `out`: passed only where named
    dtypes: tuple[str, ...] = FLOATS
    # Sums the second operand's entries that would enter each output if padding were data.
    padded_total: Callable[[Conv, Array], Array] | None = None
    share: float = 1.0  # of a run's effort

    @property
    def problem_type(self) -> type[Problem]:
        return PRIMITIVES[self.name]

    @property
    def definition(self) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(reference, self.name)
        return function

    @property
    def factors(self) -> tuple[str, ...]:
        """The operands whose values are multiplied and summed."""
        return self.operands if self.model in ("products", "integer") else self.operands[:1]

    def geometry_of(self, problem: Problem) -> dict[str, Any]:
        return {
            name: getattr(problem, "x_shape" if name == "input_shape" else name) for name in self.geometry
        }


def role(tensor: str) -> str:
    """Whose shape a tensor has: that of "x", "w", "y" or "bias"."""
    return _ROLES.get(tensor, "y")


def shape_of(tensor: str, problem: Problem) -> Shape:
    if role(tensor) == "bias":
        return problem.y_shape[1:2]
    shape: Shape = getattr(problem, f"{role(tensor)}_shape")
    return shape


def primitive(name: str) -> Primitive:
    if not isinstance(name, str):
        raise GateError(f"op is of type {type(name).__name__}; give a name, one of {', '.join(TABLE)}")
    if name not in TABLE:
        raise GateError(f"{name!r} is not a primitive; use one of {', '.join(TABLE)}")
    return TABLE[name]


def _filter_terms(problem: Conv) -> int:
    return prod(problem.w_shape[1:])


def _pixel_terms(problem: Conv) -> int:
    return problem.batch * prod(problem.output_size)


def _overlaps(problem: Conv | Pool) -> int:
    """The most windows that hold one input."""
    return prod(min(axis.kernel, axis.output, -(-axis.extent // axis.stride)) for axis in problem.axes)


def _per_filter(problem: Conv, w: Array) -> Array:
    total: Array = w.sum(axis=tuple(range(1, w.ndim)))
    return total.reshape(-1, *[1] * problem.rank)


def _per_input_channel(problem: Conv, w: Array) -> Array:
    total: Array = w.reshape(problem.groups, -1, w.shape[1], problem.taps).sum(axis=(1, 3))
    return total.reshape(-1, *[1] * problem.rank)


def _per_gradient_channel(problem: Conv, dy: Array) -> Array:
    return _per_filter(problem, dy.swapaxes(0, 1))[..., None]


def _pool_of(x: Shape, kernel_size: Any, **geometry: Any) -> Pool:
    return Pool.forward(x, kernel_size, **geometry)


TABLE = {
    entry.name: entry
    for entry in (
        Primitive(
            "conv",
            "products",
            ("x", "w"),
            "y",
            _CONV,
            _filter_terms,
            Conv.forward,
            options=("bias", "activation"),
            extras=("multiply", "add", "out_dtype", "accuracy"),
            padded_total=_per_filter,
            share=1.5,
        ),
        Primitive(
            "conv_backward_data",
            "products",
            ("dy", "w"),
            "dx",
            ("input_shape", *_CONV),
            lambda problem: problem.out_channels // problem.groups * _overlaps(problem),
            Conv.backward_data,
            extras=("out_dtype", "accuracy"),
            padded_total=_per_input_channel,
        ),
        Primitive(
            "conv_backward_weights",
            "products",
            ("x", "dy"),
            "dw",
            ("kernel_size", *_CONV),
            _pixel_terms,
            Conv.backward_weights,
            extras=("out_dtype", "accuracy"),
            padded_total=_per_gradient_channel,
            share=1.5,
        ),
        Primitive(
            "conv_backward_bias", "sum", ("dy",), "db", (), _pixel_terms, Conv.backward_bias, share=0.4
        ),
        Primitive(
            "conv_int8",
            "integer",
            ("x", "w"),
            "y",
            _CONV,
            _filter_terms,
            Conv.forward,
            options=("bias", "x_zero_point", "scale", "y_zero_point", "out_dtype", "activation"),
            extras=(),
            dtypes=("u8", "s8"),
        ),
        Primitive(
            "max_pool",
            "maximum",
            ("x",),
            "y",
            (*_POOL, "dilation"),
            lambda _: 1,
            _pool_of,
            options=("return_indices",),
            extras=_POST_OPS,
        ),
        Primitive(
            "max_pool_backward",
            "routed",
            ("dy", "x"),
            "dx",
            (*_POOL, "dilation"),
            _overlaps,
            lambda _, x, **geometry: _pool_of(x, **geometry),
            options=("indices",),
        ),
        Primitive(
            "avg_pool",
            "average",
            ("x",),
            "y",
            _POOL,
            lambda problem: problem.taps,
            _pool_of,
            options=("count_include_pad",),
            extras=(*_POST_OPS, "out_dtype"),
        ),
        Primitive(
            "avg_pool_backward",
            "shares",
            ("dy",),
            "dx",
            ("input_shape", *_POOL),
            _overlaps,
            lambda _, input_shape, **geometry: _pool_of(input_shape, **geometry),
            options=("count_include_pad",),
        ),
        Primitive(
            "linear",
            "products",
            ("x", "w"),
            "y",
            (),
            lambda problem: problem.in_channels,
            Linear.forward,
            options=("bias", "activation", "return_mask"),
            extras=("multiply", "add", "out_dtype", "accuracy"),
        ),
    )
}
