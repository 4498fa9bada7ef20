"""Deciding what a failure is: a fault that is already reported or known, or a new one.

A known fault excuses a failure only if its trigger alone causes that, and the errors keep to its pattern.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf

from ..bounds.contracts import ALLOWANCES
from ..isolation.sandbox import OutOfTime
from ..model.case import Case
from ..model.geometry import work
from .diagnose import Diagnosis
from .examiner import Examiner, Failure
from .explain import finding_of
from .extent import Pattern, broken, kept, survey
from .finding import Finding, family

_ERROR_SLACK = 4
_MOST_FAULTS = 12  # new ones, for one primitive; when in a hurry, further failures are only counted


class Triage:
    def __init__(self, examine: Examiner, backend: str, *, shrinks: bool, surveys: bool) -> None:
        """`surveys`: new findings are to become known, so each gets its extent, and nothing is guessed."""
        self.diagnose, self._examine = Diagnosis(examine, backend), examine
        self._shrinks, self._surveys = shrinks, surveys

    def suspects(self, case: Case, faults: list[Finding]) -> list[Finding]:
        """The faults whose every trait this case has. If a contract explains one, sizes do not count."""
        traits = set(self._examine.capability(case).traits_of(case))
        is_loose = [not (each.known or self._surveys) and each.cause is not None for each in faults]
        needs = [each.features if each.cause in ALLOWANCES else set(each.traits) for each in faults]
        return [
            each
            for each, own, loose in zip(faults, needs, is_loose, strict=True)
            if (loose or own <= traits) and not _spares_dtype(each, case)
        ]

    def place(
        self, failure: Failure, faults: list[Finding], *, is_hurried: bool, shrinks: bool = True
    ) -> Finding:
        """One of `faults`, or a new finding."""
        is_hurried &= not self._surveys
        disputes: list[tuple[Pattern, Failure]] = []
        with suppress(OutOfTime):
            if fault := self._recognise(failure, faults, is_hurried, disputes):
                return fault
        new = [each for each in faults if not each.known and each.kind == failure.kind]
        if is_hurried and len(new) >= _MOST_FAULTS:
            return new[0]
        # What sets this failure apart from a known fault must survive shrinking, or it would become that.
        facts, failure = disputes[0] if disputes else ({}, failure)

        def keeps(other: Failure, is_smaller: bool) -> bool:
            if facts:
                return bool(broken(facts, other, is_plain=True))
            # With a smaller size, it may simply have met another fault's trigger.
            recorded = [
                each for each in faults if (each.known or self._surveys) and each.cause not in ALLOWANCES
            ]
            return not (is_smaller and self._recognise(other, [*map(replace, recorded)], False, []))

        finding, shrunk = self.diagnose(failure, keeps if shrinks and self._shrinks else None)
        with suppress(OutOfTime):
            known = [each for each in faults if each.known and each.cause == finding.cause]
            if shrunk.case != failure.case and (
                fault := self._recognise(replace(shrunk, cause=failure.cause), known, False, [])
            ):
                return fault
            if self._surveys and not any(each.is_form(finding) for each in faults):
                finding.pattern, finding.passes = self._survey(finding, shrunk, is_recorded=True)
        if finding.is_smallest or self._surveys:
            return finding
        # Cut short, it keeps traits that it does not need, and would be reported a second time.
        return next(
            (each for each in self.suspects(shrunk.case, new) if each.cause == finding.cause), finding
        )

    def recall(self, entry: Finding, failure: Failure, is_listed: bool) -> Finding | None:
        """What a known case shows today, unless that is more or other than its entry records."""
        causes = (
            [name for name in failure.excuses if ALLOWANCES[name].kind == entry.kind]
            if entry.kind != "wrong"
            else []
        )
        cause = next((name for name in causes if entry.cause in (None, name)), failure.cause)
        found = finding_of(replace(failure, cause=cause), self.diagnose.backend, traits=entry.traits)
        has_grown = (failure.error or 0) > _ERROR_SLACK * (entry.error or inf)
        if (
            has_grown
            or (found.wrong or 0) > (entry.wrong or inf)
            or broken(entry.pattern, failure, is_plain=True)
        ):
            return None
        pattern, is_same = entry.pattern, entry.pattern is None or entry.cause == found.cause
        if (
            pattern is None and not is_listed
        ):  # its extent was not recorded, so it is taken from today's kernel
            found, shrunk = self.diagnose(failure, lambda *_: True)
            is_smaller = shrunk.case.sizes.keys() == failure.case.sizes.keys() and work(
                shrunk.case.problem
            ) < work(failure.case.problem)
            has_spread = is_smaller or not set(entry.traits) <= set(found.traits)
            is_same = not (entry.is_smallest and found.cause is None and has_spread)
            pattern = self._survey(found, shrunk, is_recorded=False)[0]
        if not is_same or family(found.kind) != family(entry.kind):
            return None
        return replace(
            found, case=entry.case, known=True, pattern=pattern, passes=entry.passes, listed=is_listed
        )

    def _survey(
        self, finding: Finding, shrunk: Failure, *, is_recorded: bool
    ) -> tuple[Pattern, dict[str, str]]:
        is_steady = finding.kind == "wrong" or (
            family(finding.kind) == "crash" and (finding.cause or finding.is_smallest)
        )
        if not is_steady or shrunk.case["changed"]:
            return {}, {}
        return survey(
            shrunk, self._examine.capability(shrunk.case), self.diagnose.run, is_recorded=is_recorded
        )

    def _recognise(
        self,
        failure: Failure,
        faults: list[Finding],
        is_hurried: bool,
        disputes: list[tuple[Pattern, Failure]],
    ) -> Finding | None:
        suspects = self.suspects(failure.case, faults)
        fitting = failure.judge.allowances(failure.contract) if failure.judge else ()
        explained = [fault for fault in suspects if fault.cause in fitting]
        if explained and failure.is_excused_by(*(str(fault.cause) for fault in explained)):
            return next((each for each in explained if failure.is_excused_by(str(each.cause))), explained[-1])
        capability = self._examine.capability(failure.case)
        for fault in sorted(_alike(failure, suspects), key=lambda each: not each.known):
            if fault.known and (facts := broken(fault.pattern, failure, is_plain=False)):
                disputes.append((facts, failure))
                continue
            if not (fault.known or self._surveys) and (is_hurried or fault.cause or fault.kind == "hang"):
                return fault
            extra = [name for name in capability.traits_of(failure.case) if name not in fault.traits]
            plain = capability.without(failure.case, extra)
            plain = plain.but(calls="many") if fault.kind == "unstable" else plain
            again = (
                failure
                if plain == failure.case
                else self.diagnose.failing(plain, "short" if fault.kind == "hang" else "usual")
            )
            if not (again and any(_alike(again, [fault]))):
                continue
            if fault.known and (facts := broken(fault.pattern, again, is_plain=True)):
                disputes.append((facts, again))
                continue
            if fault.pattern and not fault.known:
                fault.pattern = kept(kept(fault.pattern, failure, is_plain=False), again, is_plain=True)
            return fault
        return None


def _spares_dtype(fault: Finding, case: Case) -> bool:
    """A fault that needs a 16-bit type may need the one that it was found in."""
    return "dtype" in fault.traits and case.dtype in fault.passes.get("dtype", "").split()


def _alike(failure: Failure, faults: list[Finding]) -> Iterator[Finding]:
    return (
        each for each in faults if each.cause == failure.cause and family(each.kind) == family(failure.kind)
    )
