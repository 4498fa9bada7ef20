"""The cases that stand for a problem that a user has named."""

from collections.abc import Callable, Iterable, Iterator
from math import ceil, prod
from statistics import fmean
from typing import Any

from ...problems import Workload
from ..bounds.contracts import Contract
from ..bounds.judge import Judge
from ..errors import GateError
from ..model.capability import Capability
from ..model.case import Case, check_size
from ..model.operation import OPERATIONS, Operation, operation
from ..model.registry import every_operation

_LEAST_PARTS, _COVERINGS = 16, 8
_LEAST_SEEN, _WELL_SEEN = 1 / 16, 1 / 4  # of the outputs, in which a lost term must show
_FEW_OUTPUTS, _REDRAWS = 64, 24  # a ReLU or a saturation may hide every one of a few outputs


def ops_of(workload: Workload) -> list[str]:
    return [
        name
        for name, op in every_operation().items()
        if workload.op in (None, name, op.family)
        and isinstance(workload.problem, op.geometry.problem_type)
        and workload.dtype in (None, *op.dtypes)
        and (workload.op or op.geometry.own(workload.problem))
    ]


def case_for(
    op: Operation, dtype: str, problem: Any, options: Iterable[tuple[str, Any]], **settings: Any
) -> Case:
    """On random data. Options that belong to another pass over the same layer are dropped."""
    check_size(problem)
    draft = {
        "dtype": dtype,
        "problem": op.geometry.own(problem) or problem,
        "data": "random",
        "placement": "end",
    }
    # A variant that can put NaN where a kernel must not read does so, unless that is declared away.
    draft |= {each.name: "NaN" for each in op.options if each.role == "gate" and "NaN" in each.odds}
    for name, value in options:
        if name in op.keywords and (value is not None or op.has_signature):
            draft[name] = op.keywords[name].describe(value)
        elif op.has_signature and name in op.settings:
            draft[name] = op.settings[name].describe(value)
        elif all(name not in each.keywords for each in OPERATIONS.values()):
            raise GateError(f"the gate cannot vary the option {name}")
    if draft.get("out_dtype") == dtype and op.keywords["out_dtype"].role == "extra":
        del draft["out_dtype"]
    return Capability.complete(op.name).conform(Case.of(op, draft | settings))


def case_of(
    workload: Workload,
    op: str,
    dtype: str,
    seed: int,
    layout: str = "first",
    capability: Capability | None = None,
) -> Case:
    """`layout` applies where the workload names none. So do a kernel's options, given a signature."""
    layout = workload.layout.removeprefix("channels_") if workload.layout else layout
    layouts = {f"{name}.layout": layout for name in operation(op).tensors}
    case = case_for(operation(op), dtype, workload.problem, workload.options, seed=seed, **layouts)
    if capability and case.operation.has_signature:
        taken, stated = capability.conform(case), dict(workload.options)
        return case.but(
            {
                name: taken[name]
                for name in (each.name for each in case.operation.options)
                if name not in stated
            }
        )
    return case


def exact_twin(case: Case) -> Case:
    kind = case["data"] if case["data"] == "small" else case.operation.data.exact(case.dtype)
    return case.but(placement="start", data=kind)


def telling_cases(
    case: Case, contract: Contract, judge_of: Callable[[Case], Judge] | None = None
) -> list[Case]:
    """The case on data where one lost term fails under this contract; none if there is no such data.

    A long sum may have to be thinned. Then there is a case for each part, or for enough of them that a term
    which every output loses is missed with a chance of e^-8.
    """
    op, judge_of = case.operation, judge_of or (lambda each: Judge(each.call()))
    if op.data.variants:
        return [each for each in op.data.variants(case) if not judge_of(each).is_too_wide(contract)]
    terms, outputs = op.terms(case.problem), max(prod(op.outputs[0].shape(case.problem)), 1)
    thinned = (case.but(data="unit", thin=4**power) for power in range(max(terms, 1).bit_length() // 2 + 1))
    is_few, seen, found = outputs < _FEW_OUTPUTS, 0.0, case
    for each in (case, *thinned):
        draws = _redrawn(each, min(-(-_FEW_OUTPUTS // outputs), _REDRAWS))
        if (share := fmean(judge_of(one).visibility(contract) for one in draws)) > seen:
            seen, found = share, each
        if seen >= (_WELL_SEEN if is_few else _LEAST_SEEN):
            break
    if seen < _LEAST_SEEN:
        return []
    rows = max(prod(op.tensors[op.factors[0]].shape(case.problem)) // max(terms, 1), 1)
    parts = min(found["thin"], max(_LEAST_PARTS, _COVERINGS * found["thin"] // rows))
    # One of a few outputs may hide a term by chance, so each part is drawn until that is unlikely.
    repeats = min(ceil(_COVERINGS / (seen * outputs)), _REDRAWS) if is_few and seen < 1 else 1
    drawn = (each.but(part=part) for each in _redrawn(found, repeats) for part in range(parts))
    return [*drawn, *op.data.further(case)]


def _redrawn(case: Case, count: int) -> Iterator[Case]:
    return (case.but(seed=case["seed"] + 2 * draw) for draw in range(count))


def listed_problem(case: Case) -> Case:
    """What all the cases of one listed problem share."""
    op = case.operation
    told = {
        name: case[name] for name in (*op.keywords, *(each.name for each in op.options if op.has_signature))
    }
    return Case.of(case.operation, told | {"dtype": case.dtype, "problem": case.problem})
