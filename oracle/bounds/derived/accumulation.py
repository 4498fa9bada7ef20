"""The error that adding terms makes, in any order.

Each addition errs by at most U times a partial sum. Those errors mostly cancel, but terms that are nearly
equal round alike, so each crowd of them counts as one error of their combined size.
"""

from dataclasses import dataclass

import numpy as np

from ....problems import Array
from ..rounding import LARGEST, U
from .arithmetic import current
from .grid import Grid

FEW = 24  # terms, whose errors may as well all be the worst
CELLS_PER_ULP = 64  # fine enough to part unrelated terms; the confidence covers a crowd that spans several
FP8_UNIT = 2.0**-13
_HASH = np.uint32(2654435761)


def crowds(cells: Array) -> Array:
    """For each element, at least the number in its row that share its cell. `cells` is of uint32."""
    slots = 2 * cells.shape[-1] + 1
    rows = np.arange(cells.size // cells.shape[-1]).reshape((*cells.shape[:-1], 1)) * slots
    mixed = cells * _HASH
    mixed ^= mixed >> 15
    places = ((mixed * _HASH).astype(np.int64) * slots >> 32) + rows
    counts: Array = np.bincount(places.ravel())[places]
    return counts


@dataclass(frozen=True)
class Terms:
    """Figures for each sum. Terms that are certainly 0 round nothing, and are not counted."""

    count: Array
    ties: Array  # the sum of the squares of the crowds' sizes
    drift: Array | float = 0.0  # roundings that may all err to one side


def terms_of(sizes: Array, total: Array) -> Terms:
    """Of the sums along the last axis, which is kept."""
    count = np.count_nonzero(sizes, axis=-1, keepdims=True)
    if sizes.shape[-1] <= FEW:
        return Terms(count, count * count)
    cells = (sizes * (CELLS_PER_ULP / (2 * U) / np.where(total > 0, total, 1))).astype(np.uint32)
    is_seen = cells > 0
    unseen = count - np.count_nonzero(is_seen, axis=-1, keepdims=True)  # each errs by its own small size
    return Terms(count, (crowds(cells) * is_seen).sum(-1, keepdims=True), unseen * (2 / CELLS_PER_ULP))


def accumulated(value: Array, total: Array, terms: Terms, truncates: bool = False) -> Array:
    """The radius of a sum whose terms' sizes add up to `total`."""
    arithmetic = current()
    partial = (total + np.abs(value)) / 2  # all the terms of one sign
    steps = terms.count
    if not truncates:
        steps = np.minimum(steps, arithmetic.confidence * np.sqrt(terms.ties) + terms.drift)
    # The last two roundings are each term's own: a product, or a factor that was moved inside the sum.
    radius = (2 * U if truncates else U) * (steps * partial + 2 * total) * (1 + U * terms.count)
    radius += np.minimum(total, terms.count * arithmetic.underflow)
    if narrow := arithmetic.accumulator:
        radius += (terms.count + 2) * narrow.error(total)
    return np.where(partial + radius > (narrow.largest if narrow else LARGEST), np.inf, radius)


def aligned_error(count: Array, total: Array) -> Array:
    """Of fp8 products. Each, and the accumulator twice in a group of 32, is cut at 2^-13 of the largest."""
    steps = np.minimum(count, current().fp8_interval)
    error: Array = (steps + 2 * np.ceil(steps / 32)) * FP8_UNIT * total
    return error


def exact_sum(quantum: float, span: float) -> Grid | None:
    grid, narrow = Grid(quantum, span), current().accumulator
    if narrow and not (grid.fits(narrow.unit) and quantum > narrow.least and span <= narrow.largest):
        return None
    return grid if grid.fits() else None
