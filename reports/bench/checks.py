"""The gate's judgement of each row. The reference runs once, however many contenders there are."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...oracle.assertions import arguments
from ...oracle.bounds.contracts import contract_for
from ...oracle.bounds.judge import Judge
from ...oracle.cases.listed import case_of, exact_twin
from ...oracle.diagnosis.examiner import TOO_WIDE
from ...oracle.model.capability import Capability
from ...oracle.model.case import Case
from ...oracle.model.layouts import lay_out
from ..results.bench import Contender
from .jobs import CACHE_LINE, BenchJob
from .rows import BenchRow
from .store import Store


class Check:
    def __init__(self, case: Case, capability: Capability, store: Store) -> None:
        call = case.call()
        self._case, self._capability, self._judge = case, capability, Judge(call)
        arrays, options = arguments(case, call)
        self._arrays = tuple(map(store.add, arrays))
        self._options = {name: store.add(value) for name, value in options.items()}
        self._keywords = capability.keywords(call) | {
            name: value for name, value in self._options.items() if name in capability.named
        }
        if "out" in capability.required:
            blank = np.zeros(call.result_shape, call.result_dtype)
            self._keywords["out"] = store.add(lay_out(case.layouts[case.operation.positional[0]], blank))

    def job(self, row: BenchRow, contender: Contender) -> BenchJob:
        job = BenchJob(row.op, self._case.problem, self._arrays, self._options, row.threads, row.interface)
        if contender.role == "peer":
            return replace(job, op=row.primitive, route=contender.route, layout=contender.variant or None)
        # Peers may run a tiny call on fewer threads than they are given, so the backend may choose too.
        chooses = row.is_tiny and row.threads > 1 and "threads" not in self._capability.required
        threads = {"threads": row.threads} if "threads" in self._capability.named and not chooses else {}
        alignment = max((CACHE_LINE, *self._capability.allowed("align")))
        return replace(job, options=self._keywords | threads, alignment=alignment)

    def failure(self, result: Any, contender: Contender) -> str | None:
        if contender.route == "f32":
            result = result.astype(self._judge.call.result_dtype)
        stated = self._capability.declared.get("contract", ()) if contender.role == "subject" else ()
        contract = contract_for(stated, self._case.dtype)
        message = self._judge(result, contract).message
        if message is None and self._judge.is_too_wide(contract):
            raise NotImplementedError(TOO_WIDE.reason)
        return message and f"{message} (case {self._case})"


def fitted(row: BenchRow, capability: Capability | None, has_plans: bool) -> BenchRow:
    """The row as this backend can be given it: in its layout, and without what is only a convenience."""
    workload = row.workload
    if (
        capability
        and capability.layouts
        and (workload.layout or "").removeprefix("channels_") not in capability.layouts
    ):
        workload = replace(workload, layout=f"channels_{capability.layouts[0]}")
    if capability and "indices" not in capability.named:
        workload = replace(workload, options=tuple(pair for pair in workload.options if pair[0] != "indices"))
    return replace(row, workload=workload, interface=row.interface if has_plans else "function")


def checks_for(row: BenchRow, capability: Capability | None, store: Store) -> list[Check]:
    """Exact data first, then the random data that is timed. Raises NotImplementedError for a skip."""
    if capability is None:
        raise NotImplementedError(f"the backend has no {row.op}")
    case = case_of(row.workload, row.op, row.dtype, seed=0, capability=capability)
    if row.small_weights:
        case = case.but(data="7bit")
    case = capability.eased(case).but(accuracy=case["accuracy"])  # a fast row is not to be timed strictly
    if reason := capability.refusal(case):
        raise NotImplementedError(reason)
    if case.operation.has_signature:  # it has no exact data
        if reason := case.operation.geometry.unfit(case.problem, case.draft):
            raise NotImplementedError(reason)
        return [Check(each, capability, store) for each in (case.but(data="positive"), case)]
    timed = Check(case, capability, store)
    if row.primitive == "conv_int8":  # all integer data is exact
        return [timed]
    return [Check(exact_twin(case), capability, store), timed]
