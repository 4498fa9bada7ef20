"""Shards for a user's list of problems: each on exact and on random data, through the plain function."""

import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from ...problems import DTYPES, Linear, Workload
from ...problems.formats import ProblemList, read_workloads
from ...problems.quantization import most_int8_terms
from ..cases.capability import Capability
from ..cases.case import Case, check_size, elements, row_of
from ..cases.conform import conform, refusal
from ..cases.quantized import MAX_TERMS
from ..cases.workloads import case_of, exact_twin, ops_of
from ..primitives import primitive
from .blocks import BLOCK
from .report import Report
from .shard import Shard

Shapes = str | os.PathLike[str] | ProblemList | Iterable[Workload]

_SHARD_ELEMENTS = 4_000_000


def read_shapes(shapes: Shapes, batch_size: int | None) -> ProblemList:
    if isinstance(shapes, str | os.PathLike):
        return read_workloads(os.fspath(shapes), batch_size=batch_size)
    listed = shapes if isinstance(shapes, ProblemList) else ProblemList(list(shapes), {})
    if batch_size is None:
        return listed
    resized = (replace(each, problem=replace(each.problem, batch=batch_size)) for each in listed.workloads)
    return ProblemList(list(dict.fromkeys(resized)), listed.skipped)


def check_sizes(workloads: Iterable[Workload], ops: Container[str]) -> None:
    """Before any worker starts, so that a refusal is quick."""
    for workload in workloads:
        if any(op in ops for op in ops_of(workload)):
            check_size(workload.problem)


def listed_shards(
    listed: ProblemList,
    capabilities: dict[str, Capability],
    ops: list[str],
    dtypes: set[str],
    report: Report,
) -> list[Shard]:
    """What the list or the backend cannot express is counted in `report`. What the user left out is not."""
    for reason, count in listed.skipped.items():
        report.skip(reason, count)
    cases: dict[str, dict[Case, None]] = {}
    for number, workload in enumerate(listed.workloads):
        for op in (op for op in ops_of(workload) if op in ops):
            if op not in capabilities:
                if workload.op and workload.dtype in (None, *dtypes):
                    report.skip(f"the backend has no {op}")
                continue
            for dtype in (workload.dtype,) if workload.dtype else capabilities[op].dtypes:
                if dtype not in dtypes:
                    continue
                pair = _cases(workload, capabilities[op], dtype, report.seed % 2**32 + number)
                if isinstance(pair, str):
                    report.skip(pair)
                    report.row(op, row_of(dtype)).skipped += 1
                else:
                    cases.setdefault(op, {}).update(dict.fromkeys(pair))
    return [shard for op, own in cases.items() for shard in _packed(op, own)]


def _cases(workload: Workload, capability: Capability, dtype: str, seed: int) -> list[Case] | str:
    """Two cases or the reason for none. Where the list names no layout, each takes one of the usual two."""
    op, cases = primitive(capability.op), []
    layouts = capability.layouts or ("first", "last")
    for layout in (layouts[0], layouts[-1]):
        case = case_of(workload, op.name, dtype, seed, layout)
        if op.geometry and not isinstance(case.problem, Linear) and case.problem != workload.problem:
            return f"{op.name} has no dilation"
        if op.model == "integer" and op.terms(case.problem) > MAX_TERMS:
            if op.terms(case.problem) > most_int8_terms(DTYPES[dtype], case.x_zero_point):
                return "an int8 sum this long could overflow int32, so a kernel may refuse it"
            case = replace(case, data="small")  # full-range sums could pass s32
        taken = conform(case, capability)
        case = replace(case, out=taken.out, accuracy=taken.accuracy)  # neither changes the mathematics
        if reason := refusal(replace(case, layouts=taken.layouts) if case.out else case, capability):
            return reason
        cases.append(taken)
    return [cases[0], cases[1] if cases[1].data == "small" else exact_twin(cases[1])]


def _packed(op: str, cases: Iterable[Case]) -> Iterator[Shard]:
    batch: list[str] = []
    size = 0
    for case in cases:
        batch.append(str(case))
        size += elements(case.problem)
        if size >= _SHARD_ELEMENTS or len(batch) == BLOCK:
            yield Shard(op, "listed", stop=len(batch), cases=tuple(batch))
            batch, size = [], 0
    if batch:
        yield Shard(op, "listed", stop=len(batch), cases=tuple(batch))
