"""Checks that run in the caller's own process."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..problems import Array, Workload
from .backends import as_result
from .bounds.contracts import ALLOWANCES, TELLING, Contract, contract_for
from .bounds.judge import Judge
from .cases.listed import case_of, exact_twin, ops_of
from .devices.interop import to_numpy
from .diagnosis.causes import with_cause
from .diagnosis.explain import contract_text
from .diagnosis.location import describe_location
from .errors import GateError, Inconclusive
from .example import Example, call_from
from .model.call import Call
from .model.case import Case
from .model.layouts import lay_out
from .model.operation import operation

_REMEDY = "kernelgate.assert_kernel(function, op, *operands, **options) checks it on data that can"


class Trial:
    """One call, and a judge of any number of its results. The reference runs once."""

    def __init__(self, call: Call, arrays: tuple[Array, ...], options: dict[str, Any], contract: Any) -> None:
        self.call, self.arrays, self.options = call, arrays, options
        self._judge, self._contract = Judge(call), contract_for(contract, call.dtype)

    def judge(self, result: Any) -> str | None:
        """Why this result of `function(*arrays, **options)` is wrong; None if it is right."""
        return self._judge(to_numpy(result), self._contract).message


def build(case: Case | str, contract: Any = "strict", *, op: Any = None) -> Trial:
    """A case's operands and options in this process, for a debugger or a property test of your own.

    For the text of a case, `op` is its operation, unless that is built in.
    """
    case = Case.parse(case, op) if isinstance(case, str) else case
    call = case.call()
    copy = replace(call, arrays={name: array.copy() for name, array in call.arrays.items()})
    return Trial(call, *arguments(case, copy), contract)


def assert_correct(result: Any, op: Any, *arrays: Any, contract: Any = "strict", **options: Any) -> None:
    """Raises AssertionError unless `result` is a right value of `op(*arrays, **options)`.

    Arrays may be NumPy's or torch's. Where rounding on this data could be as large as a plain mistake, and
    the result is that far off, the error is `Inconclusive`.
    """
    __tracebackhide__ = True
    op = operation(op).name
    call, result = call_from(operation(op), arrays, options), to_numpy(result)
    judge, allowed = Judge(call), contract_for(contract, call.dtype)
    if options.get("out") is not None:
        rest = result[1:] if isinstance(result, tuple) else ()
        _assert_admitted((to_numpy(options["out"]), *rest), judge, allowed, f"{op}, in out")
    _assert_admitted(result, judge, allowed, op)


def _assert_admitted(result: Any, judge: Judge, allowed: Contract, op: str) -> None:
    __tracebackhide__ = True
    if (doubt := judge(result, allowed | TELLING).message) is None:
        if judge.is_too_wide(allowed | TELLING):
            raise Inconclusive(f"{op}: on this data, the bound is too wide to fail.\n{_REMEDY}.")
        return
    if (message := judge(result, allowed).message) is None:
        raise Inconclusive(
            f"{op}: on this data, no bound can tell this error from a bug ({doubt}).\n{_REMEDY}."
        )
    for name in judge.excuses(result, allowed):
        # One result is evidence only of a cause that could not also hide a lost term.
        is_derived = judge.call.operation.has_signature and ALLOWANCES[name].kind == "precision"
        is_wide = ALLOWANCES[name].widens_sums or is_derived
        if not (is_wide or judge.contradicts(result, allowed, name)) and judge.shows(result, allowed, name):
            hint = f'A kernel that {ALLOWANCES[name].says} would give this: contract="{name}" accepts it.'
            raise AssertionError(f"{op}: {message}\n{hint}")
        if is_wide:
            raise AssertionError(
                f"{op}: {message}\nOne result cannot tell lost precision from a bug: {_REMEDY}."
            )
    raise AssertionError(f"{op}: {message}")


def assert_kernel(
    function: Callable[..., Any], op: Any, *arrays: Any, contract: Any = "strict", **options: Any
) -> None:
    """Raises AssertionError unless `function(*arrays, **options)` computes `op` at these shapes.

    The arrays are only examples. Each call gets new ones of the same type, strides and device, with data on
    which one lost term shows, however long the sums are.
    """
    __tracebackhide__ = True
    op = operation(op).name
    example = Example(function, operation(op), arrays, options, contract)
    if failure := next(example.failures(), None):
        failure = with_cause(failure, example.fails)
        lines = [f"{op}: {failure.message}", f"case: {failure.case}"]
        if failure.cause in ALLOWANCES:
            accepts = f"contract={contract_text(failure.cause, failure.case)} accepts it"
            lines.append(f"The kernel {ALLOWANCES[failure.cause].says}: {accepts}.")
        elif failure.wrong is not None and (where := describe_location(failure.axis_names, failure.wrong)):
            lines.append(f"where: {where}")
        if failure.case["special"]:
            lines.append(
                "If the kernel is not meant for NaN and infinities: @kernelgate.supports(finite=True)"
            )
        raise AssertionError("\n".join(lines))


def make_trials(workload: Workload, *, contract: Any = "strict", seed: int = 0) -> list[Trial]:
    """On random data, then on exact data."""
    if not (ops := ops_of(workload)):
        raise GateError(f"{workload.op} does not take this problem in {workload.dtype}")
    random = case_of(workload, ops[0], workload.dtype or operation(ops[0]).dtypes[0], seed)
    return [build(random, contract), build(exact_twin(random), contract)]


def check_function(
    function: Callable[..., Any], workload: Workload, *, contract: Any = "strict", seed: int = 0
) -> str | None:
    """Why `function(*arrays, **options)` is wrong on random or exact data; None if it is right."""
    for trial in make_trials(workload, contract=contract, seed=seed):
        result = function(*trial.arrays, **trial.options)
        if message := trial.judge(as_result(function, result, *trial.call.result_dtypes)):
            return message
    return None


def make_call(workload: Workload, seed: int = 0) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """Random operands in the workload's op, dtype and layout, and its options in full form."""
    trial = make_trials(workload, seed=seed)[0]
    return trial.arrays, trial.options


def arguments(case: Case, call: Call) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """What a function is called with: the operands in their layouts, the geometry and the options in use."""
    arrays = {name: lay_out(case.layouts[name], array) for name, array in call.arrays.items()}
    positional = tuple(arrays.pop(name) for name in call.operation.positional)
    options = {name: value for name, value in call.options.items() if name in call.operation.keywords}
    return positional, call.operation.fixed_by(call.problem) | options | arrays
