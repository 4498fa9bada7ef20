"""The gate, unaided, on each fault and on each right kernel."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from kernelgate import verify
from kernelgate.oracle.diagnosis.finding import Finding
from kernelgate.oracle.search.report import Report
from kernelgate.oracle.search.run import replay

from .backends import FAULTS, as_file


@dataclass(frozen=True)
class Hunt:
    fault: str
    seed: int
    seconds: float
    checked: int
    finding: Finding | None
    is_false_alarm: bool  # the kernel without the fault fails the same case

    @property
    def caught(self) -> bool:
        return self.finding is not None and not self.is_false_alarm

    def __str__(self) -> str:
        if self.finding is None:
            verdict = "MISSED"
        else:
            verdict = f"FALSE ALARM on {self.finding.case}" if self.is_false_alarm else self.finding.kind
        return f"{self.fault}, seed {self.seed}: {verdict} ({self.seconds:.1f} s, {self.checked} cases)"


def hunt(fault: str, seed: int, time: float | None = None, cases: int | None = None) -> Hunt:
    """One search on one core, which ends at the first finding. Without a limit, it is a default run."""
    # A thread, since this process is already a worker; the kernel still gets a process of its own.
    with as_file(fault) as path, ThreadPoolExecutor(1) as executor:
        report = verify(
            path, seed=seed, time=time, cases=cases, jobs=1, executor=executor, saved=None, max_findings=1,
            shrink=False,
        )  # fmt: skip
    finding, is_false_alarm = next(iter(report.findings), None), False
    if finding is not None:
        with as_file(FAULTS[fault].origin) as path:
            is_false_alarm = isinstance(replay(finding.case, path)[0], Finding)
    return Hunt(fault, seed, report.seconds, report.checked, finding, is_false_alarm)


def check_right_kernel(name: str, seed: int, cases: int) -> tuple[str, Report]:
    with as_file(name) as path:
        return name, verify(path, seed=seed, cases=cases, jobs=1, saved=None)
