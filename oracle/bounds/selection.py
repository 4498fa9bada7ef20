"""A maximum and its gradient: which input of a window may win."""

import numpy as np

from ... import reference
from ...problems import DTYPES, Array, Pool
from ...reference.windows import taps
from ..model.call import Call
from ..model.formats import finfo
from .bound import Admissible, Radius
from .contracts import Contract
from .epilogue import Finished, Mask
from .multilinear import Sum
from .rounding import Interval, U, smallest_normal

_CONVENTIONS = frozenset({"any_tie", "ignore_nan", "finite_lowest", "flush_subnormals"})


class Maximum(Finished):
    def allowances(self) -> set[str]:
        return super().allowances() | _CONVENTIONS

    def core(self, contract: Contract) -> tuple[Interval, Radius, Mask]:
        low = high = self.value
        dtype = DTYPES[self.call.dtype]
        radius: Radius = 0.0
        free: Mask = False
        if "flush_subnormals" in contract:
            radius = smallest_normal(dtype) * (self.absolute < smallest_normal(dtype))
            low, high = low - radius, high + radius
        if "ignore_nan" in contract and not self.call.finite:  # no number above the window's others
            numbers = self.run(lambda _, x: np.where(np.isnan(x), -np.inf, x.astype(np.float64)))
            low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), numbers, high)
        if "finite_lowest" in contract:
            high = np.maximum(high, float(finfo(dtype).min))
        if self.operands and contract & {"ignore_nan", "finite_lowest"}:
            free = np.isneginf(low) & ((low < high) | np.isnan(self.value))
        return (low, high), radius, free

    def may_be_nan(self, contract: Contract) -> Mask:
        return "ignore_nan" in contract and np.isnan(self.value)

    def admissible(self, contract: Contract) -> list[Admissible]:
        if not self.call.options.get("return_indices"):
            return super().admissible(contract)
        winners = Winners(self.call, contract)
        self.value = self.__dict__.get("value", winners.maxima)
        return [
            *super().admissible(contract),
            Admissible(winners.first, winners.first, others=winners.admits),
        ]


class Routed(Sum):
    is_plain = False
    passed_on = ("indices",)

    def allowances(self) -> set[str]:
        return super().allowances() | _CONVENTIONS

    def radius(self, contract: Contract) -> Radius:
        call, radius = self.call, super().radius(contract)
        if "indices" in call.arrays or (call.finite and not contract & _CONVENTIONS):
            return radius
        # The gradients that an input may take are rounded as they add up, like those that it must take.
        return radius + Winners(call, contract).doubtful_gradient(call.arrays["dy"]) * (1 + call.terms * U)

    def core(self, contract: Contract) -> tuple[Interval, Radius, Mask]:
        """An input may take a gradient that is not finite, or leave it to another."""
        interval, radius, _ = super().core(contract - {"telling"})
        return interval, radius, np.isinf(radius)


class Winners:
    """By definition the first maximum wins, or any NaN. A contract may admit others."""

    def __init__(self, call: Call, contract: Contract) -> None:
        assert isinstance(call.problem, Pool)
        self._problem, self._contract, self._dtype = call.problem, contract, DTYPES[call.dtype]
        self._x = call.arrays["x"].astype(np.float64)
        geometry = call.operation.fixed_by(call.problem)
        self.maxima: Array
        self.first: Array
        self.maxima, self.first = reference.max_pool(self._x, **geometry, return_indices=True)

    def admits(self, indices: Array) -> Array:
        admitted: Array = indices == self.first
        for tap, outputs, inputs in taps(self._problem):
            admitted[outputs] |= (indices[outputs] == tap) & self._may_win(
                self._x[inputs], self.maxima[outputs]
            )
        is_in_window = (indices >= 0) & (indices < self._problem.taps)
        return admitted | (self._unfound(self.maxima) & is_in_window)

    def doubtful_gradient(self, dy: Array) -> Radius:
        """For each input, the size of the gradients that it may or may not take."""
        candidates = np.where(self._unfound(self.maxima), 2, 0)
        for _, outputs, inputs in taps(self._problem):
            candidates[outputs] += self._may_win(self._x[inputs], self.maxima[outputs])
        size = np.nan_to_num(np.abs(dy, dtype=np.float64), nan=np.inf, posinf=np.inf)
        doubtful, radius = np.where(candidates > 1, size, 0), np.zeros(self._x.shape)
        for _, outputs, inputs in taps(self._problem):
            radius[inputs] += np.where(
                self._may_win(self._x[inputs], self.maxima[outputs]), doubtful[outputs], 0
            )
        return radius

    def _may_win(self, x: Array, maxima: Array) -> Array:
        may: Array = np.isnan(x) | self._unfound(maxima)
        if "any_tie" in self._contract:
            may |= x == maxima
        if "flush_subnormals" in self._contract:
            may |= np.maximum(np.abs(x), np.abs(maxima)) < smallest_normal(self._dtype)
        return may

    def _unfound(self, maxima: Array) -> Array:
        """Windows in which a kernel under this contract may find no winner at all."""
        unfound = np.isnan(maxima) & ("ignore_nan" in self._contract)
        if "finite_lowest" in self._contract:
            unfound |= maxima <= float(finfo(self._dtype).min)
        return np.asarray(unfound)
