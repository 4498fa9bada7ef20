"""Checks that run in the caller's own process."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..problems import DTYPES, Array, Workload, dtype_name, resolve_dtype, spread_over_output
from .backends import as_result
from .bounds.contracts import ALLOWANCES, TELLING, contract_for
from .bounds.judge import Judge
from .cases.listed import case_for, case_of, exact_twin, ops_of, telling_cases
from .devices.interop import copy_like, to_numpy
from .diagnosis.causes import with_cause
from .diagnosis.examiner import Failure, judged
from .diagnosis.explain import contract_text
from .diagnosis.location import describe_location
from .errors import GateError, Inconclusive
from .model.call import Call
from .model.capability import Capability
from .model.case import Case
from .model.layouts import lay_out
from .model.operation import Operation, operation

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
    call, result = _call_from(operation(op), arrays, options), to_numpy(result)
    judge, allowed = Judge(call), contract_for(contract, call.dtype)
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
        if not (ALLOWANCES[name].widens_sums or judge.contradicts(result, allowed, name)) and judge.shows(
            result, allowed, name
        ):
            hint = f'A kernel that {ALLOWANCES[name].says} would give this: contract="{name}" accepts it.'
            raise AssertionError(f"{op}: {message}\n{hint}")
        if ALLOWANCES[name].widens_sums:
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
    example = _call_from(operation(op), arrays, options)
    told = (example.arrays | example.options).items()
    options_told = (
        (name, value) for name, value in told if name in example.operation.keywords.keys() - {"threads"}
    )
    first = case_for(example.operation, example.dtype, example.problem, options_told)
    allowed, capability = contract_for(contract, example.dtype), Capability.complete(op)

    def fails(case: Case) -> Failure | None:
        if case.problem != first.problem or any(
            case[name] != first[name] for name in first.operation.keywords
        ):
            return None  # the function is known to take only the call that it was shown with
        result = _run_like(function, capability.conform(case), arrays, options, allowed)
        return result if isinstance(result, Failure) else None

    if not (telling := telling_cases(exact_twin(first), allowed)):
        raise Inconclusive(f"{op}: under this contract, no data would show a lost term")
    for case in (
        *telling,
        *(capability.conform(first.but(data=kind, seed=1)) for kind in first.operation.data.plain),
    ):
        if failure := fails(case):
            failure = with_cause(failure, fails)
            lines = [f"{op}: {failure.message}", f"case: {failure.case}"]
            if failure.cause in ALLOWANCES:
                accepts = f"contract={contract_text(failure.cause, case)} accepts it"
                lines.append(f"The kernel {ALLOWANCES[failure.cause].says}: {accepts}.")
            elif failure.wrong is not None and (
                where := describe_location(failure.axis_names, failure.wrong)
            ):
                lines.append(f"where: {where}")
            raise AssertionError("\n".join(lines))


def _run_like(
    function: Callable[..., Any], case: Case, arrays: Sequence[Any], options: dict[str, Any], contract: Any
) -> object:
    call = case.call()
    op = call.operation
    slots = op.tensors if op.has_signature else inspect.signature(op.definition).parameters
    examples = dict(zip(slots, arrays, strict=False)) | options
    values = call.arrays | {
        name: value for name, value in call.options.items() if name in call.operation.tensors
    }
    values |= (
        {"out": np.full(call.result_shape, -1, f"i{call.result_dtype.itemsize}").view(call.result_dtype)}
        if case["out"]
        else {}
    )
    given = examples | {name: copy_like(examples[name], value) for name, value in values.items()}
    # An example with repeated values, such as a broadcast one, makes the copy repeat its own.
    held = {name: np.array(to_numpy(given[name])) for name in call.arrays}
    if any(not np.array_equal(held[name].reshape(array.shape), array) for name, array in call.arrays.items()):
        call = replace(_call_from(call.operation, (), given | {"out": None}), options=call.options)
    names = list(given)
    returned = to_numpy(
        function(
            *(given[name] for name in names[: len(arrays)]),
            **{name: given[name] for name in names[len(arrays) :]},
        )
    )
    if changed := [
        name for name in held if held[name].tobytes() != np.asarray(to_numpy(given[name])).tobytes()
    ]:
        return Failure(case, "memory", f"the kernel wrote to its input {changed[0]}")
    judge, results = Judge(call), [as_result(function, returned, *call.result_dtypes)]
    if case["out"]:
        rest = returned[1:] if isinstance(returned, tuple) else ()
        results = [(to_numpy(given["out"]), *rest), *results * (returned is not None)]
    return next(
        (each for result in results if isinstance(each := judged(case, judge, result, contract), Failure)),
        None,
    )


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


def _call_from(op: Operation, arrays: Sequence[Any], options: dict[str, Any]) -> Call:
    options = {name: to_numpy(value) for name, value in options.items()}
    if op.call_of:
        return op.call_of(op, [*map(to_numpy, arrays)], options)
    extras = {
        name: options.pop(name) for name in ("threads", "out", "accuracy", "out_dtype") if name in options
    }
    try:
        given = dict(inspect.signature(op.definition).bind(*map(to_numpy, arrays), **options).arguments)
    except TypeError as error:
        names = ", ".join(sorted(Capability.complete(op.name).named))
        raise GateError(f"{op.name} takes {' and '.join(op.positional)}, then {names}: {error}") from None
    given = {name: value for name, value in (given | extras).items() if value is not None}
    operands = {name: np.asarray(given.pop(name)) for name in op.tensors if name in given and name != "out"}
    resolve_dtype(op.positional[0], operands[op.positional[0]].dtype, op.dtypes)
    fixed = {name: given.pop(name) for name in op.fixed if name in given}
    problem = op.problem_of(*(operands[name].shape for name in op.positional), **fixed)
    for name in (each.name for each in op.optional if each.name in operands):
        shape, array = op.tensors[name].shape(problem), operands[name]
        if len(shape) == 1 and array.size == 1 and name == "scale":
            given[name] = operands.pop(name).item()
        elif array.shape != shape:  # one value for each channel
            spread_over_output(name, array, op.outputs[0].shape(problem))
            operands[name] = array.reshape(-1)
    if "out_dtype" in given:
        given["out_dtype"] = DTYPES[dtype_name(resolve_dtype("out_dtype", given["out_dtype"], DTYPES))]
    elif "out" in given:
        given["out_dtype"] = given["out"].dtype
    return Call(op, problem, operands, given)
