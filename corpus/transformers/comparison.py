"""The gate and its rivals on each fault's witness, each with its own data."""

from collections.abc import Iterable
from random import Random

import numpy as np

from kernelgate.oracle.cases.grammar import draw_case
from kernelgate.oracle.cases.listed import case_for
from kernelgate.oracle.example import call_from
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.model.case import Case
from kernelgate.oracle.model.choices import Choices

from ..rivals.rule import DRAWS
from ..verdicts import Verdict
from .calls import OPERATIONS, SCALED_FORMATS
from .faults import FAULTS
from .kernels import RIGHT_KERNELS
from .rivals import RIVALS

COMPARED = [*FAULTS]
CHECKERS = [rule.name for rule in RIVALS]
_CONTROLS = 3


def controls(fault: str) -> list[str]:
    """The right kernels that also run this fault's call. They take turns."""
    names, first = list(RIGHT_KERNELS), list(FAULTS).index(fault)
    return [names[(first + step * _CONTROLS) % len(names)] for step in range(_CONTROLS)]


@np.errstate(all="ignore")
def ask_rivals(name: str, seed: int, draws: int = DRAWS) -> list[Verdict]:
    """Each rule's verdict on the fault and on three right kernels. One failed draw rejects a kernel."""
    fault, verdicts = FAULTS[name], []
    kernels = {name: fault.kernel} | {right: RIGHT_KERNELS[right] for right in controls(name)}
    for rule in RIVALS:
        rng = np.random.default_rng(seed)
        standing = {label: kernel() for label, kernel in kernels.items()}
        for _ in range(draws):
            sample = rule.sample(fault, rng)
            standing = {label: kernel for label, kernel in standing.items() if rule.passes(kernel, sample)}
        verdicts += [Verdict(rule.name, name, label, label not in standing) for label in kernels]
    return verdicts


def gate_cases(name: str, capability: Capability, seed: int) -> Iterable[Case]:
    """The witness, with data that the gate draws at its usual odds: masks, lengths and labels too."""
    fault, op = FAULTS[name], capability.operation
    witness, given = fault.witness, {**fault.witness.options, **fault.witness_operands()}
    variants = {"format": witness.dtype} if witness.dtype in SCALED_FORMATS else {}
    if "mask" in given or "boolean_mask" in given:
        variants = {"masks": "added" if "mask" in given else "boolean"}
        given["mask"] = given.pop("boolean_mask", given.get("mask"))
    arrays = [given.pop(role) for role in OPERATIONS[witness.op]]
    call = call_from(op, arrays, given | variants)
    told = {key: value for key, value in (call.arrays | call.options).items() if key not in op.positional}
    layouts = {f"{role}.layout": layout for role, layout in witness.layouts.items()}
    fixed = case_for(op, call.dtype, call.problem, told.items(), **layouts)
    drawn_anew = [each.name for each in op.data.settings] + ["seed", "placement", "calls"]
    drawn_anew += {"unread"} & op.settings.keys()
    choices = Choices(Random(f"{seed} {fixed}").randrange)
    for _ in range(DRAWS):
        drawn = draw_case(choices, capability, (call.dtype,))
        yield capability.conform(fixed.but({key: drawn[key] for key in drawn_anew}))
