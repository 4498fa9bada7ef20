"""A guess, from a signature alone, at what a call costs. It decides only how large the drawn problems are."""

from collections.abc import Iterator
from itertools import combinations
from math import prod

from ..model.geometry import Sizes
from .description import Description
from .signature import BATCH, BATCH_AXES, Term

Names = frozenset[str]


class Effort:
    def __init__(self, description: Description) -> None:
        meetings = list(_meetings(description))
        self._steps = [steps for _, steps, _ in meetings]
        # Two operands that lie within a product, as a bias or a mask does, meet only in its result.
        self._intermediates = [
            min((held for wider, _, held in meetings if met <= wider), key=len) for met, _, _ in meetings
        ]
        self._tensors = [
            [name for axis in term.spelled(dict.fromkeys(BATCH_AXES, 1)) for name in axis]
            for term in description.terms.values()
        ]
        if description.work:
            self._steps = [frozenset((*description.work, *BATCH_AXES))]
        if description.intermediate:
            self._intermediates = [frozenset((*description.intermediate, *BATCH_AXES))]

    def elements(self, sizes: Sizes) -> int:
        """Of all tensors, as if none were broadcast."""
        return sum(
            prod([int(name) if name.isdigit() else sizes.get(name, 1) for name in names])
            for names in self._tensors
        )

    def spans(self, pair: tuple[str, str]) -> bool:
        """Whether an intermediate has both dimensions, as attention's scores have queries and keys."""
        return any(names >= {*pair} for names in self._intermediates)

    def steps(self, sizes: Sizes) -> int:
        return _largest(self._steps, sizes)

    def intermediate(self, sizes: Sizes) -> int:
        return _largest(self._intermediates, sizes)


def _largest(products: list[Names], sizes: Sizes) -> int:
    return max([prod([sizes.get(name, 1) for name in names]) for names in {*products}], default=0)


def _meetings(description: Description) -> Iterator[tuple[Names, Names, Names]]:
    """For each pair of operands: their dimensions, those of their product's steps, and of its result."""
    # Of a table that is indexed, only the rows that are picked count.
    picked = {name for each in description.operands for name in each.holds.index.split()}
    kept = {name for each in description.results for name in _names(each.term)}
    for pair in combinations((each.term for each in description.operands), 2):
        one, other = (_names(term) - picked for term in pair)
        met, shared = one | other, one & other
        lasts = [{*term.axes[-1]} for term in pair if len(term.axes) > 1 and term.axes[-1] != BATCH]
        if one <= other or other <= one:
            continue
        if not description.has_products:
            yield met, met, met
        elif summed := shared - kept or shared & set().union(*lasts):
            yield met, met, met - summed
        elif len(lasts) == 2 and shared:  # as queries and values do, they meet through a third
            yield met, met - lasts[1], met - lasts[0] - lasts[1]
        else:
            yield met, met, met


def _names(term: Term) -> Names:
    return frozenset((*term.dimensions, *BATCH_AXES * (BATCH in term.axes)))
