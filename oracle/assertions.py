"""Checks that run in the caller's own process."""

import inspect
from collections.abc import Callable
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


def assert_correct(result: Any, op: str, *arrays: Any, contract: Any = "strict", **options: Any) -> None:
    """Raises AssertionError unless `result` is a right value of `op(*arrays, **options)`.

    Arrays may be NumPy's or torch's. The data is the caller's, so the bound is the one that holds for any
    data: it never fails a right result, and it is looser than those that `verify` uses.
    """
    __tracebackhide__ = True
    call = _call_from(primitive(op), tuple(map(to_numpy, arrays)), {k: to_numpy(v) for k, v in options.items()})
    judge, result, stated = Judge(call), to_numpy(result), contract_for(contract, call.dtype)
    verdict = judge(result, stated)
    if verdict.passed:
        return
    message = f"{op}: {verdict.message}"
    for name, allowance in ALLOWANCES.items():
        if allowance.applies(call) and judge(result, stated | contract_for(name, call.dtype)).passed:
            message += f"\nA kernel that {allowance.says} could give this result: contract={name!r} accepts it."
            break
    raise AssertionError(message)


def make_call(workload: Workload, seed: int = 0) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """Random operands in the workload's op, dtype and layout, and its options in full form."""
    case = _case(workload, seed)
    return arguments(case, build_call(case))


def check_function(
    function: Callable[..., Any], workload: Workload, *, contract: Any = "strict", seed: int = 0
) -> str | None:
    """Why `function(*arrays, **options)` is wrong on exact or random data; None if it is right."""
    random = _case(workload, seed)
    for case in (exact_twin(random), random):
        call = build_call(case)
        arrays, options = arguments(case, call)
        result = as_result(function, to_numpy(function(*arrays, **options)), call.result_dtype)
        verdict = Judge(build_call(case))(result, contract_for(contract, case.dtype))
        if not verdict.passed:
            return f"{verdict.message} (case {case})"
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
    extras = {name: options.pop(name) for name in ("threads", "out", "accuracy", "out_dtype") if name in options}
    try:
        given = dict(inspect.signature(op.definition).bind(*arrays, **options).arguments)
    except TypeError as error:
        names = ", ".join(sorted(Capability.complete(op.name).named))
        raise GateError(f"{op.name} takes {' and '.join(op.operands)}, then {names}: {error}") from None
    given = {name: value for name, value in (given | extras).items() if value is not None}
    operands = {name: np.asarray(given.pop(name)) for name in (*op.operands, *_ARRAY_OPTIONS) if name in given}
    resolve_dtype(op.operands[0], operands[op.operands[0]].dtype, op.dtypes)
    geometry = {name: given.pop(name) for name in op.geometry if name in given}
    problem = op.problem_of(*(operands[name].shape for name in op.operands), **geometry)
    for name in ("bias", "multiply", "add"):
        if name in operands:
            operands[name] = spread_over_output(name, operands[name], problem.y_shape) if name != "bias" else operands[name]
    if "out_dtype" in given:
        given["out_dtype"] = DTYPES[dtype_name(resolve_dtype("out_dtype", given["out_dtype"], DTYPES))]
    elif "out" in given and op.model != "integer":
        given["out_dtype"] = given["out"].dtype
    return Call(op, problem, operands, given)
