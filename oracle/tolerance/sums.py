"""Each output's true sum, and the radius within which float32 accumulation leaves it.

Radii come from running the same reference on squared or absolute operands, so any primitive that is
linear in each operand gets its tolerance from its definition.
"""

from collections.abc import Callable
from functools import cached_property
from math import log, prod, sqrt

import numpy as np

from ...problems import DTYPES, Array, Conv, Pool
from ..cases.call import Call
from ..floats import finfo
from .contracts import Contract
from .rounding import SMALLEST_NORMAL, SMALLEST_SUBNORMAL, U, smallest_normal

FALSE_ALARM = 1e-9  # the chance, for one case, that a right kernel leaves the random radius
_CONCENTRATED_TERMS, _COSTLY_STEPS, _SAMPLE = 64, 10**7, 2**14

Radius = Array | float


def confidence(outputs: int) -> float:
    """Azuma's inequality, with a union over the outputs, for roundings spread evenly over ±u."""
    return sqrt(2 * log(2 * max(outputs, 1) / FALSE_ALARM) / 3)


def magnitude(array: Array) -> Array:
    """Absolute values in float64, with 0 for NaN and infinity: those follow a rule of their own."""
    values: Array = np.abs(array, dtype=np.float64)
    values[~np.isfinite(values)] = 0
    return values


class Sums:
    """The reference's results for one call, before bias and post-ops. Each is computed once."""

    def __init__(self, call: Call, outputs: int) -> None:
        self.call = call
        self.terms = call.primitive.terms(call.problem)
        self.confidence = confidence(outputs)

    def run(self, transform: Callable[[str, Array], Array]) -> Array:
        """The definition, on transformed factors."""
        op, total = self.call.primitive, None
        for _, part in self.call.batch_slices():
            arrays, options = part.arrays, op.geometry_of(part.problem)
            options |= {name: part.options[name] for name in ("count_include_pad",) if name in part.options}
            options |= {name: arrays[name] for name in ("indices",) if name in arrays}
            operands = (
                transform(name, arrays[name]) if name in op.factors else arrays[name] for name in op.operands
            )
            result: Array = op.definition(*operands, **options)
            total = result if total is None else total + result
        assert total is not None
        return np.ascontiguousarray(total)

    @cached_property
    def value(self) -> Array:
        return self.run(lambda _, array: array)

    @cached_property
    def absolute(self) -> Array:
        """The sum of the finite terms' absolute values."""
        if self.call.primitive.model == "maximum":
            return magnitude(self.value)
        return self.run(lambda _, array: magnitude(array))

    @cached_property
    def spread(self) -> Array:
        """abs(y) + sqrt(sum of squared terms): the size of a partial sum on sign-symmetric data."""
        call, finite = self.call, self.call.finite
        size: Array = np.abs(self.value) if finite else magnitude(self.value)
        if finite and self.terms >= _CONCENTRATED_TERMS and self.terms * size.size >= _COSTLY_STEPS:
            # So many independent squares lie close to their mean, which needs no second reference run.
            samples = (call.arrays[name].reshape(-1)[:_SAMPLE] for name in call.primitive.factors)
            size += sqrt(self.terms * prod(np.square(each, dtype=np.float64).mean() for each in samples))
            return size
        squares = self.run(
            lambda _, array: np.square(array if finite else magnitude(array), dtype=np.float64)
        )
        size += np.sqrt(squares, out=squares)
        return size

    @cached_property
    def undivided(self) -> Array:
        """At least the largest partial sum, which for an average comes before the division."""
        problem = self.call.problem
        is_average = self.call.primitive.model == "average" and isinstance(problem, Pool)
        return self.absolute * self.terms if is_average else self.absolute

    @property
    def has_subnormal_factor(self) -> bool:
        tiny = smallest_normal(DTYPES[self.call.dtype])
        sizes = (magnitude(self.call.arrays[name]) for name in self.call.primitive.factors)
        return any(((size > 0) & (size < tiny)).any() for size in sizes)

    @cached_property
    def meets_padding(self) -> Array | bool:
        """Outputs where padding, if multiplied, would meet a non-finite value."""
        op, problem = self.call.primitive, self.call.problem
        if self.call.finite or op.padded_total is None or not self.value.size:
            return False
        non_finite = ~np.isfinite(self.call.arrays[op.operands[1]])
        if not non_finite.any():
            return False
        assert isinstance(problem, Conv)
        met = self.run(
            lambda name, array: np.ones(array.shape) if name == op.operands[0] else ~np.isfinite(array)
        )
        return met < op.padded_total(problem, non_finite)

    def radius(self, addends: Radius, contract: Contract) -> Radius:
        """`addends` is the size of what a kernel may put in the same accumulator: bias and `add`."""
        radius = self._accumulation(addends, "tensor_core" in contract)
        for name in ("bf16", "f16"):
            if f"{name}_accumulate" in contract and self.call.primitive.model != "maximum":
                radius = radius + self._narrow_accumulation(addends, name)
        if contract & {"tf32", "bf16_inputs", "flush_subnormals"}:
            radius = radius + self._operand_error(contract)
        return radius

    def _accumulation(self, addends: Radius, truncating: bool) -> Radius:
        call, model = self.call, self.call.primitive.model
        if model == "maximum" or (call.nature == "exact" and model not in ("average", "shares")):
            return 0.0
        if call.nature == "exact" and model == "average" and call.quantum >= SMALLEST_NORMAL * self.terms:
            return 0.0 if self._divides_exactly() else (2 + U) * U * magnitude(self.value)
        has_addends = not isinstance(addends, float)
        steps = self.terms + 2 * (has_addends or model in ("average", "shares"))
        if call.nature == "random" and model in ("products", "sum") and steps > 4:
            # Truncation errs to one side, so its errors add up in proportion to their number.
            growth = self.confidence * sqrt(steps) * (2 if truncating else 1) + 2 * steps * truncating
            return growth * U * (self.spread + addends if has_addends else self.spread)
        # Jeannerod and Rump: n u bounds a sum of n products in any order, for any n.
        return steps * (2 if truncating else 1) * (U * (self.absolute + addends) + SMALLEST_SUBNORMAL)

    def _divides_exactly(self) -> bool:
        problem = self.call.problem
        assert isinstance(problem, Pool)
        always_taps = self.call.options.get("count_include_pad", True) and not problem.ceil_mode
        return always_taps and prod(problem.kernel_size).bit_count() == 1

    def _narrow_accumulation(self, addends: Radius, name: str) -> Array:
        limits, call = finfo(DTYPES[name]), self.call
        unit, least = float(limits.eps) / 2, float(limits.smallest_subnormal)
        radius: Array = (self.terms + 2) * (unit * (self.absolute + addends) + least)
        if call.nature == "exact" and call.quantum >= least and call.primitive.model != "shares":
            partial = self.undivided
            if call.symmetric and call.primitive.model in ("products", "sum"):
                # A random walk that ends at y strays t times its spread past it with a chance of exp(-2 t²).
                partial = np.minimum(
                    partial, self.confidence * self.spread - (self.confidence - 1) * magnitude(self.value)
                )
            fits = partial + addends <= call.quantum / unit
            radius = np.where(fits, 2 * unit * self.absolute * (call.primitive.model == "average"), radius)
        return np.where(self.undivided + addends > float(limits.max), np.inf, radius)

    def _operand_error(self, contract: Contract) -> Radius:
        """The most that the sum moves if each factor moves as far as narrowing or flushing can take it."""
        call = self.call
        tiny = smallest_normal(DTYPES[call.dtype]) if "flush_subnormals" in contract else 0.0
        is_tf32 = "tf32" in contract and call.primitive.model == "products"
        dropped = 16 if "bf16_inputs" in contract else 13 if is_tf32 else 0

        def enlarged(_: str, array: Array) -> Array:
            size = magnitude(array)
            narrowed = size.astype(np.float32).view(np.uint32) & (2**dropped - 1) != 0
            error = narrowed * 2.0 ** (dropped - 23) * np.maximum(size, SMALLEST_NORMAL)
            return np.asarray(size + np.maximum(error, size * (size < tiny)))

        if call.primitive.model == "maximum":
            return tiny * (self.absolute < tiny)
        moved: Array = np.maximum(self.run(enlarged) - self.absolute, 0) * (1 + 2.0**-10)
        may_underflow = tiny and call.quantum < SMALLEST_NORMAL * self.terms
        return moved + (self.terms + 2) * SMALLEST_NORMAL if may_underflow else moved
