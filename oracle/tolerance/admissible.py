"""From a sum and its radius to the values that an output may take."""

from dataclasses import dataclass

import numpy as np

from ...problems import DTYPES, Array, spread_over_output
from ..floats import finfo
from .activations import activated
from .contracts import Contract, has_winograd_form
from .rounding import LARGEST, SMALLEST_NORMAL, SMALLEST_SUBNORMAL, Interval, U, maybe_rounded, round_ends
from .selection import routing_radius
from .sums import Radius, Sums, magnitude
from .winograd import winograd_radius


@dataclass(frozen=True)
class Admissible:
    """An output lies in [low, high]; it is NaN where `low` is, and may be where `nan_too` says."""

    low: Array
    high: Array
    nan_too: Array | bool = False
    before_activation: Interval | None = None
    radius: Radius = 0.0  # of the accumulation

    def admits(self, got: Array) -> Array:
        inside: Array = got == self.low if self.high is self.low else (got >= self.low) & (got <= self.high)
        if not inside.all():
            inside |= np.isnan(got) & (np.isnan(self.low) | self.nan_too)
        return inside


def admissible(sums: Sums, contract: Contract) -> Admissible:
    call, activation = sums.call, sums.call.options.get("activation")
    operands: dict[str, Array] = {
        name: spread_over_output(name, call.arrays[name].astype(np.float64), call.result_shape)
        for name in ("bias", "multiply", "add")
        if name in call.arrays
    }
    addends = sum((magnitude(operands[name]) for name in ("bias", "add") if name in operands), 0.0)
    radius = sums.radius(addends, contract)
    if "winograd" in contract and has_winograd_form(call):
        radius = radius + winograd_radius(sums) + (sums.terms + 2) * U * addends
    free: Array | bool = False  # outputs that may be anything
    if call.primitive.model == "routed":
        # The gradients that an input may take are rounded as they add up, like those that it must take.
        doubt = routing_radius(call, contract)
        radius = radius + doubt * (1 + sums.terms * U)
        free = np.isinf(doubt)  # it may take a gradient that is not finite, or leave that to another input
    is_sharp = isinstance(radius, float)
    low, high = (sums.value, sums.value) if is_sharp else (sums.value - radius, sums.value + radius)

    if contract and not is_sharp:
        free = free | (np.isinf(radius) & ~np.isnan(sums.value))
    if call.nature == "any":
        free = free | _may_overflow(sums, radius, addends, operands)
    if call.primitive.model == "maximum":
        if "finite_lowest" in contract:
            high = np.maximum(high, float(finfo(DTYPES[call.dtype]).min))
            free = free | (np.isneginf(low) & bool(operands))
        if "ignore_nan" in contract:
            free = free | np.isnan(low)

    # Exact data leaves room for post-ops on a sum, but not for the bits that an average's division adds.
    is_exact = is_sharp and call.nature == "exact" and call.primitive.model != "average"
    low, high, undecided = _post_ops(sums, low, high, operands, contract, is_exact)
    free = free | undecided
    nan_too = sums.meets_padding | free
    if "flush_subnormals" in contract and not call.finite and sums.has_subnormal_factor:
        nan_too = nan_too | np.isinf(sums.value)  # infinity times what is now 0
    if np.any(free):
        low, high = np.where(free, -np.inf, low), np.where(free, np.inf, high)
    before = (low, high)
    low, high = activated(low, high, activation, contract)
    if "ignore_nan" in contract and activation == "relu":
        nan_too = nan_too | np.isnan(low)
        low, high = np.where(nan_too, 0, low), np.fmax(high, 0)
    return Admissible(*round_ends(low, high, call.result_dtype, contract), nan_too, before, radius)


def _may_overflow(sums: Sums, radius: Radius, addends: Radius, operands: dict[str, Array]) -> Array | bool:
    if sums.call.primitive.model == "maximum" and not operands:
        return False
    reach = sums.undivided + radius + addends
    if "multiply" in operands:
        reach = reach * np.maximum(magnitude(operands["multiply"]), 1)
    overflows: Array = (reach * (1 + 4 * U) > LARGEST) & ~np.isnan(sums.value)
    return overflows


def _post_ops(
    sums: Sums, low: Array, high: Array, operands: dict[str, Array], contract: Contract, exact: bool
) -> tuple[Array, Array, Array | bool]:
    """(sum + bias) * multiply + add, and the outputs where only rounding decides between NaN and not."""
    storage, twice = DTYPES[sums.call.dtype], "round_twice" in contract
    undecided: Array | bool = False
    size: Radius = 0.0  # of everything that the post-ops round
    if twice:
        low, high = maybe_rounded(low, high, storage, contract)
    for name, operand in operands.items():
        least = most = operand
        if twice or "flush_subnormals" in contract:
            least, most = maybe_rounded(
                operand, operand, storage if twice else sums.call.arrays[name].dtype, contract
            )
        if name == "multiply":
            undecided = np.isinf(operand) & (low <= 0) & (high >= 0) & (low < high)
            corners = [end * factor for end in (low, high) for factor in (least, most)]
            low, high = np.minimum.reduce(corners), np.maximum.reduce(corners)
            size = size * magnitude(operand)
        else:
            low, high = low + least, high + most
        if not exact:
            size = (
                size + np.maximum(magnitude(low), magnitude(high)) + (name != "multiply") * magnitude(operand)
            )
        if twice:
            low, high = maybe_rounded(low, high, storage, contract)
    if not exact and operands.keys() - {"bias"}:
        # Scaling the bias first, or fusing the multiply with the add, moves the roundings around.
        slack = 2 * U * size + 2 * (SMALLEST_NORMAL if "flush_subnormals" in contract else SMALLEST_SUBNORMAL)
        low, high = low - slack, high + slack
    if twice:  # an extra rounding can overflow, and infinities of both signs then make NaN
        undecided = (
            undecided | ((np.isinf(low) | np.isinf(high)) & (low != high)) | (np.isnan(low) != np.isnan(high))
        )
    return low, high, undecided
