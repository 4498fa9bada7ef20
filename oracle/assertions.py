"""Checks that run in the caller's own process."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import reference
from ..problems import DTYPES, Array, Workload, dtype_name, resolve_dtype, spread_over_output
from .cases.call import Call
from .cases.capability import Capability
from .cases.case import Case
from .cases.data import build_call
from .cases.layouts import lay_out
from .cases.workloads import case_of, exact_twin, ops_of
from .errors import GateError
from .interop import to_numpy
from .primitives import Primitive, primitive
from .tolerance.contracts import ALLOWANCES, contract_for
from .tolerance.judge import Judge

_ARRAY_OPTIONS = ("bias", "multiply", "add", "indices")


class Trial:
    """One call, and a judge of any number of its results. The reference runs once."""

    def __init__(self, call: Call, arrays: tuple[Array, ...], options: dict[str, Any], contract: Any) -> None:
        self.call, self.arrays, self.options = call, arrays, options
        self._judge, self._contract = Judge(call), contract_for(contract, call.dtype)

    def judge(self, result: Any) -> str | None:
        """Why this result of `function(*arrays, **options)` is wrong; None if it is right."""
        return self._judge(to_numpy(result), self._contract).message

    def excuse(self, result: Any) -> str | None:
        """The narrowest further allowance under which the result is right, if there is one."""
        return next(self._judge.excuses(to_numpy(result), self._contract), None)


def trial_for(op: str, arrays: Sequence[Any], options: dict[str, Any], contract: Any = "strict") -> Trial:
    """For the caller's own data, under the bound that holds for any data."""
    operands = tuple(map(to_numpy, arrays))
    call = _call_from(primitive(op), operands, {name: to_numpy(value) for name, value in options.items()})
    return Trial(call, operands, options, contract)


def build(case: Case | str, contract: Any = "strict") -> Trial:
    """A case's operands and options in this process, for a debugger or a property test of your own."""
    case = Case.parse(case) if isinstance(case, str) else case
    call = build_call(case)
    copy = replace(call, arrays={name: array.copy() for name, array in call.arrays.items()})
    return Trial(call, *arguments(case, copy), contract)


def make_trials(workload: Workload, *, contract: Any = "strict", seed: int = 0) -> list[Trial]:
    """On random data, then on exact data."""
    random = _case(workload, seed)
    return [build(random, contract), build(exact_twin(random), contract)]


def assert_correct(result: Any, op: str, *arrays: Any, contract: Any = "strict", **options: Any) -> None:
    """Raises AssertionError unless `result` is a right value of `op(*arrays, **options)`.

    Arrays may be NumPy's or torch's. The data is the caller's, so the bound is the one that holds for any
    data: it never fails a right result, and it is looser than those that `verify` uses.
    """
    __tracebackhide__ = True
    trial = trial_for(op, arrays, options, contract)
    if message := trial.judge(result):
        if name := trial.excuse(result):
            message += (
                f'\nA kernel that {ALLOWANCES[name].says} could give this: contract="{name}" accepts it.'
            )
        raise AssertionError(f"{op}: {message}")


def make_call(workload: Workload, seed: int = 0) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """Random operands in the workload's op, dtype and layout, and its options in full form."""
    case = _case(workload, seed)
    return arguments(case, build_call(case))


def check_function(
    function: Callable[..., Any], workload: Workload, *, contract: Any = "strict", seed: int = 0
) -> str | None:
    """Why `function(*arrays, **options)` is wrong on random or exact data; None if it is right."""
    for trial in make_trials(workload, contract=contract, seed=seed):
        result = function(*trial.arrays, **trial.options)
        if message := trial.judge(as_result(function, result, trial.call.result_dtype)):
            return message
    return None


def arguments(case: Case, call: Call) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """What a function is called with: the operands in their layouts, the geometry and the options in use."""
    arrays = {name: lay_out(case.layout(name), array) for name, array in call.arrays.items()}
    positional = tuple(arrays.pop(name) for name in call.primitive.operands)
    return positional, call.primitive.geometry_of(call.problem) | call.options | arrays


@np.errstate(all="ignore")
def as_result(function: Callable[..., Any], result: Any, dtype: np.dtype[Any]) -> Any:
    """The reference, and nothing else, may leave its result unrounded."""
    if function is not getattr(reference, getattr(function, "__name__", ""), None):
        return result
    return (result[0].astype(dtype), *result[1:]) if isinstance(result, tuple) else result.astype(dtype)


def _case(workload: Workload, seed: int) -> Case:
    ops = ops_of(workload)
    if not ops:
        raise GateError(f"{workload.op} does not take this problem in {workload.dtype}")
    return case_of(workload, ops[0], workload.dtype or primitive(ops[0]).dtypes[0], seed)


def _call_from(op: Primitive, arrays: tuple[Any, ...], options: dict[str, Any]) -> Call:
    extras = {
        name: options.pop(name) for name in ("threads", "out", "accuracy", "out_dtype") if name in options
    }
    try:
        given = dict(inspect.signature(op.definition).bind(*arrays, **options).arguments)
    except TypeError as error:
        names = ", ".join(sorted(Capability.complete(op.name).named))
        raise GateError(f"{op.name} takes {' and '.join(op.operands)}, then {names}: {error}") from None
    given = {name: value for name, value in (given | extras).items() if value is not None}
    operands = {
        name: np.asarray(given.pop(name)) for name in (*op.operands, *_ARRAY_OPTIONS) if name in given
    }
    resolve_dtype(op.operands[0], operands[op.operands[0]].dtype, op.dtypes)
    geometry = {name: given.pop(name) for name in op.geometry if name in given}
    problem = op.problem_of(*(operands[name].shape for name in op.operands), **geometry)
    for name in ("bias", "multiply", "add"):
        if name in operands:
            operands[name] = (
                spread_over_output(name, operands[name], problem.y_shape)
                if name != "bias"
                else operands[name]
            )
    if "out_dtype" in given:
        given["out_dtype"] = DTYPES[dtype_name(resolve_dtype("out_dtype", given["out_dtype"], DTYPES))]
    elif "out" in given and op.model != "integer":
        given["out_dtype"] = given["out"].dtype
    return Call(op, problem, operands, given)
