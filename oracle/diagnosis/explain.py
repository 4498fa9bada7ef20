"""Putting a failure into words."""

import shlex

import numpy as np

from ..cases.case import Case
from ..tolerance.contracts import ALLOWANCES
from .examiner import Failure
from .finding import Finding
from .location import describe_location, error_map
from .traits import TRAITS

_DECLARATIONS = {
    "cropping": 'padding="nonnegative"',
    "uneven padding": 'padding="symmetric"',
    "empty": "empty=False",
    "dtype": 'dtypes=["f32"]',
    "x layout": 'layout="contiguous"',
    "w layout": 'layout="contiguous"',
    "dy layout": 'layout="contiguous"',
}


def finding_of(
    failure: Failure,
    backend: str,
    *,
    traits: tuple[str, ...],
    cures: list[str],
    notes: list[str],
    origin: Failure,
) -> Finding:
    """`origin` is the failure before shrinking. `cures` are the traits whose removal was seen to pass."""
    case, kind, cause = failure.case, failure.kind, failure.cause
    lines = [failure.message, *notes]
    if failure.excuses and kind != "unstable":
        cause = failure.excuses[0]
        kind = ALLOWANCES[cause].kind
        lines.insert(0, f"the kernel {ALLOWANCES[cause].says}")
        lines.append(f"to accept this: @kernelgate.supports(contract={_contract_text(cause, case)})")
    elif kind == "crash" and "guard" in cures and cause is None:
        kind = "memory"
        side = "past the end" if case.placement == "end" else "before the start"
        lines[0] = f"an access {side} of an operand, or one that needs it aligned: {lines[0]}"
    if failure.wrong is not None and kind in ("wrong", "unstable"):
        lines += _whereabouts(failure, origin)
    if cures:
        lines.append(f"it passes {'; '.join(TRAITS[name].passes for name in cures)}")
    if kind in ("wrong", "crash") and (
        narrower := [_DECLARATIONS[name] for name in cures if name in _DECLARATIONS]
    ):
        lines.append(f"if the kernel is not meant for this: @kernelgate.supports({narrower[0]})")
    return Finding(
        case.op,
        case.row,
        kind,
        str(case),
        "\n".join(lines),
        shlex.join(["kernelgate", "replay", str(case), backend]),
        error_map=None if origin.wrong is None else error_map(origin.case, origin.wrong),
        cause=cause,
        traits=list(traits),
        excuses=list(failure.excuses),
    )


def _contract_text(name: str, case: Case) -> str:
    return f'{{"{case.dtype}": "{name}"}}' if name.endswith("16_accumulate") else f'"{name}"'


def _whereabouts(failure: Failure, origin: Failure) -> list[str]:
    assert failure.wrong is not None
    lines = []
    if where := describe_location(failure.case, failure.wrong):
        lines.append(f"where: {where}")
    if origin.wrong is not None and (first := describe_location(origin.case, origin.wrong)) not in (
        None,
        where,
    ):
        lines.append(f"where, before shrinking: {first}")
    values = failure.result[0] if isinstance(failure.result, tuple) else failure.result
    if values.itemsize > 1 and failure.case.special != "nan_bits":
        bits = values.view(f"u{values.itemsize}")[failure.wrong]
        if (bits == np.iinfo(bits.dtype).max).all():
            lines.append(
                "these hold the gate's poison: they were never written, or come from memory that was not"
            )
    return lines
