"""Saying what a wrong kernel computed instead. An account never changes a verdict."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..bounds.judge import Judge
from .causes import Fails
from .examiner import Failure

_MOST_ELEMENTS, _MOST_STEPS = 2 * 10**5, 10**7  # each lookalike costs a run of the reference
_LEAST_WRONG = 4  # fewer values could fit another call by chance
_ROOMY = 4


def best_account(shrunk: Failure, origin: Failure, fails: Fails) -> str | None:
    """A shrunk case is often too small to tell one mistake from another."""
    if shrunk.wrong is None or not shrunk.case.operation.has_signature:
        return None
    if own := account_of(shrunk):
        return own
    wider = shrunk.case.resized({name: max(size, _ROOMY) for name, size in shrunk.case.sizes.items()})
    if _is_cheap(wider.problem) and (failure := fails(wider)) and (account := account_of(failure)):
        return f"with no size under {_ROOMY}, {account}"
    first = None if origin is shrunk else account_of(origin)
    return first and f"before shrinking, {first}"


def account_of(failure: Failure) -> str | None:
    if failure.judge is None or failure.wrong is None:
        return None
    if fitting := [*_fitting(failure, failure.judge)]:
        return f"the result is as if {', or '.join(fitting[:3])}"
    explain = failure.case.operation.explain
    return explain(failure.judge.call, failure.result, failure.wrong) if explain else None


def _fitting(failure: Failure, judge: Judge) -> Iterator[str]:
    """The other calls for which this result would be right."""
    if not _is_cheap(judge.call.problem) or np.count_nonzero(np.asarray(failure.wrong)) < _LEAST_WRONG:
        return
    for says, call in judge.call.operation.lookalikes(judge.call):
        other = Judge(call)
        if other(failure.result, failure.contract).passed and not other.is_too_wide(failure.contract):
            yield says


def _is_cheap(problem: Any) -> bool:
    return bool(problem.elements <= _MOST_ELEMENTS and problem.steps <= _MOST_STEPS)
