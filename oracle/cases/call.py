"""A call: the operands and options of one run of a primitive, and what is known about their values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np

from ...problems import DTYPES, Array, Problem, Shape, dtype_name
from ..primitives import Primitive, role, shape_of
from .case import elements

_SLICE_ELEMENTS = 2**22  # what the checker widens to float64 at a time, unless one image is larger


@dataclass(frozen=True)
class Call:
    primitive: Primitive
    problem: Problem
    arrays: dict[str, Array]  # the positional operands, and bias, multiply, add, indices, scale
    options: dict[str, Any]  # all else but the geometry; only those that are not defaults
    nature: Literal["exact", "random", "any"] = "any"
    quantum: float = 0.0  # on exact data, every term is a whole multiple of it
    symmetric: bool = False  # the terms have independent, even signs
    finite: bool = False  # known to hold no NaN or infinity

    @property
    def dtype(self) -> str:
        return dtype_name(self.arrays[self.primitive.operands[0]].dtype)

    @property
    def result_shape(self) -> Shape:
        return shape_of(self.primitive.result, self.problem)

    @property
    def result_dtype(self) -> np.dtype[Any]:
        if self.primitive.model == "integer" and "scale" not in self.arrays | self.options:
            return DTYPES["s32"]
        dtype: np.dtype[Any] = self.options.get("out_dtype", DTYPES[self.dtype])
        return dtype

    @property
    def sums_over_batch(self) -> bool:
        return role(self.primitive.result) in ("w", "bias")

    def batch_slices(self) -> Iterator[tuple[slice, "Call"]]:
        """The same call on a few images at a time, which bounds the checker's memory."""
        batch = self.problem.batch
        per_image = prod(self.problem.x_shape[1:]) + prod(self.problem.y_shape[1:])
        step = max(1, _SLICE_ELEMENTS // max(per_image, 1))
        if step >= batch or elements(self.problem) <= _SLICE_ELEMENTS:
            yield slice(None), self
            return
        for start in range(0, batch, step):
            images = slice(start, min(start + step, batch))
            arrays = {
                name: array[images] if role(name) in ("x", "y") and array.ndim > 1 else array
                for name, array in self.arrays.items()
            }
            yield (
                images,
                replace(self, problem=replace(self.problem, batch=images.stop - start), arrays=arrays),
            )
