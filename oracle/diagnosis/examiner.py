"""Running one case and judging what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ...problems import Array, Conv, Linear, Pool, parse_descriptor
from ..cases.capability import Capability
from ..cases.case import Case
from ..cases.conform import conform
from ..cases.data import build_call
from ..isolation.sandbox import Sandbox, Wait
from ..tolerance.contracts import Contract, contract_for
from ..tolerance.judge import Judge

_PLAIN = {Conv: "mb1ic1oc1ih3kh3", Pool: "mb1ic1ih2kh2sh2", Linear: "mb1ic1oc1"}


@dataclass(frozen=True)
class Passed:
    budget_used: float | None = None


@dataclass(frozen=True)
class Skipped:
    reason: str


@dataclass(frozen=True)
class Failure:
    case: Case
    kind: str
    message: str
    cause: str | None = None
    # The rest is there where the failure lies in values.
    wrong: Array | None = None
    result: Any = None
    judge: Judge | None = None
    contract: Contract = field(default_factory=frozenset)

    @cached_property
    def excuses(self) -> tuple[str, ...]:
        """The allowances that would each explain every output, the narrowest first."""
        if self.judge is None:
            return ()
        whole = tuple(self.judge.excuses(self.result, self.contract))
        return whole or tuple(filter(None, [self.judge.half_excuse(self.result, self.contract)]))

    def is_excused_by(self, allowances: Contract) -> bool:
        return self.judge is not None and self.judge(self.result, self.contract | allowances).passed


class Examiner:
    def __init__(self, sandbox: Sandbox, accepted: Mapping[str, list[Any]]) -> None:
        """`accepted` lists, for each op, the contracts that a team has accepted beside those declared."""
        self.sandbox, self._accepted = sandbox, accepted
        self._warmed: set[str] = set()
        self._last: tuple[Case, Judge] | None = None

    def capability(self, case: Case) -> Capability:
        return self.sandbox.capabilities[case.op]

    def __call__(self, case: Case, wait: Wait = "usual") -> Passed | Skipped | Failure:
        if case.op not in self._warmed and (hang := self._warm_up(case)):
            return hang
        judge = self._judge_of(case)
        outcome = self.sandbox.run(case, judge.call, wait)
        if outcome.skipped:
            return Skipped(outcome.skipped)
        if outcome.kind:
            return Failure(case, outcome.kind, outcome.message, outcome.cause)
        accepted = (contract_for(stated, case.dtype) for stated in self._accepted.get(case.op, ()))
        contract = self.capability(case).contract(case.dtype).union(*accepted)
        for result in outcome.results:
            verdict = judge(result, contract)
            if verdict.message is None:
                continue
            if verdict.wrong is None:
                return Failure(case, "wrong", verdict.message, cause=" ".join(verdict.message.split()[:3]))
            kind = "unstable" if len(outcome.results) > 1 else "wrong"
            return Failure(case, kind, verdict.message, None, verdict.wrong, result, judge, contract)
        return Passed(verdict.budget_used)

    def _warm_up(self, case: Case) -> Failure | None:
        """The first call gets a long timeout, so it goes to a plain problem, which is unlikely to hang."""
        self._warmed.add(case.op)
        problem, _ = parse_descriptor(_PLAIN[type(case.problem)], type(case.problem))
        plain = conform(Case(case.op, case.dtype, problem), self.capability(case))
        outcome = self.sandbox.run(plain, build_call(plain))
        if outcome.kind:
            self.sandbox.restart()
        self.sandbox.take_output()
        # The search will meet any other failure for itself, but may lack the time for a second hang.
        return Failure(plain, "hang", outcome.message) if outcome.kind == "hang" else None

    def _judge_of(self, case: Case) -> Judge:
        """Paths and repeats of one case share its data and its reference."""
        key = replace(case, path=None, calls="once")
        if self._last is None or self._last[0] != key:
            self._last = None  # so that two large cases are never held at once
            self._last = key, Judge(build_call(case))
        return self._last[1]
