"""The cases that stand for an entry of a user's problem list."""

from dataclasses import replace
from typing import Any

from ...problems import DTYPES, Conv, Linear, Workload, dtype_name, resolve_dtype
from ..errors import GateError
from ..primitives import TABLE, primitive
from .capability import Capability
from .case import DEFAULTS, Case, check_size
from .conform import conform

_SPELLINGS: dict[tuple[str, Any], Any] = {
    ("bias", True): "same",
    ("bias", False): None,
    ("out_dtype", "s32"): None,
}


def ops_of(workload: Workload) -> list[str]:
    return [
        name
        for name, op in TABLE.items()
        if workload.op in (None, name)
        and isinstance(workload.problem, op.problem_type)
        and workload.dtype in (None, *op.dtypes)
    ]


def case_of(workload: Workload, op: str, dtype: str, seed: int, layout: str = "first") -> Case:
    """On random data. `layout` applies where the workload names none."""
    check_size(workload.problem)
    problem, settings = workload.problem, {}
    if not primitive(op).geometry and not isinstance(problem, Linear):
        problem = Conv.backward_bias(problem.y_shape)
    for name, value in workload.options:
        if name not in DEFAULTS:
            raise GateError(f"the gate cannot vary the option {name}")
        if name == "out_dtype" and value is not None:
            value = dtype_name(resolve_dtype(name, value, DTYPES))
        settings[name] = _SPELLINGS.get((name, value), value) if name in ("bias", "out_dtype") else value
    if workload.layout:
        layout = "last" if workload.layout == "channels_last" else "first"
    case = Case(op, dtype, problem, "random", seed, placement="end", **settings)
    if case.out_dtype == dtype and primitive(op).model != "integer":
        case = replace(case, out_dtype=None)
    # This drops the options that belong to another pass over the same layer.
    return conform(
        replace(case, layouts=tuple((name, layout) for name in case.tensors)), Capability.complete(op)
    )


def exact_twin(case: Case) -> Case:
    """The same case on data that shows one lost term. f32 can take full-width sums and still show it."""
    return replace(case, placement="start", data="small" if case.dtype in ("bf16", "f16") else "exact")
