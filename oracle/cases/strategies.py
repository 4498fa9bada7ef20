"""Hypothesis strategies. They construct valid cases rather than filter, and they shrink."""

from collections.abc import Callable, Sequence
from typing import Any

from hypothesis.strategies import SearchStrategy

from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.formats import dtype_names
from .grammar import draw_case
from .signature import capability_of


class Decided(SearchStrategy[Case]):
    """Each of the grammar's decisions is one of Hypothesis's choices. `composite` would cost more."""

    def __init__(self, decide: Callable[[Choices], Case]) -> None:
        super().__init__()
        self._decide = decide

    def do_draw(self, data: Any) -> Case:
        return self._decide(Choices(lambda count: data.draw_integer(0, count - 1)))


def cases(
    op: Any, *, dtypes: Sequence[str] | None = None, function: Callable[..., Any] | None = None
) -> SearchStrategy[Case]:
    """Cases of one operation; with `function`, only those that its signature and declaration allow."""
    capability = Capability.usual(op) if function is None else capability_of(op, function)
    names = tuple(name for given in dtypes or capability.dtypes for name in dtype_names(given))
    return Decided(lambda choose: draw_case(choose, capability, names))
