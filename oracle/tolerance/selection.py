"""Which input of a window may win its maximum."""

import numpy as np

from ... import reference
from ...problems import DTYPES, Array, Pool
from ...reference.windows import taps
from ..cases.call import Call
from ..floats import finfo
from .contracts import Contract
from .rounding import smallest_normal
from .sums import Radius

_CONVENTIONS = frozenset({"any_tie", "ignore_nan", "finite_lowest", "flush_subnormals"})


class Winners:
    """By definition the first maximum wins, or any NaN. A contract may admit others."""

    def __init__(self, call: Call, contract: Contract) -> None:
        assert isinstance(call.problem, Pool)
        self._problem, self._contract, self._dtype = call.problem, contract, DTYPES[call.dtype]
        self._x = call.arrays["x"].astype(np.float64)
        geometry = call.primitive.geometry_of(call.problem)
        self._maxima: Array
        self.first: Array
        self._maxima, self.first = reference.max_pool(self._x, **geometry, return_indices=True)

    def admits(self, indices: Array) -> Array:
        admitted: Array = indices == self.first
        if admitted.all():
            return admitted
        for tap, outputs, inputs in taps(self._problem):
            admitted[outputs] |= (indices[outputs] == tap) & self._may_win(
                self._x[inputs], self._maxima[outputs]
            )
        is_in_window = (indices >= 0) & (indices < self._problem.taps)
        return admitted | (self._unfound(self._maxima) & is_in_window)

    def doubtful_gradient(self, dy: Array) -> Radius:
        """For each input, the size of the gradients that it may or may not take."""
        candidates = np.where(self._unfound(self._maxima), 2, 0)
        for _, outputs, inputs in taps(self._problem):
            candidates[outputs] += self._may_win(self._x[inputs], self._maxima[outputs])
        size = np.nan_to_num(np.abs(dy, dtype=np.float64), nan=np.inf, posinf=np.inf)
        doubtful, radius = np.where(candidates > 1, size, 0), np.zeros(self._x.shape)
        for _, outputs, inputs in taps(self._problem):
            radius[inputs] += np.where(
                self._may_win(self._x[inputs], self._maxima[outputs]), doubtful[outputs], 0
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


def routing_radius(call: Call, contract: Contract) -> Radius:
    """0 where the definition leaves no choice."""
    if "indices" in call.arrays or (call.finite and not contract & _CONVENTIONS):
        return 0.0
    return Winners(call, contract).doubtful_gradient(call.arrays["dy"])
