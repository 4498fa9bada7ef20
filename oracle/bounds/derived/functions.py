"""Elementary functions. Each maps the ends of an interval, and then adds the error of computing it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....problems import Array
from ..rounding import SMALLEST_NORMAL, SMALLEST_SUBNORMAL, U
from .arithmetic import current
from .results import finite_size, step
from .uncertain import RULES, Uncertain, between, rule, seen_dtype

_LARGEST_EXPONENT = 200.0  # far past float32's range, and far within float64's
_APPROXIMATE = 2.0**-11  # the relative error of tanh.approx, and more than that of fast exponentials


def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


def erfc(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), np.float64)


def _capped(function: np.ufunc) -> Callable[[Array], Array]:
    """So that an overflow stays distinct from the infinity that an infinite argument gives."""
    return lambda x: function(np.where(x == np.inf, x, np.minimum(x, _LARGEST_EXPONENT)))


@dataclass(frozen=True)
class Monotonic:
    function: Callable[[Array], Array]
    ulps: float
    absolute: float = 0.0  # an error that does not shrink with the result
    moves: float = 0.0  # roundings of the argument, as when exp(x) is taken as 2^(x log2 e)
    is_root: bool = False
    contract: str = ""  # under which it is only approximate

    def __call__(self, x: Uncertain) -> Uncertain:
        arithmetic = current()
        low, high = x.ends()
        if self.moves:
            shift = self.moves * U * (finite_size(x) + x.radius)
            low, high = low - shift, high + shift
        if self.is_root and low is not high:  # what is under a root is seldom the result of a subtraction
            low = np.where(x.value >= 0, np.maximum(low, 0), low)
        least = self.function(low)
        value, radius = (least, np.zeros(x.shape)) if low is high else between(least, self.function(high))
        size = np.abs(value) + radius
        relative = 2 * U * self.ulps + _APPROXIMATE * (self.contract in arithmetic.contract)
        radius = radius + relative * size
        if self.moves:
            # Most exponentials flush what is not normal. One that is taken as a quotient rounds twice, and
            # so may turn a quarter of the least subnormal into a whole one.
            radius = radius + np.minimum(size, SMALLEST_NORMAL) + np.minimum(2 * size, SMALLEST_SUBNORMAL)
        if self.absolute:
            radius = radius + self.absolute * np.isfinite(x.value)
        return step(self.function, (x,), value, radius, seen_dtype(x))


RULES.update(
    exp=Monotonic(_capped(np.exp), 4, moves=2, contract="approximate_exp"),
    exp2=Monotonic(_capped(np.exp2), 4, moves=1, contract="approximate_exp"),
    expm1=Monotonic(_capped(np.expm1), 4, moves=2),
    # A GPU's logarithm has an absolute error of 2^-22 near 1.
    log=Monotonic(np.log, 4, 4 * U),
    log2=Monotonic(np.log2, 4, 4 * U),
    log10=Monotonic(np.log10, 4, 4 * U),
    log1p=Monotonic(np.log1p, 4),
    sqrt=Monotonic(np.sqrt, 2, is_root=True),
    cbrt=Monotonic(np.cbrt, 4),
    # Kernels take these from an exponential, as 1 less something, which costs small results their digits.
    tanh=Monotonic(np.tanh, 4, 4 * U, contract="approximate_tanh"),
    erf=Monotonic(erf, 4, 8 * U),
    erfc=Monotonic(erfc, 4, 8 * U),
    arctan=Monotonic(np.arctan, 4),
    arcsinh=Monotonic(np.arcsinh, 4),
    arctanh=Monotonic(np.arctanh, 4),
    arcsin=Monotonic(np.arcsin, 4),
    arccos=Monotonic(np.arccos, 4),
)


def _wave(function: np.ufunc, slope: np.ufunc, x: Uncertain) -> Uncertain:
    moved = x.radius + 2 * U * np.abs(x.value)  # reducing the argument rounds it
    radius = np.minimum(moved * (np.abs(slope(x.value)) + moved / 2), 2) + 12 * U  # a GPU's is 2^-20.5
    return step(function, (x,), function(x.value), radius, seen_dtype(x))


RULES.update(sin=lambda x: _wave(np.sin, np.cos, x), cos=lambda x: _wave(np.cos, np.sin, x))


@rule("expit")
def sigmoid(x: Any) -> Any:
    y = 1 / (1 + np.exp(-x))
    contract = current().contract
    lost = 2 * U * ("tanh_sigmoid" in contract) + _APPROXIMATE / 2 * ("approximate_tanh" in contract)
    y.radius += lost * np.isfinite(y.value)
    return y


@rule("general_power")
def general_power(x: Uncertain, y: Uncertain) -> Uncertain:
    """It is monotonic in each argument while the base keeps its sign, so the corners bound it."""
    low, high = x.ends()
    low = np.where(x.value >= 0, np.maximum(low, 0), low)
    corners = [np.power(base, exponent) for base in (low, high, x.value) for exponent in y.limits()]
    value, radius = between(np.minimum.reduce(corners), np.maximum.reduce(corners))
    size = np.abs(value) + radius
    logarithm = np.nan_to_num(np.abs(np.log(size)), posinf=0)  # it may be taken as exp(y log x)
    radius = radius + U * size * (8 + 4 * logarithm + 4 * finite_size(y)) + np.minimum(size, SMALLEST_NORMAL)
    straddles = (x.radius > 0) & (x.radius >= np.abs(x.value)) & ((x.value < 0) | (y.value < 0))
    least, most = y.limits()
    straddles |= (
        (x.value < 0) & (least < most) & (np.ceil(least) <= most)
    )  # the exponent may be whole, or not
    free = straddles | np.isinf(value) & np.isfinite(x.value) & (x.value != 0)
    return step(np.power, (x, y), value, radius, seen_dtype(x, y), None, free)
