"""From one failure to a finding: confirm it, find its cause, shrink it, and see what cures it."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from ..bounds.contracts import ALLOWANCES
from ..isolation.sandbox import OutOfTime, Wait
from ..model.case import Case
from ..model.geometry import work
from .accounts import account_of, best_account
from .causes import is_too_costly, lost_term, with_cause
from .examiner import Examiner, Failure, Passed, Result
from .explain import finding_of
from .finding import Finding, family
from .shrink import Shrinker

_LEAST_SHRINK_SECONDS, _SHRINK_SECONDS = 3.0, 5.0
_SLOW_SHRINK_SECONDS = 20.0  # where a crash costs a new interpreter, or each try is large
_LARGE_WORK = 10**6
_REPEATS = 3

Keeps = Callable[[Failure, bool], bool]  # whether a step, which may only have cut a size, kept the fault


class Diagnosis:
    def __init__(self, examine: Examiner, backend: str) -> None:
        self.examine, self.backend, self._sandbox = examine, backend, examine.sandbox

    def run(self, case: Case, wait: Wait = "usual") -> Result | None:
        return self.examine(case, wait) if self.examine.can_run(case) else None

    def failing(self, case: Case, wait: Wait = "usual") -> Failure | None:
        result = self.run(self.examine.capability(case).conform(case), wait)
        return result if isinstance(result, Failure) else None

    def __call__(self, failure: Failure, keeps: Keeps | None) -> tuple[Finding, Failure]:
        """Shrinking goes only through failures that `keeps` takes; None leaves the case as it is.

        When time runs out, what is known so far is reported.
        """
        origin, is_smallest = failure, False
        notes: list[str] = []
        cures: dict[str, str] = {}
        account = None
        capability = self.examine.capability(failure.case)
        with suppress(OutOfTime):
            failure = origin = self._confirmed(failure, notes)
            if failure.kind == "wrong":
                failure = origin = with_cause(failure, self.failing)
            if keeps and not notes:
                fails, deadline = self._same_as(failure, keeps), self._shrink_deadline(failure)
                shrinker = Shrinker(failure, capability, fails, deadline, self._compiled(failure.case))
                if not (is_smallest := shrinker.run()):
                    notes.append("shrinking ran out of time, so a smaller case may show the same fault")
                failure = self._settled(shrinker.best, origin, notes)
                if failure.kind == "wrong" and is_too_costly(origin):
                    explained = with_cause(failure, self.failing)
                    is_same = not explained.cause or origin.is_excused_by(explained.cause)
                    failure = explained if is_same else failure
                elif failure.kind == "wrong" and origin.excuses and not origin.cause:
                    # In a long sum, an error may use too little of an allowance to be evidence for it.
                    explained = with_cause(failure, self.failing)
                    failure = explained if explained.cause in origin.excuses else failure
                elif failure.cause in ALLOWANCES and failure.case.operation.has_signature:
                    # A derived allowance grows with the problem, and in a large one may hide a plain bug.
                    failure = with_cause(replace(failure, cause=None), self.failing)
                cures.update(self._cures(failure))
                notes += self._remarks(failure)
                account = best_account(failure, origin, self.failing)
        traits = capability.traits_of(failure.case)
        finding = finding_of(
            failure, self.backend, traits=traits, cures=cures, notes=notes, origin=origin, account=account
        )
        return replace(finding, is_smallest=is_smallest and failure.kind not in ("unstable", "hang")), failure

    def describe(self, failure: Failure) -> Finding:
        """The finding for exactly this case."""
        is_guarded = failure.kind == "crash" and failure.case["placement"] in ("end", "start")
        is_cured = is_guarded and isinstance(self.run(failure.case.but(placement="roomy")), Passed)
        cause = with_cause(failure, self.failing).cause if failure.kind == "wrong" else failure.cause
        cures = {"guard": failure.case.operation.traits["guard"].passes} if is_cured else {}
        return finding_of(
            replace(failure, cause=cause), self.backend, cures=cures, account=account_of(failure)
        )

    def _compiled(self, case: Case) -> list[Case]:
        is_usual = self._sandbox.paces[case.op].compilations.are_usual
        return [each for each in self._sandbox.compiled if each.op == case.op and is_usual]

    def _shrink_deadline(self, failure: Failure) -> float:
        is_slow = not self._sandbox.restarts_cheaply or work(failure.case.problem) > _LARGE_WORK
        share = max(_LEAST_SHRINK_SECONDS, (self._sandbox.deadline - time.time()) / 3)
        return min(
            time.time() + min(_SLOW_SHRINK_SECONDS if is_slow else _SHRINK_SECONDS, share),
            self._sandbox.deadline - 0.3,
        )

    def _cures(self, failure: Failure) -> Iterator[tuple[str, str]]:
        """A size is named at its threshold, where that is just below it."""
        case, capability = failure.case, self.examine.capability(failure.case)
        for name in capability.traits_of(case):
            if failure.kind == "unstable" and name not in ("threads", "team"):
                continue  # it would pass by chance
            trait, geometry = case.operation.traits[name], case.operation.geometry
            changes = [(trait.passes, trait.remove(case))]
            for key in (
                key for key, size in case.sizes.items() if trait.is_size and changes[-1][1].sizes[key] < size
            ):
                below, dimension = case.sizes[key] - 1, geometry.dimension(key)
                assert dimension is not None
                changes.insert(
                    0,
                    (
                        f"with {dimension.phrase.format(f'{below:,}')}",
                        case.resized({key: below}),
                    ),
                )
            for words, plainer in changes:
                if capability.conform(plainer) == plainer != case or words == trait.passes:
                    self._forget(failure)
                    if isinstance(self.run(capability.conform(plainer), _wait_for(failure)), Passed):
                        yield name, words
                        break

    def _remarks(self, failure: Failure) -> Iterator[str]:
        case, capability = failure.case, self.examine.capability(failure.case)
        usual = case.operation.geometry.usual
        # Most kernels are written for images, and raise an exception on any other rank.
        if failure.kind == "crash" and failure.cause and not usual.keys() & capability.declared.keys():
            narrowed = replace(capability, declared={**capability.declared, **usual}).conform(case)
            if narrowed != case and isinstance(self.run(narrowed), Passed):
                declaration = ", ".join(f"{name}={value!r}" for name, value in usual.items())
                remedy = f"if the kernel is meant only for that: @kernelgate.supports({declaration})"
                yield f"it passes with {declaration}; {remedy}"
        is_steady = failure.kind == "wrong" and not case["changed"]
        if (
            is_steady
            and "threads" not in capability.named
            and case["team"] != 1
            and not self.failing(case.but(team=1))
        ):
            yield "it passes when OpenMP has one thread"

    def _forget(self, failure: Failure) -> None:
        """A new process, where what earlier calls left could decide the next one."""
        is_fatal = failure.kind == "crash" and failure.cause is None
        if failure.case["changed"] or (is_fatal and self._sandbox.restarts_cheaply):
            self._sandbox.restart()

    def _confirmed(self, failure: Failure, notes: list[str]) -> Failure:
        """The failure, as `unstable` unless it repeats every time."""
        case, history = failure.case, list(self._sandbox.history)[:-1]
        if failure.kind == "hang":
            return failure
        if self._sandbox.restarts_cheaply:
            self._sandbox.restart()
        is_fatal = failure.kind == "crash" and failure.cause is None
        repeats = [
            self.failing(case) for _ in range(1 if is_fatal or work(case.problem) > _LARGE_WORK else _REPEATS)
        ]
        if (
            failure.kind != "unstable"
            and all(repeats)
            and len({each.message for each in repeats if each}) == 1
        ):
            return repeats[0] or failure
        if again := self.failing(case.but(calls="many")):
            return replace(again, kind="unstable" if again.wrong is not None else again.kind)
        for earlier in reversed(history) if is_fatal else ():
            # Damage to the heap kills the process during a later, innocent call.
            if culprit := self.failing(earlier.but(calls="many")):
                return culprit
        changes = (
            case.operation.settings["changed"].also if self._sandbox.restarts_cheaply and not is_fatal else ()
        )
        for change in changes:  # type: ignore[union-attr]
            if all(self._afresh(case.but(changed=change)) for _ in range(2)):
                return self._afresh(case.but(changed=change)) or failure
        notes.append(
            "it did not fail again in 40 more calls: suspect a race, or state that earlier calls left"
        )
        return replace(failure, kind="unstable", cause="did not repeat")

    def _afresh(self, case: Case) -> Failure | None:
        self._sandbox.restart()
        return self.failing(case)

    def _same_as(self, failure: Failure, keeps: Keeps) -> Callable[[Case, bool], Failure | None]:
        is_explained = failure.cause in ALLOWANCES
        is_plain = (
            failure.kind == "wrong"
            and not is_explained
            and not is_too_costly(failure)
            and self._is_plain_bug(failure)
        )

        def fails(case: Case, is_smaller: bool) -> Failure | None:
            self._forget(failure)
            other = self.failing(case, _wait_for(failure))
            if other is None or family(other.kind) != family(failure.kind) or not keeps(other, is_smaller):
                return None
            if is_explained:
                return (
                    replace(other, cause=failure.cause)
                    if other.excuses[:1] == failure.excuses[:1] and failure.cause in other.excuses
                    else None
                )
            # A plain bug must not turn into a rounding that a true cause explains.
            is_same = other.cause == failure.cause and (not is_plain or self._is_plain_bug(other))
            return (
                replace(other, kind="unstable" if failure.kind == "unstable" else other.kind)
                if is_same
                else None
            )

        return fails

    def _is_plain_bug(self, failure: Failure) -> bool:
        """A large case is taken on trust: trying every allowance on it costs too much."""
        if work(failure.case.problem) > _LARGE_WORK or not failure.excuses:
            return True
        return all(lost_term(failure, name, self.failing) for name in failure.excuses[:2])

    def _settled(self, shrunk: Failure, origin: Failure, notes: list[str]) -> Failure:
        """The shrunk failure as a replay would meet it: in a new process, and with the full timeout."""
        if shrunk.kind == "hang":
            with suppress(OutOfTime):
                return self.failing(shrunk.case) or origin
            return replace(shrunk, message=origin.message)
        if shrunk.kind == "unstable":
            notes.append("the result differs from call to call")
        elif self._sandbox.restarts_cheaply:
            with suppress(OutOfTime):
                if not self._afresh(shrunk.case):
                    notes.append("smaller cases fail only after earlier calls: the kernel keeps state")
                    return origin
        return shrunk


def _wait_for(failure: Failure) -> Wait:
    return "short" if failure.kind == "hang" else "usual"
