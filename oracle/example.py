"""A call that a user has written out: reading it, and making it again on the gate's data."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ..problems import DTYPES, Array, dtype_name, resolve_dtype, spread_over_output
from .backends import as_result
from .bounds.contracts import contract_for
from .bounds.judge import Judge
from .cases.listed import case_for, exact_twin, telling_cases
from .declaration import ATTRIBUTE
from .devices.interop import copy_like, is_broadcast, to_numpy
from .diagnosis.examiner import Failure, judged
from .errors import GateError, Inconclusive
from .model.call import Call
from .model.capability import Capability
from .model.case import Case
from .model.operation import Operation

_SPECIALS = ("mixed", "-inf_block")


class Example:
    def __init__(
        self,
        function: Callable[..., Any],
        op: Operation,
        arrays: Sequence[Any],
        options: dict[str, Any],
        contract: Any,
    ) -> None:
        call = call_from(op, arrays, options)
        told = {name: value for name, value in (call.arrays | call.options).items() if name in op.keywords}
        told.pop("threads", None)
        self._function, self._op, self._positional = function, op, len(arrays)
        slots = op.tensors if op.has_signature else inspect.signature(op.definition).parameters
        self._arguments = dict(zip(slots, arrays, strict=False)) | options
        self._first = case_for(op, call.dtype, call.problem, told.items())
        declared, complete = getattr(function, ATTRIBUTE, {}), Capability.complete(op.name)
        about_data = ("finite", "extreme", *(each.name for each in op.options if "NaN" in each.odds))
        values = {name: declared[name] for name in about_data if name in declared}
        self._capability = replace(complete, declared={**complete.declared, **values})
        self._contract = contract_for(contract, call.dtype)
        self._earlier: tuple[Any, list[bytes]] | None = None  # the last result, and what it held
        self._refusal: str | None = None

    def failures(self) -> Iterator[Failure]:
        """On data that shows a lost term, then on every other kind."""
        op, first = self._op, self._first
        if not (prod(op.outputs[0].shape(first.problem)) and op.terms(first.problem)):
            raise Inconclusive(f"{op.name}: the example is empty, so it would check nothing")
        if not (telling := telling_cases(exact_twin(first), self._contract)):
            raise Inconclusive(f"{op.name}: under this contract, no data would show a lost term")
        kinds = [first.but(data=kind, seed=1) for kind in op.settings["data"].odds]
        takes_specials = "special" in op.settings and not self._capability.declared.get("finite")
        specials = [
            exact_twin(first).but(special=special, special_in=name)
            for special in _SPECIALS * takes_specials
            for name in op.positional
        ]
        yield from filter(None, map(self.fails, telling))
        if self._refusal:
            raise Inconclusive(
                f"{op.name}: the function refused the data that shows a lost term: {self._refusal}"
            )
        yield from filter(None, map(self.fails, (*kinds, *specials)))
        if any(map(is_broadcast, self._arguments.values())) and (failure := self._run(first, repeats=True)):
            yield failure

    def fails(self, case: Case) -> Failure | None:
        """The function is known to take only the call that it was shown with, so any other passes."""
        first = self._first
        is_same = case.problem == first.problem and all(
            case[name] == first[name] for name in self._op.keywords
        )
        return self._run(self._capability.conform(case), repeats=False) if is_same else None

    def _run(self, case: Case, *, repeats: bool) -> Failure | None:
        call = case.call()
        values = call.arrays | {
            name: value for name, value in call.options.items() if name in self._op.tensors
        }
        if case["out"]:
            values["out"] = np.full(call.result_shape, -1, f"i{call.result_dtype.itemsize}").view(
                call.result_dtype
            )
        given = self._arguments | {
            name: copy_like(self._arguments[name], value, repeats=repeats) for name, value in values.items()
        }
        held = {name: np.array(to_numpy(given[name])) for name in call.arrays}
        if repeats:
            call = replace(call_from(self._op, (), given | {"out": None} | held), options=call.options)
        arguments = list(given.items())
        try:
            returned = self._function(
                *(value for _, value in arguments[: self._positional]), **dict(arguments[self._positional :])
            )
        except NotImplementedError as refusal:
            self._refusal = repr(refusal)
            return None
        if complaint := self._damage(held, given, returned):
            return Failure(case, "memory", complaint)
        returned = to_numpy(returned)
        judge, results = Judge(call), [as_result(self._function, returned, *call.result_dtypes)]
        if case["out"]:
            rest = returned[1:] if isinstance(returned, tuple) else ()
            results = [(to_numpy(given["out"]), *rest), *results * (returned is not None)]
        verdicts = (judged(case, judge, result, self._contract) for result in results)
        return next((each for each in verdicts if isinstance(each, Failure)), None)

    def _damage(self, held: dict[str, Array], given: dict[str, Any], returned: Any) -> str | None:
        earlier, self._earlier = self._earlier, (returned, _contents(returned))
        for name, before in held.items():
            if _contents(before) != _contents(given[name]) or before.shape != np.shape(given[name]):
                return f"the kernel wrote to its input {name}"
        if earlier and _contents(earlier[0]) != earlier[1]:
            return "the kernel overwrote the result that it returned from the call before"
        return None


def _contents(value: Any) -> list[bytes]:
    parts = value if isinstance(value, tuple) else (value,)
    return [np.asarray(to_numpy(part)).tobytes() for part in parts]


def call_from(op: Operation, arrays: Sequence[Any], options: dict[str, Any]) -> Call:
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
            spread_over_output(name, array, op.outputs[0].shape(problem), op.geometry.channel_axis)
            operands[name] = array.reshape(-1)
    for name in given.keys() & {"activation", "clamp"}:
        setting = op.keywords[name]
        if (value := setting.meaning(setting.describe(given.pop(name)))) is not None:
            given[name] = value
    if "out_dtype" in given:
        given["out_dtype"] = DTYPES[dtype_name(resolve_dtype("out_dtype", given["out_dtype"], DTYPES))]
    elif "out" in given:
        given["out_dtype"] = given["out"].dtype
    return Call(op, problem, operands, given)
