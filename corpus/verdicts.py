"""What each checker makes of each fault and of the right kernels beside it, and the table of that."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

from kernelgate.oracle.diagnosis.examiner import Examiner, Failure
from kernelgate.oracle.isolation.sandbox import Sandbox, Source
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.model.case import Case

from . import every_kernel
from .backends import FAULTS

GATE = "kernelgate"


@dataclass(frozen=True)
class Verdict:
    checker: str
    call: str  # the fault whose witness it is
    kernel: str  # that fault, or a right kernel
    rejected: bool


def ask_gate(
    names: Iterable[str],
    seed: int,
    cases_for: Callable[[str, Capability, int], Iterable[Case]],
    controls: Callable[[str], list[str]],
) -> list[Verdict]:
    verdicts = []
    with closing(Sandbox(Source.of(every_kernel))) as sandbox:
        examine = Examiner(sandbox, {})
        for name in names:
            cases = list(cases_for(name, sandbox.capabilities[FAULTS[name].witness.op], seed))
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


def table(verdicts: Iterable[Verdict], rivals: Sequence[str]) -> str:
    """Markdown: faults caught by class, then false alarms."""
    every, alarms, checkers = "**All faults caught**", "**False alarms**", [GATE, *rivals]
    asked, rejected = Counter[str](), Counter[tuple[str, str]]()
    for verdict in verdicts:
        for row in (FAULTS[verdict.kernel].category, every) if verdict.kernel in FAULTS else (alarms,):
            asked[row] += verdict.checker == GATE
            rejected[row, verdict.checker] += verdict.rejected
    rows = [*sorted(asked.keys() - {every, alarms}), every, alarms]
    lines = [["Class", "Of", *checkers], ["---", *["--:"] * (1 + len(checkers))]]
    lines += [[row, str(asked[row]), *(str(rejected[row, checker]) for checker in checkers)] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
