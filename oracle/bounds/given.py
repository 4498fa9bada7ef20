"""What a caller's own operands say about the roundings of their sums."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from ...problems import Array
from .bound import SAMPLE, magnitude, nonzero_sample
from .rounding import SMALLEST_SUBNORMAL, U

_HEAVY = 1 / 64  # no value of a smooth distribution has this share, at the resolution used here
_FINEST, _COARSEST = 2.0**-23, 2.0**-8
_LEAST_ORDER = 0.2  # in the correlation of neighbours
_LAGS = (1, 2, 3, 4, 8, 16)


def regularity(factors: Sequence[Array], terms: int, absolute: float) -> float:
    """The share of the terms whose roundings may all go one way. `absolute` is their usual total size.

    Adding a term to a large sum drops the term's low bits, so terms that agree in them round alike. That
    takes a repeated value in every factor; or terms so small beside the sum that they are dropped whole.
    """
    samples = [nonzero_sample(each) for each in factors]
    if not all(each.size for each in samples) or prod(map(np.median, samples)) < U * absolute:
        return 1.0
    resolution = min(max(terms * U, _FINEST), _COARSEST)
    shares = (
        max(_heavy_share(sample, resolution), *_neighbour_shares(array, resolution), 0.0)
        for array, sample in zip(factors, samples, strict=True)
    )
    return float(prod(shares))


def _heavy_share(sizes: Array, resolution: float) -> float:
    counts = np.unique(np.rint(np.log(sizes) / resolution), return_counts=True)[1]
    return float(counts[(counts > _HEAVY * sizes.size) & (counts > 1)].sum() / sizes.size)


def _neighbours(array: Array, lags: Sequence[int]) -> Iterator[tuple[Array, Array, Array]]:
    """A sample of the values, with those one and two steps on, for each axis and step."""
    places = np.unravel_index(np.random.default_rng(0).integers(array.size, size=SAMPLE), array.shape)
    for axis, size in enumerate(array.shape):
        for lag in (lag for lag in lags if lag < size):
            moved = (
                (*places[:axis], (places[axis] + step * lag) % size, *places[axis + 1 :]) for step in range(3)
            )
            here, there, beyond = (
                np.nan_to_num(array[each].astype(np.float64), posinf=0, neginf=0) for each in moved
            )
            if (counted := (here != 0) & (there != 0)).any():
                yield here[counted], there[counted], beyond[counted]


def _neighbour_shares(array: Array, resolution: float) -> Iterator[float]:
    """Rows may each repeat a value of their own, or rise in even steps."""
    for here, there, beyond in _neighbours(array, _LAGS):
        gaps = np.minimum(np.abs(np.abs(here) - np.abs(there)), np.abs(here - 2 * there + beyond))
        yield float(np.mean(gaps <= resolution * np.abs(here)))


def has_random_signs(array: Array) -> bool:
    """Both signs are common, and no value's sign says much about its neighbours'."""
    pairs = (
        [(np.sign(here), np.sign(there)) for here, there, _ in _neighbours(array, _LAGS)]
        if array.size
        else []
    )
    return bool(pairs) and all(abs(np.mean(here * there)) < _LEAST_ORDER for here, there in pairs)


def is_shuffled(array: Array) -> bool:
    """No value says much about its neighbours."""
    pairs = list(_neighbours(array, _LAGS)) if array.size else []
    return bool(pairs) and all(
        abs(np.corrcoef(here, there)[0, 1]) < _LEAST_ORDER for here, there, _ in pairs if here.size > 1
    )


def common_quantum(factors: Sequence[Array]) -> float:
    """A power of two of which every term is a whole multiple; 0 if there is none that float32 holds."""
    quantum = 1.0
    for array in factors:
        for sizes in (nonzero_sample(array), magnitude(array)):  # the sample settles ordinary data
            mantissas, exponents = np.frexp(sizes[sizes > 0])
            bits = np.ldexp(mantissas, 53).astype(np.int64)
            least = float(np.ldexp(bits & -bits, exponents - 53).min(initial=np.inf))
            if sizes.max(initial=0) * U > least:
                return 0.0
        quantum *= least
    return quantum if quantum >= SMALLEST_SUBNORMAL else 0.0
