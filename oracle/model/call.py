"""A call: the operands and options of one run of an operation, and what is known about their values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np

from ...problems import Array, Shape, dtype_name
from .operation import Operation, Tensor

_PIECE_ELEMENTS = 2**22  # what the checker widens to float64 at a time, where a call can be cut so fine


@dataclass(frozen=True)
class Call:
    operation: Operation
    problem: Any
    arrays: dict[str, Array]
    options: dict[str, Any]  # all else that the problem does not fix; only those that are not defaults
    nature: Literal["exact", "random", "any", "given"] = "given"  # by the caller, or drawn by the gate
    quantum: float = 0.0  # on exact data, every term is a whole multiple of it
    symmetric: bool = False  # the terms have independent, even signs
    finite: bool = False  # known to hold no NaN or infinity
    thin: int = 1  # about one term in so many is not 0
    format: str = ""  # the case's dtype, where the first operand may have another

    @property
    def dtype(self) -> str:
        return self.format or dtype_name(self.arrays[self.operation.positional[0]].dtype)

    @property
    def terms(self) -> int:
        return most_terms(self.operation.terms(self.problem), self.thin)

    @property
    def outputs(self) -> list[Tensor]:
        asked = {"", *self.arrays}
        return [
            each for each in self.operation.outputs if each.option in asked or self.options.get(each.option)
        ]

    @property
    def result_shape(self) -> Shape:
        return self.operation.outputs[0].shape(self.problem)

    @property
    def result_dtype(self) -> np.dtype[Any]:
        return self.operation.outputs[0].dtype(self)

    @property
    def result_dtypes(self) -> list[np.dtype[Any]]:
        return [each.dtype(self) for each in self.outputs]

    def flat(self) -> "Call":
        """With its arrays reshaped to the geometry's flat form."""
        op = self.operation
        if (problem := op.geometry.flat(self.problem)) is self.problem:
            return self
        arrays = {
            name: array.reshape(op.tensors[name].shape(problem))
            for name, array in self.arrays.items()
            if array.shape == op.tensors[name].shape(self.problem)
        }
        return replace(self, problem=problem, arrays=self.arrays | arrays)

    def mapped(self, dimension: str, size: int, change: Callable[[Array, int], Array]) -> "Call":
        """With each array that has this dimension changed along it, to this size."""
        op, arrays = self.operation, dict(self.arrays)
        for name, array in self.arrays.items():
            if (axis := op.tensors[name].axis_of(dimension, array)) is not None:
                arrays[name] = change(array, axis)
        return replace(self, problem=op.geometry.resized(self.problem, {dimension: size}), arrays=arrays)

    def pieces(self, dimensions: tuple[str, ...]) -> Iterator[tuple[dict[str, slice], "Call"]]:
        """The same call, cut along these dimensions in turn until each piece is small; with its place."""
        op = self.operation
        if not dimensions or self.problem.elements <= _PIECE_ELEMENTS:
            yield {}, self
            return
        first, size = dimensions[0], op.geometry.sizes(self.problem).get(dimensions[0], 0)
        cut = sum(
            prod(each.shape(self.problem)) for each in (*op.operands, op.outputs[0]) if first in each.along
        )
        if cut <= _PIECE_ELEMENTS // 2 or not op.geometry.can_cut(self.problem, first):
            yield from self.pieces(dimensions[1:])
            return
        step = max(1, size * _PIECE_ELEMENTS // (2 * cut))
        for start in range(0, size, step):
            part = slice(start, min(start + step, size))
            piece = self.mapped(first, part.stop - start, lambda array, axis: along(array, axis, part))  # noqa: B023
            for place, smaller in piece.pieces(dimensions[1:]):
                yield {first: part} | place, smaller


def along(array: Array, axis: int, index: Any) -> Array:
    part: Array = array[(slice(None),) * axis + (index,)]
    return part


def most_terms(terms: int, thin: int) -> int:
    """By Chernoff's bound, an output of thinned data has more with a chance under e^-40."""
    return min(terms, 2 * terms // thin + 64)
