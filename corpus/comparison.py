"""The gate and its rivals on the same calls: each fault's witness, with each checker's own data."""

from collections.abc import Iterable
from functools import partial
from random import Random
from typing import Any

import numpy as np

from kernelgate.oracle.cases.grammar import draw_case
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.model.case import Case
from kernelgate.oracle.model.choices import Choices

from .faults import FAULTS, sequences, sizes
from .kernels import RIGHT_KERNELS
from .rivals import RIVALS
from .rivals.rule import DRAWS
from .trials import KernelDied, isolated
from .verdicts import Verdict

CHECKERS = [rule.name for rule in RIVALS]
# Handed its shape, any checker sees a fault of real sizes; and a fault of sequences needs the call before.
COMPARED = [
    name
    for name, fault in FAULTS.items()
    if fault.kernel.__module__ not in (sizes.__name__, sequences.__name__)
]

_HANG_SECONDS = 10
_CONTROLS = 3
_LAYOUTS = {"channels_last": "last"} | {
    name: name for name in ("sliced", "stepped", "reversed", "broadcast", "far")
}


def controls(fault: str) -> list[str]:
    """The right kernels that also run this fault's call. They take turns."""
    names, first = list(RIGHT_KERNELS), COMPARED.index(fault) * _CONTROLS
    return [names[(first + step) % len(names)] for step in range(_CONTROLS)]


@np.errstate(all="ignore")
def ask_rivals(name: str, seed: int) -> list[Verdict]:
    fault, verdicts = FAULTS[name], []
    for rule in RIVALS:
        tests = list(rule.tests(fault, seed))
        for right in controls(name):
            passed = rule.passes(getattr(RIGHT_KERNELS[right](), fault.witness.op), tests)
            verdicts.append(Verdict(rule.name, name, right, not passed))
        try:
            passed = isolated(
                partial(rule.passes, getattr(fault.kernel(), fault.witness.op), tests), _HANG_SECONDS
            )
        except KernelDied:
            passed = False
        verdicts.append(Verdict(rule.name, name, name, not passed))
    return verdicts


def gate_cases(fault: str, capability: Capability, seed: int) -> Iterable[Case]:
    """The call, with the data, guard pages and repeats of cases that the gate draws at its usual odds."""
    call = FAULTS[fault].witness
    options: dict[str, Any] = dict(call.options)
    if options.get("bias") is True:
        options["bias"] = "same"
    if "clamp" in options:
        options["clamp"] = capability.operation.keywords["clamp"].describe(options["clamp"])
    if "scale" in options:
        options["scale"] = "per_channel" if np.ndim(options["scale"]) else "common"
    layouts = {f"{role}.layout": _LAYOUTS[name] for role, name in call.layouts.items() if name in _LAYOUTS}
    fixed = Case(call.op, call.dtype, call.problem).but(layouts | options, out=True)
    choices = Choices(Random(f"{seed} {fixed}").randrange)
    for _ in range(DRAWS):
        drawn = draw_case(choices, capability, (call.dtype,))
        own = {name: drawn[name] for name in ("data", "seed", "special", "special_in", "placement", "calls")}
        if "misaligned" in call.layouts.values():
            own["placement"] = "odd"
        yield capability.conform(fixed.but(own))
