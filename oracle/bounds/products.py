"""Sums of products of two operands, and the cheap test of a large one."""

from collections.abc import Callable
from functools import cached_property
from math import sqrt

import numpy as np

from ...problems import Array
from ..model.call import Call, along
from .bound import Piece, Radius, magnitude
from .contracts import Contract
from .epilogue import Mask
from .multilinear import Sum
from .rounding import SMALLEST_SUBNORMAL, U
from .transforms import fft_radius, is_winograd_shape, winograd_radius

_COSTLY_STEPS, _LEAST_PROJECTED = 2 * 10**7, 24
_TILES, _SAMPLED = (16, 64), 3
_STRASSEN_GROWTH = 32  # each level makes the largest product about 2.4 times as large: four levels


class Products(Sum):
    def allowances(self) -> set[str]:
        narrowing = {"tf32", "bf16_inputs", "f16_accumulate", "bf16_accumulate"}
        return super().allowances() | {"strassen"} | (narrowing if self.call.dtype == "f32" else set())

    def radius(self, contract: Contract) -> Radius:
        radius = super().radius(contract)
        if (
            "strassen" in contract
        ):  # it mixes rows and columns, so the largest values set every output's error
            call = self.call
            first, second = (magnitude(call.arrays[name]).max(initial=0) for name in call.operation.factors)
            steps = call.operation.terms(call.problem) + 8
            growth = self.confidence * sqrt(steps * call.terms) if call.symmetric else steps * call.terms
            extra = _STRASSEN_GROWTH * growth * (U * first * second + SMALLEST_SUBNORMAL)
            radius = radius + self.as_sums(extra)
        return radius

    def as_sums(self, extra: Radius) -> Array:
        """An error in the sums, with that of adding the addends to sums that are no longer exact."""
        rounding = (self.call.terms + 2) * U * self.addends
        return np.broadcast_to(extra + rounding, self.value.shape)

    def shortcut(self, got: Array) -> list[Piece] | None:
        """Combining the second factor's rows at random must combine the result's in the same way.

        On exact data float64 holds both sides exactly, so one wrong output always shows.
        """
        call, op, result = self.call, self.call.operation, self.call.operation.outputs[0]
        dimension = next(name for name in result.along if name in op.tensors[op.factors[1]].along)
        axis = result.along.index(dimension)
        size, is_exact = got.shape[axis], call.nature == "exact"
        is_linear = not self.is_bent and "multiply" not in call.arrays and call.finite
        is_worth = call.problem.steps >= _COSTLY_STEPS and size >= _LEAST_PROJECTED
        if not (is_linear and is_worth and op.geometry.can_cut(call.problem, dimension)):
            return None
        random = np.random.default_rng(size)
        if is_exact and call.quantum >= 2.0**-100:
            weights, tolerance = 1.0 + random.integers(2 ** (29 - size.bit_length()), size=size), 0.0
        elif call.nature == "random" and got.itemsize == 4 and call.thin == 1:
            weights = random.uniform(1, 2, size)
            radius = self.confidence * sqrt(call.terms) * U * 2 * self.typical_sum
            tolerance = radius * float(np.linalg.norm(weights))
            if tolerance > self.typical_term / 2:
                return None
        else:
            return None
        weights *= random.choice((-1, 1), size)
        got = got.astype(np.float32, copy=False)

        edges = [
            edge + side for tile in _TILES for edge in (tile, (size - 1) // tile * tile) for side in (-1, 0)
        ]
        rows = np.unique(np.array([0, -1, *edges, *random.integers(size, size=_SAMPLED)]) % size)[
            : 0 if is_exact else None
        ]

        def project(array: Array, at: int) -> Array:
            array = np.moveaxis(array.astype(np.float32, copy=False), at, 0)
            return np.expand_dims(np.einsum("k,k...->...", weights, array), at)

        # One run of the reference serves the sampled rows and, after them, the combined one.
        both = Products(
            call.mapped(
                dimension,
                len(rows) + 1,
                lambda a, at: np.concatenate([along(a, at, rows), project(a, at)], at),
            ),
            1,
        )
        true = along(sum(both.operands.values(), both.value), axis, slice(-1, None))
        if not np.abs(project(got, axis) - true).max() <= tolerance:
            return None
        if is_exact:  # an error far below the quantum could vanish from the combination
            units = got * np.float32(1 / call.quantum)
            return [] if np.array_equal(units, np.rint(units)) else None
        sample = op.bound(call.mapped(dimension, len(rows), lambda a, at: along(a, at, rows)), self.outputs)
        sample.value = along(both.value, axis, slice(-1))
        return [((slice(None),) * axis + (rows,), sample)]


class Convolved(Products):
    """`padded_total` sums the second factor's entries that would enter each output if padding were data."""

    def __init__(self, padded_total: Callable[[Call, Array], Array], call: Call, outputs: int) -> None:
        super().__init__(call, outputs)
        self._padded_total = padded_total

    def allowances(self) -> set[str]:
        return (
            super().allowances() | {"fft"} | ({"winograd"} if is_winograd_shape(self.call.problem) else set())
        )

    def radius(self, contract: Contract) -> Radius:
        radius = super().radius(contract)
        if "winograd" in contract and is_winograd_shape(self.call.problem):
            radius = radius + self.as_sums(winograd_radius(self))
        return radius + self.as_sums(fft_radius(self)) if "fft" in contract else radius

    def may_be_nan(self, contract: Contract) -> Mask:
        return super().may_be_nan(contract) | self._meets_padding

    @cached_property
    def _meets_padding(self) -> Mask:
        """Outputs where padding, if multiplied, would meet a non-finite value."""
        first, second = self.call.operation.factors
        if self.call.finite or not self.value.size or np.isfinite(self.call.arrays[second]).all():
            return False
        met = self.run(lambda name, array: np.ones(array.shape) if name == first else ~np.isfinite(array))
        return met < self._padded_total(self.call, ~np.isfinite(self.call.arrays[second]))
