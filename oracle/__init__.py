"""The gate: draws cases, runs a backend on them in isolation, judges each result and explains failures.

    primitives   the table of what the gate knows about each primitive
    cases/       cases, their text, their data, and the Hypothesis strategies
    tolerance/   the admissible values of each output, and the contracts that widen them
    isolation/   the child process in which a kernel runs
    diagnosis/   shrinking a failure, naming its kind, telling faults apart
    search/      a whole run: shards, executors, saved cases, known findings
    adapters/    other libraries as backends

Names load on first use, so that a kernel's own process imports little.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .assertions import Trial as Trial
    from .assertions import assert_correct as assert_correct
    from .assertions import build as build
    from .assertions import check_function as check_function
    from .assertions import make_call as make_call
    from .assertions import make_trials as make_trials
    from .assertions import trial_for as trial_for
    from .backends import load_backend as load_backend
    from .cases.case import Case as Case
    from .declaration import supports as supports
    from .diagnosis.finding import Finding as Finding
    from .errors import GateError as GateError
    from .search.report import Report as Report
    from .search.run import replay as replay
    from .search.run import verify as verify

_HOMES = {
    "Case": "cases.case",
    "GateError": "errors",
    "assert_correct": "assertions",
    "check_function": "assertions",
    "load_backend": "backends",
    "make_call": "assertions",
    "make_trials": "assertions",
    "trial_for": "assertions",
    "Trial": "assertions",
    "Finding": "diagnosis.finding",
    "Report": "search.report",
    "build": "assertions",
    "replay": "search.run",
    "verify": "search.run",
    "supports": "declaration",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
