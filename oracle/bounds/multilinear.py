"""Sums: each output's true value, and the radius within which float32 accumulation leaves it.

Radii come from running the same reference on squared or absolute operands, so any operation that is
linear in each operand gets its tolerance from its definition.
"""

from functools import cached_property
from math import log, prod, sqrt

import numpy as np

from ...problems import DTYPES, Array
from ..model.formats import finfo
from .bound import SAMPLE, Admissible, Radius, magnitude
from .contracts import ALLOWANCES, TELLING, Contract
from .epilogue import Finished, Mask
from .given import common_quantum, has_random_signs, is_shuffled, regularity
from .rounding import (
    SMALLEST_NORMAL,
    SMALLEST_SUBNORMAL,
    SUBNORMAL_CUT,
    Interval,
    U,
    nearest,
    smallest_normal,
)

FALSE_ALARM = 1e-9  # the chance, for one case, that a right kernel leaves the random radius
_CONCENTRATED_TERMS, _COSTLY_STEPS = 64, 10**7
_LEAST_BIAS = 0.05  # of the radius; a right sum's errors have a spread of about 0.03
_LEAST_OUTPUTS_FOR_BIAS = 64
_FEW_ROUNDINGS = 16  # which even a pairwise sum has
_NARROW = ("bf16", "f16")


class Sum(Finished):
    is_plain = True  # each term is a product of the operands' values, with no division and no choice
    divisions = 0  # the roundings that dividing adds to each output

    @property
    def confidence(self) -> float:
        """Azuma's inequality, with a union over the outputs, for roundings spread evenly over ±u."""
        return sqrt(2 * log(2 * max(self.outputs, 1) / FALSE_ALARM) / 3)

    @cached_property
    def absolute(self) -> Array:
        return self.run(lambda _, array: magnitude(array))

    @property
    def largest_partial(self) -> Array:
        return self.absolute

    @cached_property
    def spread(self) -> Array:
        """abs(y) + sqrt(sum of squared terms): the size of a partial sum on sign-symmetric data."""
        call, finite = self.call, self.call.finite
        size: Array = np.abs(self.value) if finite else magnitude(self.value)
        if (
            finite
            and call.thin == 1
            and call.terms >= _CONCENTRATED_TERMS
            and call.terms * self.outputs >= _COSTLY_STEPS
        ):
            return size + self.typical_sum  # so many independent squares lie close to their mean
        squares = self.run(
            lambda _, array: np.square(array if finite else magnitude(array), dtype=np.float64)
        )
        size += np.sqrt(squares, out=squares)
        return size

    @property
    def typical_sum(self) -> float:
        samples = (self.call.arrays[name].flat[:SAMPLE] for name in self.call.operation.factors)
        return sqrt(self.call.terms * prod(np.square(each, dtype=np.float64).mean() for each in samples))

    @property
    def is_sharp(self) -> bool:
        is_bare = not self.is_bent and "multiply" not in self.call.arrays
        return (
            self.call.nature == "exact" and self.is_plain and is_bare and self.call.result_dtype.itemsize == 4
        )

    def allowances(self) -> set[str]:
        narrow = {f"{self.call.dtype}_accumulate"} & ALLOWANCES.keys()
        return super().allowances() | {"tensor_core"} | narrow

    def core(self, contract: Contract) -> tuple[Interval, Radius, Mask]:
        radius = self.radius(contract)
        if "telling" in contract and not isinstance(radius, float):
            radius = np.minimum(radius, self._telling_radius(contract))
        if isinstance(radius, float):
            return (self.value, self.value), radius, False
        return (self.value - radius, self.value + radius), radius, np.isinf(radius) & ~np.isnan(self.value)

    def _telling_radius(self, contract: Contract) -> Array:
        """Strict arithmetic's usual error, if that is small enough; under a contract, also half a term."""
        size = magnitude(self.value)
        term = (self.spread - size) / sqrt(max(self.call.terms, 1))
        usual = np.minimum(self.accumulation(TELLING), (self.spread + self.addends) / 8 + SMALLEST_NORMAL)
        if self.is_plain and all(is_shuffled(self.call.arrays[name]) for name in self.call.operation.factors):
            usual = np.minimum(
                usual, np.maximum(term / 2, _FEW_ROUNDINGS * U * (size + self.addends)) + SMALLEST_NORMAL
            )
        return np.asarray(np.maximum(usual, term / 2) if contract != TELLING else usual)

    def may_be_nan(self, contract: Contract) -> Mask:
        if "flush_subnormals" not in contract or self.call.finite:
            return False
        tiny = smallest_normal(DTYPES[self.call.dtype])
        sizes = (magnitude(self.call.arrays[name]) for name in self.call.operation.factors)
        return any(((size > 0) & (size < tiny)).any() for size in sizes) & np.isinf(self.value)  # inf times 0

    def radius(self, contract: Contract) -> Radius:
        radius = self.accumulation(contract)
        for name in _NARROW:
            if f"{name}_accumulate" in contract:
                radius = radius + self._narrow_accumulation(name)
        is_cut = "tensor_core" in contract and self.call.nature in ("any", "given")
        if is_cut or contract & {"tf32", "bf16_inputs", "flush_subnormals"}:
            radius = radius + self._operand_error(contract)
        return radius

    def accumulation(self, contract: Contract) -> Radius:
        call, truncating, addends = self.call, "tensor_core" in contract, self.addends
        if call.nature == "exact" and not self.divisions:
            return 0.0
        has_addends = not isinstance(addends, float)
        steps = call.terms + max(2 * has_addends, self.divisions)
        if call.nature == "random" and self.is_plain and steps > 4:
            # Truncation errs to one side, so its errors add up in proportion to their number.
            growth = self.confidence * sqrt(steps) * (2 if truncating else 1) + 2 * steps * truncating
            return growth * U * (self.spread + addends if has_addends else self.spread)
        # Jeannerod and Rump: n u bounds a sum of n products in any order, for any n.
        sound = steps * (2 if truncating else 1) * (U * (self.absolute + addends) + SMALLEST_SUBNORMAL)
        return (
            np.minimum(sound, self._on_given_data(steps, "telling" in contract))
            if call.nature == "given" and not truncating
            else sound
        )

    def _on_given_data(self, steps: int, is_usual: bool) -> Array:
        """Roundings that are independent, and the drift of those that may not be.

        `is_usual` leaves out what ordinary data lacks: ordered signs, and drift with no repeated values.
        """
        factors, size = (
            [self.call.arrays[name] for name in self.call.operation.factors],
            magnitude(self.value),
        )
        partial = (self.absolute + size) / 2 + self.addends  # all the terms of one sign
        share = regularity(factors, self.call.terms, float(np.mean(self.largest_partial)) if size.size else 0)
        drifting = share * partial + (not is_usual) * (1 - share) * (size + self.addends)
        if is_usual and self.is_plain and any(map(has_random_signs, factors)):
            partial = self.spread + self.addends
        radius = U * (self.confidence * sqrt(steps) * partial + steps * drifting) + steps * SMALLEST_SUBNORMAL
        is_bare = self.is_plain and isinstance(self.addends, float)
        return np.where(is_bare & (self.absolute <= common_quantum(factors) / U), 0.0, radius)

    def _narrow_accumulation(self, name: str) -> Array:
        limits, call, addends = finfo(DTYPES[name]), self.call, self.addends
        unit, least = float(limits.eps) / 2, float(limits.smallest_subnormal)
        is_counted = self.is_plain and (call.thin > 1 or call.nature == "given")  # adding 0 rounds nothing
        terms = self.run(lambda _, array: array != 0) if is_counted else call.terms
        radius: Array = (terms + 2) * (unit * (self.absolute + addends) + least)
        if call.nature == "exact" and call.quantum >= least and self.leaves_sums_whole:
            partial = self.largest_partial
            if call.symmetric and self.is_plain:
                # A random walk that ends at y strays t times its spread past it with a chance of exp(-2 t²).
                walk = self.confidence * self.spread - (self.confidence - 1) * magnitude(self.value)
                partial = np.minimum(partial, walk)
            fits = partial + addends <= call.quantum / unit
            radius = np.where(fits, 2 * unit * self.absolute * bool(self.divisions), radius)
        return np.where(self.largest_partial + addends > float(limits.max), np.inf, radius)

    leaves_sums_whole = True  # exact terms reach the accumulator as they are

    def _operand_error(self, contract: Contract) -> Radius:
        """The most that the sum moves if each factor moves as far as narrowing or flushing can take it."""
        call = self.call
        normal = smallest_normal(DTYPES[call.dtype])
        tiny = normal * ("flush_subnormals" in contract)
        cut = normal * SUBNORMAL_CUT * ("tensor_core" in contract and call.nature != "exact")
        is_tf32 = "tf32" in contract and len(call.operation.factors) > 1
        dropped = 16 if "bf16_inputs" in contract else 13 if is_tf32 else 0

        def enlarged(_: str, array: Array) -> Array:
            size = magnitude(array)
            narrowed = size.astype(np.float32).view(np.uint32) & (2**dropped - 1) != 0
            error = narrowed * 2.0 ** (dropped - 23) * np.maximum(size, SMALLEST_NORMAL)
            error = error + cut * ((size > 0) & (size < normal))
            return np.asarray(size + np.maximum(error, size * (size < tiny)))

        moved: Array = np.maximum(self.run(enlarged) - self.absolute, 0) * (1 + 2.0**-10)
        may_underflow = tiny and call.quantum < SMALLEST_NORMAL * call.terms
        return moved + (call.terms + 2) * SMALLEST_NORMAL if may_underflow else moved

    def relative_errors(self, got: Array, allowed: Admissible) -> Array | None:
        call, radius = self.call, allowed.radius
        shows_sums = not self.operands and not self.is_bent and got.size
        # A few roundings can all be the worst.
        if not (call.nature == "random" and call.finite and shows_sums and call.terms > 4):
            return None
        rounded = nearest(self.value, call.result_dtype)
        if call.result_dtype.itemsize == 4:
            errors = got - rounded
        else:  # the least error that rounds to this value
            errors = np.where(got == rounded, 0, (got.astype(np.float64) + rounded) / 2 - self.value)
        relative = np.zeros(got.shape, np.float32)
        np.divide(errors, radius, out=relative, where=radius > 0, casting="unsafe")
        return relative

    def lean(self, errors: Array, contract: Contract) -> str | None:
        """Efron's bound: symmetric errors sum to t times their norm with a chance of exp(-t² / 2)."""
        may_lean = any(ALLOWANCES[name].kind == "precision" for name in contract & self.allowances())
        may_lean |= "flush_subnormals" in contract and self.call.dtype == "f16"
        if errors.size < _LEAST_OUTPUTS_FOR_BIAS or may_lean or not self.is_plain:
            return None
        errors = errors.ravel()
        norm = float(np.linalg.norm(errors))
        if norm < _LEAST_BIAS * sqrt(errors.size):  # no mean can be larger
            return None
        limit = max(sqrt(2 * log(4 / FALSE_ALARM)) * norm, _LEAST_BIAS * errors.size)
        for total, directions in (
            (errors.sum(), ("down", "up")),
            (errors @ np.sign(self.value).ravel(), ("toward zero", "away from zero")),
        ):
            if abs(total) > limit:
                share = abs(total) / errors.size
                return (
                    f"the errors lean {directions[int(total > 0)]}: their mean is {share:.2f} of the radius"
                )
        return None


class Shares(Sum):
    """Each term is divided before it is added."""

    is_plain, divisions, leaves_sums_whole = False, 2, False
    passed_on = ("count_include_pad",)

    @cached_property
    def typical_term(self) -> float:
        return super().typical_term / int(self.call.problem.taps)


class Average(Shares):
    """The sum is divided, so exact data leaves no room for post-ops."""

    leaves_sums_whole, leaves_room = True, False

    @property
    def largest_partial(self) -> Array:
        return np.asarray(self.absolute * self.call.problem.taps)

    def allowances(self) -> set[str]:
        return super().allowances() | {"prescale"}

    def accumulation(self, contract: Contract) -> Radius:
        call, taps = self.call, self.call.problem.taps
        if call.nature != "exact" or call.quantum < SMALLEST_NORMAL * taps:
            return super().accumulation(contract)
        if (
            call.options.get("count_include_pad", True)
            and not call.problem.ceil_mode
            and taps.bit_count() == 1
        ):
            return 0.0
        if "prescale" not in contract:
            return (2 + U) * U * magnitude(self.value)
        if "only" in contract and call.symmetric:  # partial sums are a random walk
            walk = magnitude(self.value) + 2 * self.absolute / sqrt(call.terms)
            return np.asarray(self.confidence * sqrt(call.terms + 2) * U * walk)
        return super().accumulation(contract)
