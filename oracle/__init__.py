"""The gate: draws cases, runs a backend on them in isolation, judges each result and explains failures.

Each folder imports only those above it:

    model/        what an operation is: geometry, tensors, settings; a case, a call, a capability
    data/         the operands that a case stands for
    bounds/       the admissible values of each output, and the contracts that widen them
    generic/      an operation made from a signature and a reference
    operations/   all that the gate knows about each family of operations
    cases/        the grammar of cases, its Hypothesis strategy, and the cases of listed problems
    devices/      where operands live: placed, poisoned, handed over and inspected
    isolation/    the child process in which a kernel runs
    diagnosis/    shrinking a failure, naming its cause, telling faults apart
    search/       a whole run: the engine, shards, executors, saved cases, known findings
    adapters/     other libraries as backends

Names load on first use, so that a kernel's own process imports little.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .assertions import Trial as Trial
    from .assertions import assert_correct as assert_correct
    from .assertions import assert_kernel as assert_kernel
    from .assertions import build as build
    from .assertions import check_function as check_function
    from .assertions import make_call as make_call
    from .assertions import make_trials as make_trials
    from .backends import load_backend as load_backend
    from .declaration import implements as implements
    from .declaration import supports as supports
    from .diagnosis.finding import Finding as Finding
    from .errors import GateError as GateError
    from .errors import Inconclusive as Inconclusive
    from .generic.data import Draw as Draw
    from .generic.declare import operation as operation
    from .generic.description import Input as Input
    from .generic.description import Output as Output
    from .model.case import Case as Case
    from .search.report import Report as Report
    from .search.run import replay as replay
    from .search.run import verify as verify

_NAMES = {
    "assertions": "Case Trial assert_correct assert_kernel build check_function make_call make_trials",
    "backends": "load_backend",
    "declaration": "implements supports",
    "errors": "GateError Inconclusive",
    "generic.data": "Draw",
    "generic.declare": "operation",
    "generic.description": "Input Output",
    "search.run": "Finding Report replay verify",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
