"""Deciding what a failure is: a fault that is already reported, or a new one to confirm and shrink."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..cases.case import Case, work
from ..cases.conform import conform
from ..isolation.sandbox import OutOfTime, Wait
from ..tolerance.contracts import ALLOWANCES, STRICT, widened
from .examiner import Examiner, Failure, Passed
from .explain import finding_of
from .finding import Finding, family
from .shrink import Shrinker
from .traits import traits_of, without

_LEAST_SHRINK_SECONDS, _SHRINK_SECONDS = 3.0, 5.0
_SLOW_SHRINK_SECONDS = 15.0  # where a crash costs a new interpreter
# A sparse draw shows a lost term in one output out of four, so a small problem needs several.
_PROBES = ("small", "exact", "positive", "wide", "random", *["sparse"] * 16)
_REPEATS = 3


class Triage:
    def __init__(self, examine: Examiner, backend: str, shrinks: bool) -> None:
        self._examine, self._sandbox = examine, examine.sandbox
        self._backend, self._shrinks = backend, shrinks

    def suspects(self, case: Case, faults: list[Finding]) -> list[Finding]:
        """The faults whose every trait this case has."""
        traits = set(traits_of(case, self._examine.capability(case)))
        return [fault for fault in faults if fault.cause is None and traits >= set(fault.traits)]

    def recognise(self, failure: Failure, faults: list[Finding], *, is_hurried: bool) -> Finding | None:
        """The reported fault that this failure repeats, if that is quick to show."""
        if failure.cause:
            return next((fault for fault in faults if fault.cause == failure.cause), None)
        explained = [fault for fault in faults if fault.cause in ALLOWANCES]
        allowances = STRICT
        for fault in explained:
            allowances = widened(allowances, str(fault.cause))
        if explained and failure.is_excused_by(allowances):
            return next(
                (f for f in explained if failure.is_excused_by(widened(STRICT, str(f.cause)))), explained[0]
            )
        capability = self._examine.capability(failure.case)
        for fault in self.suspects(failure.case, faults):
            if family(fault.kind) != family(failure.kind) and fault.kind != "unstable":
                continue
            if is_hurried or fault.kind == "hang":
                return fault
            extra = [name for name in traits_of(failure.case, capability) if name not in fault.traits]
            if self._failing(without(failure.case, extra, capability)):
                return fault
        return None

    def diagnose(self, failure: Failure) -> Finding:
        """When time runs out, what is known so far is reported."""
        origin, is_smallest = failure, False
        notes: list[str] = []
        cures: list[str] = []
        capability = self._examine.capability(failure.case)
        with suppress(OutOfTime):
            failure = origin = self._confirmed(failure, notes)
            if failure.kind == "wrong" and failure.excuses:
                failure = origin = self._most_telling(failure)
            if self._shrinks and not notes:
                seconds = _SHRINK_SECONDS if self._sandbox.restarts_cheaply else _SLOW_SHRINK_SECONDS
                seconds = min(
                    seconds, max(_LEAST_SHRINK_SECONDS, (self._sandbox.deadline - time.time()) / 12)
                )
                deadline = min(time.time() + seconds, self._sandbox.deadline - 0.3)
                shrinker = Shrinker(failure, capability, self._same_as(failure), deadline)
                if not (is_smallest := shrinker.run()):
                    notes.append("shrinking ran out of time, so a smaller case may show the same fault")
                failure = self._settled(shrinker.best, origin, notes)
                for name in traits_of(failure.case, capability):
                    plainer = without(failure.case, [name], capability)
                    if isinstance(self._try(plainer, _wait_for(failure)), Passed):
                        cures.append(name)
                if self._passes_in_2d(failure):
                    notes.append(
                        "it passes in 2-D; if the kernel is meant only for that: @kernelgate.supports(rank=2)"
                    )
        traits = traits_of(failure.case, capability)
        finding = finding_of(failure, self._backend, traits=traits, cures=cures, notes=notes, origin=origin)
        return replace(finding, is_smallest=is_smallest and failure.kind not in ("unstable", "hang"))

    def describe(self, failure: Failure) -> Finding:
        """The finding for exactly this case."""
        is_guarded = failure.kind == "crash" and failure.case.placement in ("end", "start")
        roomy = replace(failure.case, placement="roomy")
        cures = ["guard"] if is_guarded and isinstance(self._try(roomy), Passed) else []
        return finding_of(failure, self._backend, traits=(), cures=cures, notes=[], origin=failure)

    def _passes_in_2d(self, failure: Failure) -> bool:
        """Most kernels are written for images, and raise an exception on any other rank."""
        case, capability = failure.case, self._examine.capability(failure.case)
        if failure.kind != "crash" or not failure.cause or capability.allowed("rank"):
            return False
        flat = conform(case, replace(capability, declared=capability.declared | {"rank": 2}))
        return flat.problem != case.problem and isinstance(self._try(flat), Passed)

    def _try(self, case: Case, wait: Wait = "usual") -> object:
        if case.path is not None and case.path not in self._sandbox.paths_for(case):
            return None
        return self._examine(case, wait)

    def _failing(self, case: Case, wait: Wait = "usual") -> Failure | None:
        result = self._try(case, wait)
        return result if isinstance(result, Failure) else None

    def _confirmed(self, failure: Failure, notes: list[str]) -> Failure:
        """The failure, as `unstable` unless it repeats every time."""
        case, history = failure.case, list(self._sandbox.history)[:-1]
        if failure.kind == "hang":
            return failure
        is_fatal = failure.kind == "crash" and failure.cause is None
        repeats = [self._failing(case) for _ in range(1 if is_fatal else _REPEATS)]
        if (
            all(repeats)
            and len({repeat.message for repeat in repeats if repeat}) == 1
            and failure.kind != "unstable"
        ):
            return failure
        if again := self._failing(replace(case, calls="many")):
            return replace(again, kind="unstable" if again.wrong is not None else again.kind)
        for earlier in reversed(history) if is_fatal else ():
            # Damage to the heap kills the process during a later, innocent call.
            if culprit := self._failing(replace(earlier, calls="many")):
                return culprit
        notes.append(
            "it did not fail again in 40 more calls: suspect a race, or state that earlier calls left"
        )
        return replace(failure, kind="unstable", cause="did not repeat")

    def _most_telling(self, failure: Failure) -> Failure:
        """A looser contract explains the failure. Other data on the same problem tests that explanation."""
        telling, order = failure, list(ALLOWANCES)
        probes = _PROBES if work(failure.case.problem) < 10**5 else _PROBES[:7]
        for seed, data in enumerate(probes):
            plain = replace(failure.case, data=data, special=None, seed=seed)
            probe = self._failing(conform(plain, self._examine.capability(plain)))
            if probe is None or probe.wrong is None:
                continue
            if not probe.excuses:
                return probe
            is_wider = order.index(probe.excuses[0]) > order.index(telling.excuses[0])
            if is_wider and probe.excuses[0] in failure.excuses:
                telling = probe
        return telling

    def _same_as(self, failure: Failure) -> Callable[[Case], Failure | None]:
        def fails(case: Case) -> Failure | None:
            if failure.kind == "crash" and failure.cause is None and self._sandbox.restarts_cheaply:
                self._sandbox.restart()
            other = self._failing(case, _wait_for(failure))
            if other is None or (family(other.kind), other.cause) != (family(failure.kind), failure.cause):
                return None
            if failure.kind == "unstable":
                return replace(other, kind="unstable")
            return other if other.excuses[:1] == failure.excuses[:1] else None

        return fails

    def _settled(self, shrunk: Failure, origin: Failure, notes: list[str]) -> Failure:
        """The shrunk failure as a replay would meet it: in a new process, and with the full timeout."""
        if shrunk.kind == "hang":
            with suppress(OutOfTime):
                return self._failing(shrunk.case) or origin
            return replace(shrunk, message=origin.message)
        if shrunk.kind == "unstable":
            notes.append("the result differs from call to call")
        elif self._sandbox.restarts_cheaply:
            self._sandbox.restart()
            with suppress(OutOfTime):
                if not self._failing(shrunk.case):
                    notes.append("it passes in a new process: the kernel keeps state from earlier calls")
                    return replace(shrunk, kind="unstable", cause="did not repeat")
        return shrunk


def _wait_for(failure: Failure) -> Wait:
    return "short" if failure.kind == "hang" else "usual"
