"""From a float value and its radius, through the post-ops and the activation, to what an output may hold."""

from functools import cached_property

import numpy as np

from ...problems import DTYPES, Array, spread_over_output
from ...reference.activations import GATED
from .activations import activated, activation_allowances, clamped
from .bound import Admissible, Bound, Radius, magnitude
from .contracts import Contract
from .rounding import LARGEST, SMALLEST_NORMAL, SMALLEST_SUBNORMAL, Interval, U, maybe_rounded, round_ends

Mask = Array | bool


class Finished(Bound):
    """A subclass says where the value lies before the post-ops."""

    def core(self, contract: Contract) -> tuple[Interval, Radius, Mask]:
        """The interval, its radius, and the outputs that may be anything."""
        raise NotImplementedError

    def may_be_nan(self, contract: Contract) -> Mask:
        return False

    @cached_property
    def absolute(self) -> Array:
        """The sum of the finite terms' absolute values."""
        return magnitude(self.value)

    @property
    def largest_partial(self) -> Array | None:
        """None where nothing is computed that could overflow."""
        return self.absolute if self.operands else None

    @property
    def leaves_room(self) -> bool:
        """Whether post-ops on an exact value are exact too."""
        return self.call.nature == "exact"

    @property
    def is_bent(self) -> bool:
        """Whether an activation or a clamp follows, so that a result is not linear in the sum."""
        return "activation" in self.call.options or "clamp" in self.call.options

    @cached_property
    def operands(self) -> dict[str, Array]:
        call = self.call
        return {
            name: spread_over_output(name, call.arrays[name].astype(np.float64), call.result_shape)
            for name in ("bias", "multiply", "add")
            if name in call.arrays
        }

    @cached_property
    def addends(self) -> Radius:
        """The size of what a kernel may put in the same accumulator as the terms."""
        return sum((magnitude(self.operands[name]) for name in ("bias", "add") if name in self.operands), 0.0)

    def allowances(self) -> set[str]:
        options = self.call.options
        names = {"flush_subnormals"} | activation_allowances(options.get("activation"), options.get("clamp"))
        names |= {"ties_away", "truncate"} if self.call.result_dtype.itemsize < 4 else set()
        return names | ({"round_twice"} if self.call.dtype != "f32" else set())

    def admissible(self, contract: Contract) -> list[Admissible]:
        call, activation = self.call, self.call.options.get("activation")
        (low, high), radius, free = self.core(contract)
        if (
            call.nature in ("any", "given")
            and "telling" not in contract
            and (partial := self.largest_partial) is not None
        ):
            factor = np.maximum(magnitude(self.operands["multiply"]), 1) if "multiply" in self.operands else 1
            overflows = (partial + radius + self.addends) * factor * (1 + 4 * U) > LARGEST
            free = free | (overflows & ~np.isnan(self.value))
        low, high, undecided = self._post_ops(
            low, high, contract, isinstance(radius, float) and self.leaves_room
        )
        free = free | undecided
        nan_too = self.may_be_nan(contract) | free
        if np.any(free):
            low, high = np.where(free, -np.inf, low), np.where(free, np.inf, high)
        least, most = activated(low, high, activation, contract)
        if "ignore_nan" in contract and activation == "relu":
            nan_too = nan_too | np.isnan(least)
            least, most = np.where(nan_too, 0, least), np.fmax(most, 0)
        ends_nan = nan_too | np.isneginf(low) if activation in GATED else nan_too  # -inf times 0
        if clamp := call.options.get("clamp"):
            least, most = clamped(least, most, clamp)
            if "ignore_nan" in contract:  # whichever limit is applied first takes NaN's place
                ends_nan, limits = ends_nan | np.isnan(least), [each for each in clamp if each is not None]
                least = np.where(ends_nan, np.fmin(least, limits[0]), least)
                most = np.where(ends_nan, np.fmax(most, limits[-1]), most)
        values = Admissible(*round_ends(least, most, call.result_dtype, contract), ends_nan, radius)
        if not call.options.get("return_mask"):
            return [values]
        if contract & {"round_twice", "flush_subnormals"}:
            low = maybe_rounded(low, high, DTYPES[call.dtype], contract)[0]
        return [values, Admissible((low.astype(np.float32) > 0) & ~np.asarray(nan_too), high > 0)]

    def _post_ops(
        self, low: Array, high: Array, contract: Contract, exact: bool
    ) -> tuple[Array, Array, Mask]:
        """(sum + bias) * multiply + add, and the outputs where only rounding decides between NaN and not."""
        storage, twice = DTYPES[self.call.dtype], "round_twice" in contract
        undecided: Mask = False
        size: Radius = 0.0  # of everything that the post-ops round
        rounds = not exact and bool(self.operands.keys() - {"bias"})
        if twice:
            low, high = maybe_rounded(low, high, storage, contract)
        for name, operand in self.operands.items():
            least = most = operand
            if twice or "flush_subnormals" in contract:
                held = storage if twice else self.call.arrays[name].dtype
                least, most = maybe_rounded(operand, operand, held, contract)
            if name == "multiply":
                undecided = np.isinf(operand) & (low <= 0) & (high >= 0) & (low < high)
                # An extra rounding may or may not overflow, and then 0 gives NaN or 0.
                undecided = undecided | (
                    (operand == 0) & (np.isinf(low) | np.isinf(high)) & (low < high) & twice
                )
            if low is high and least is most:
                low = high = low * operand if name == "multiply" else low + operand
            elif name == "multiply":
                corners = [end * factor for end in (low, high) for factor in (least, most)]
                low, high = np.minimum.reduce(corners), np.maximum.reduce(corners)
            else:
                low, high = low + least, high + most
            if rounds:
                size = size * magnitude(operand) if name == "multiply" else size + magnitude(operand)
                size = size + np.maximum(magnitude(low), magnitude(high))
            if twice:
                low, high = maybe_rounded(low, high, storage, contract)
        if rounds:  # scaling the bias first, or fusing the multiply with the add, moves the roundings around
            slack = 2 * U * size + 2 * (
                SMALLEST_NORMAL if "flush_subnormals" in contract else SMALLEST_SUBNORMAL
            )
            low, high = low - slack, high + slack
        if twice:  # an extra rounding can overflow, and infinities of both signs then make NaN
            undecided = undecided | ((np.isinf(low) | np.isinf(high)) & (low != high))
            undecided = undecided | (np.isnan(low) != np.isnan(high))
        return low, high, undecided
