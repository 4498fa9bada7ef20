"""The gate and its rivals on the same calls: each fault's witness, with each checker's own data."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np

from kernelgate.oracle.cases.grammar import draw_case
from kernelgate.oracle.diagnosis.examiner import Examiner, Failure
from kernelgate.oracle.isolation.sandbox import Sandbox, Source
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.model.case import Case
from kernelgate.oracle.model.choices import Choices

from . import every_kernel
from .calls import Call
from .faults import FAULTS, sequences, sizes
from .kernels import RIGHT_KERNELS
from .rivals import RIVALS
from .rivals.rule import DRAWS
from .trials import KernelDied, isolated

GATE = "kernelgate"
CHECKERS = [GATE, *(rule.name for rule in RIVALS)]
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


@dataclass(frozen=True)
class Verdict:
    checker: str
    call: str  # the fault whose witness it is
    kernel: str  # that fault, or a right kernel
    rejected: bool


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


def ask_gate(names: Iterable[str], seed: int) -> list[Verdict]:
    verdicts = []
    with closing(Sandbox(Source.of(every_kernel))) as sandbox:
        examine = Examiner(sandbox, {})
        for name in names:
            call = FAULTS[name].witness
            cases = list(gate_cases(call, sandbox.capabilities[call.op], seed))
            alarmed = {
                right
                for case in cases
                for right in controls(name)
                if isinstance(examine(case.but(path=right)), Failure)
            }
            verdicts += [Verdict(GATE, name, right, right in alarmed) for right in controls(name)]
            caught = any(isinstance(examine(case.but(path=name)), Failure) for case in cases)
            verdicts.append(Verdict(GATE, name, name, caught))
            sandbox.restart()  # so that no fault harms the next kernel
    return verdicts


def gate_cases(call: Call, capability: Capability, seed: int) -> Iterable[Case]:
    """The call, with the data, guard pages and repeats of cases that the gate draws at its usual odds."""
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


def table(verdicts: Iterable[Verdict]) -> str:
    """Markdown: faults caught by class, then false alarms."""
    every, alarms = "**All faults caught**", "**False alarms**"
    asked, rejected = Counter[str](), Counter[tuple[str, str]]()
    for verdict in verdicts:
        for row in (FAULTS[verdict.kernel].category, every) if verdict.kernel in FAULTS else (alarms,):
            asked[row] += verdict.checker == GATE
            rejected[row, verdict.checker] += verdict.rejected
    rows = [*sorted(asked.keys() - {every, alarms}), every, alarms]
    lines = [["Class", "Of", *CHECKERS], ["---", *["--:"] * (1 + len(CHECKERS))]]
    lines += [[row, str(asked[row]), *(str(rejected[row, checker]) for checker in CHECKERS)] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
