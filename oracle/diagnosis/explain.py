"""Putting a failure into words."""

import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from ..bounds.contracts import ALLOWANCES
from ..model.case import Case
from .examiner import Failure
from .finding import Finding
from .location import describe_location, error_map


def finding_of(
    failure: Failure,
    backend: str,
    *,
    traits: Sequence[str] = (),
    cures: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
    origin: Failure | None = None,
    account: str | None = None,
) -> Finding:
    """`origin` is the failure before shrinking. `cures` says, by trait, which change was seen to pass."""
    case, kind, cause, cures, origin = (
        failure.case,
        failure.kind,
        failure.cause,
        cures or {},
        origin or failure,
    )
    lines = [failure.message, *notes]
    if cause in ALLOWANCES:
        kind = ALLOWANCES[cause].kind
        lines.insert(0, f"the kernel {ALLOWANCES[cause].says}")
        lines.append(f"to accept this: @kernelgate.supports(contract={contract_text(cause, case)})")
    elif kind == "crash" and "guard" in cures and cause is None:
        kind = "memory"
        side = "past the end" if case["placement"] == "end" else "before the start"
        lines[0] = f"an access {side} of an operand, or one that needs it aligned: {lines[0]}"
    if case["changed"] and "changed" in traits:
        lines.append(f"it follows a call that differs only in this: {case['changed']}")
    if failure.wrong is not None and kind in ("wrong", "unstable"):
        lines += _whereabouts(failure, origin)
    if account and kind in ("wrong", "precision"):
        lines.append(account)
    if cures:
        lines.append(f"it passes {'; '.join(cures.values())}")
    declarations = [
        text for name, trait in case.operation.traits.items() if name in cures and (text := trait.declaration)
    ]
    if kind in ("wrong", "crash") and declarations:
        lines.append(f"if the kernel is not meant for this: @kernelgate.supports({declarations[0]})")
    return Finding(
        op=case.op,
        dtype=case.row,
        kind=kind,
        case=str(case),
        message="\n".join(lines),
        replay=shlex.join(["kernelgate", "replay", str(case), backend]),
        error_map=None if origin.wrong is None else error_map(origin.axis_names, origin.wrong),
        cause=cause,
        traits=list(traits),
        excuses=list(failure.excuses) if cause in ALLOWANCES else [],
        wrong=int(failure.wrong.sum()) if failure.wrong is not None and kind == "wrong" else None,
        error=float(f"{failure.error:.3g}") if kind == "wrong" and 0 < (failure.error or 0) < 1e300 else None,
    )


def contract_text(name: str, case: Case) -> str:
    return f'{{"{case.dtype}": "{name}"}}' if name.endswith("16_accumulate") else f'"{name}"'


def _whereabouts(failure: Failure, origin: Failure) -> list[str]:
    assert failure.wrong is not None
    where = describe_location(failure.axis_names, failure.wrong)
    first = None if origin.wrong is None else describe_location(origin.axis_names, origin.wrong)
    lines = [f"where: {where}"] * bool(where) + [f"where, before shrinking: {first}"] * (
        first not in (None, where)
    )
    if failure.values.itemsize > 1 and failure.case["special"] not in ("nan_bits", "scattered"):
        bits = failure.values.view(f"u{failure.values.itemsize}")[failure.wrong]
        if (bits == np.iinfo(bits.dtype).max).all():
            lines.append(
                "these hold the gate's poison: they were never written, or come from memory that was not"
            )
    return lines
