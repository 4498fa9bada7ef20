"""Matrix products, and the contractions that reduce to them."""

from math import prod
from string import ascii_letters
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ....problems import DTYPES, Array
from ..rounding import U
from .accumulation import FEW, FP8_UNIT, Terms, accumulated, aligned_error, crowds, exact_sum, terms_of
from .arithmetic import F32, Format, current
from .refusal import no_rule
from .results import finite_size, holds, is_free, may_overflow, result
from .uncertain import Uncertain, lift, rule, seen_dtype

_CELLS_PER_NARROW_ULP = 16


class _Factor:
    """One side of a product, with the summed axis last."""

    def __init__(self, x: Uncertain) -> None:
        arithmetic = current()
        self.x, self.size = x, finite_size(x)
        self.radius = None if x.facts.is_certain else x.radius
        self.grid = x.facts.grid
        self.wild: Array | None = None
        if not x.facts.is_tame:
            self.wild = is_free(x) | may_overflow(x)
            self.radius = None if self.radius is None else np.where(self.wild, 0, x.radius)
        self.most = self.size if self.radius is None else self.size + self.radius
        if dropped := 16 if "bf16_inputs" in arithmetic.contract else 13 * ("tf32" in arithmetic.contract):
            kept = x.is_exact & (self.size.astype(np.float32).view(np.uint32) % 2**dropped == 0)
            self._widen(np.where(kept, 0, 2.0 ** (dropped - 23) * self.most))
        self.narrow: Format | None = None  # to which a computed factor may be rounded, for a tensor core
        if x.facts.is_computed and arithmetic.storage != F32:
            self.narrow = arithmetic.format(arithmetic.storage)
            self.grid = self.grid if self.grid and holds(x, arithmetic.storage) else None
            if arithmetic.storage == DTYPES["f16"] and not self.most.max(initial=0) <= self.narrow.largest:
                self.wild = (self.most > self.narrow.largest) | (False if self.wild is None else self.wild)

    def _widen(self, error: Array) -> None:
        if error.any():
            self.radius = error if self.radius is None else self.radius + error
            self.most, self.grid = self.most + error, None

    def narrowing(self, other: "_Factor") -> Array | float:
        """How far rounding this factor moves the product."""
        if not self.narrow:
            return 0.0
        arithmetic, unit = current(), self.narrow.unit
        error, weights = self.narrow.error(self.most), other.most.mT * (1 + unit * bool(other.narrow))
        worst: Array = error @ weights
        if self.most.shape[-1] <= FEW or "truncate" in arithmetic.contract:
            return worst
        cells = self.size.astype(np.float32).view(np.uint32) // int(2 * unit * 2**23 / _CELLS_PER_NARROW_ULP)
        # What underflows errs to one side, so it is all one crowd.
        crowd = np.where(unit * self.most < self.narrow.least, self.most.shape[-1], crowds(cells))
        likely = arithmetic.confidence * np.sqrt((crowd * error * error) @ (weights * weights))
        return np.asarray(np.minimum(worst, likely))

    def figures(self) -> tuple[Terms, Array]:
        """As `terms_of` gives them, and the geometric mean of the sizes that are not 0."""
        total = self.most.sum(-1, keepdims=True)
        terms = terms_of(self.most, total)
        if self.most.shape[-1] <= FEW:
            return terms, total
        absorbed = np.count_nonzero((self.most > 0) & (self.most < 2 * U * total), axis=-1, keepdims=True)
        logarithms = np.log(np.where(self.most > 0, self.most, 1)).sum(-1, keepdims=True)
        return Terms(terms.count, terms.ties, absorbed), np.exp(logarithms / np.maximum(terms.count, 1))


def _terms(a: _Factor, b: _Factor, total: Array) -> Terms:
    """Products are equal only where both factors are. Those under an ulp of the sum are all lost alike."""
    (left, typical_left), (right, typical_right) = a.figures(), b.figures()
    count = np.minimum(left.count, right.count.mT)
    if a.most.shape[-1] <= FEW:
        return Terms(count, count * count)
    lost = count * np.fmin(2 * U * total / (typical_left * typical_right.mT), 1)
    return Terms(
        count, np.minimum(left.ties, right.ties.mT), lost + left.drift + np.matrix_transpose(right.drift)
    )


def _undecided(a: _Factor, b: _Factor) -> Array | bool:
    """The outputs that meet an unbounded factor, or where all that is not finite is weighted by about 0.

    A kernel may skip such terms, as attention does with masked blocks.
    """
    free: Array | bool = False if a.wild is None else np.asarray(a.wild.any(-1, keepdims=True))
    if not b.x.facts.is_tame and a.radius is not None:
        vanishes = np.isfinite(a.x.value) & (a.size <= a.radius + (a.narrow.least if a.narrow else 0))
        free = free | _meet(vanishes, ~np.isfinite(b.x.value)) & ~_meet(~vanishes, np.isnan(b.x.value))
    return free


def _meet(left: Array, right: Array) -> Array:
    return left.astype(np.float32) @ right.astype(np.float32).mT > 0


def _product(x: Uncertain, y: Uncertain) -> Uncertain:
    a, b = _Factor(x), _Factor(y.mT)
    value, total = x.value @ y.value, a.most @ b.most.mT
    terms = _terms(a, b, total)
    is_tame = x.facts.is_tame and y.facts.is_tame
    finite = value if is_tame else np.where(np.isfinite(value), value, total)
    radius = accumulated(finite, total, terms, "tensor_core" in current().contract)
    if interval := current().fp8_interval:
        radius += aligned_error(terms.count, total)
    free: Array | bool = False if is_tame else np.isinf(radius)
    if a.radius is not None:
        radius += a.radius @ b.most.mT
    if b.radius is not None:
        radius += a.size @ b.radius.mT
    if a.narrow:
        radius += a.narrowing(b)
    if b.narrow:
        radius += np.matrix_transpose(b.narrowing(a))
    left, right = _undecided(a, b), _undecided(b, a)
    free = free | left | (right if isinstance(right, bool) else right.mT)
    grid = None
    if a.grid and b.grid:
        is_bare = x.facts.is_certain and y.facts.is_certain
        span = total.max(initial=0) if is_bare else terms.count.max(initial=0) * a.grid.span * b.grid.span
        grid = exact_sum(a.grid.quantum * b.grid.quantum, float(span))
        if (
            interval
            and min(span, interval * a.grid.span * b.grid.span) * FP8_UNIT > a.grid.quantum * b.grid.quantum
        ):
            grid = None
    product = result(value, radius, seen_dtype(x, y), grid, free)
    product.facts.summed = x.shape[-1] * (not current().rounds_each_step)
    product.facts.open_terms = x.shape[-1]
    return product


@rule("matmul")
def matmul(x: Any, y: Any) -> Any:
    a, b = lift(x), lift(y)
    product = _product(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    product = product[..., 0, :] if a.ndim == 1 else product
    return product[..., 0] if b.ndim == 1 else product


@rule("tensordot")
def tensordot(x: Any, y: Any, axes: Any = 2) -> Any:
    a, b = lift(x), lift(y)
    summed = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    left, right = list(ascii_letters[: a.ndim]), list(ascii_letters[a.ndim : a.ndim + b.ndim])
    for i, j in zip(
        normalize_axis_tuple(summed[0], a.ndim), normalize_axis_tuple(summed[1], b.ndim), strict=True
    ):
        right[j] = left[i]
    kept = "".join(each for each in left + right if (each in left) != (each in right))
    return _contracted(a, "".join(left), b, "".join(right), kept)


@rule("dot")
def dot(x: Any, y: Any) -> Any:
    return tensordot(x, y, (-1, -min(np.ndim(y), 2))) if np.ndim(x) and np.ndim(y) else x * y


def _arranged(x: Any, labels: str, order: str) -> Any:
    """Sums over the labels that `order` lacks."""
    if unwanted := tuple(i for i, each in enumerate(labels) if each not in order):
        x, labels = x.sum(unwanted), "".join(each for each in labels if each in order)
    return x.transpose([labels.index(each) for each in order])


def _contracted(a: Any, left: str, b: Any, right: str, out: str) -> Any:
    pairs = [*zip(left, a.shape, strict=True), *zip(right, b.shape, strict=True)]
    sizes = dict(pairs) | {label: size for label, size in pairs if size != 1}
    batch = "".join(each for each in left if each in right and each in out)
    summed = "".join(each for each in left if each in right and each not in out)
    rows, columns = ("".join(i for i in own if i in out and i not in batch) for own in (left, right))

    def as_matrices(x: Any, labels: str, *groups: str) -> Any:
        x = np.broadcast_to(_arranged(x, labels, "".join(groups)), [sizes[i] for i in "".join(groups)])
        return x.reshape([prod(sizes[i] for i in group) for group in groups])

    a, b = as_matrices(a, left, batch, rows, summed), as_matrices(b, right, batch, summed, columns)
    labels = batch + rows + columns
    return _arranged((a @ b if summed else a * b).reshape([sizes[i] for i in labels]), labels, out)


@rule("einsum")
def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    """Contracts from left to right."""
    if not isinstance(subscripts, str):
        raise no_rule("einsum with lists for subscripts")
    inputs, arrow, out = subscripts.replace(" ", "").partition("->")
    spare = "".join(each for each in ascii_letters if each not in subscripts)
    if not arrow:
        out = "..." + "".join(sorted(i for i in inputs if i.isalpha() and inputs.count(i) == 1))
    terms, widest = [], 0
    for labels, x in zip(inputs.split(","), map(lift, operands), strict=True):
        hidden = x.ndim - len(labels.replace("...", ""))
        labels, widest = labels.replace("...", spare[:hidden][::-1]), max(widest, hidden)
        distinct = "".join(dict.fromkeys(labels))
        terms.append((x.moved(lambda array: np.einsum(f"{labels}->{distinct}", array)), distinct))  # noqa: B023
    out = out.replace("...", spare[:widest][::-1])
    (a, left), *rest = terms
    while rest:
        (b, right), *rest = rest
        needed = out + "".join(labels for _, labels in rest)
        kept = "".join(each for each in dict.fromkeys(left + right) if each in needed)
        a, left = _contracted(a, left, b, right, kept), kept
    return _arranged(a, left, out)
