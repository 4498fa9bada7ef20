"""Hypothesis strategies. They construct valid cases rather than filter, and they shrink."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import hypothesis
from hypothesis import strategies as st

from .capability import Capability, dtype_names
from .case import Case
from .choices import Choices
from .grammar import draw_case

_BASE = 100


def cases(
    op: str, *, dtypes: Sequence[str] | None = None, function: Callable[..., Any] | None = None
) -> st.SearchStrategy[Case]:
    """Cases of one primitive; with `function`, only those that its signature and declaration allow."""
    capability = Capability.complete(op) if function is None else Capability.of(op, function)
    names = tuple(name for given in dtypes or capability.dtypes for name in dtype_names(given))
    return cases_for(capability, names, 1.0)


@st.composite
def cases_for(draw: st.DrawFn, capability: Capability, dtypes: tuple[str, ...], effort: float) -> Case:
    return draw_case(Choices(lambda count: draw(_below(count))), capability, dtypes, effort)


def examples(strategy: st.SearchStrategy[Case], seed: int, count: int) -> list[Case]:
    """What Hypothesis generates from this seed, whatever profile is loaded."""
    drawn: list[Case] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count + 1,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(case: Case) -> None:
        drawn.append(case)

    collect()
    return drawn[1:]  # the first is always the simplest


@cache
def _below(count: int) -> st.SearchStrategy[int]:
    """Digit by digit, because Hypothesis mixes in literals of 100 and up from the modules that are loaded.

    A seed's cases would otherwise depend on what the caller has imported.
    """
    if count <= _BASE:
        return st.integers(0, count - 1)
    digits = st.tuples(_below(-(-count // _BASE)), _below(_BASE))
    return digits.map(lambda pair: (pair[0] * _BASE + pair[1]) % count)
