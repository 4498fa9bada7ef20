"""Faults found a second by Hypothesis's own generator, and by our backend with and without its steering.

Run it in the root of a clone: python -m scripts.engine_trial
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any
from unittest.mock import patch

import hypothesis

from corpus.backends import as_file
from corpus.faults import FAULTS
from kernelgate import verify
from kernelgate.oracle.cases.strategies import Decided
from kernelgate.oracle.search import engine, schedule, shard

_CASES, _EVERY = 2000, 4
_SMALL = [name for name, fault in FAULTS.items() if not fault.kernel.__module__.endswith("sizes")]


class _Done(BaseException):
    pass


def own_generator(decide: Any, steering: engine.Steering, check: Any, goes_on: Callable[[], bool]) -> None:
    @hypothesis.seed(f"{steering.key} {steering.position}")
    @hypothesis.settings(
        max_examples=_CASES, phases=[hypothesis.Phase.generate, hypothesis.Phase.target], database=None,
        deadline=None, suppress_health_check=list(hypothesis.HealthCheck),
    )  # fmt: skip
    @hypothesis.given(Decided(decide))
    def test(case: Any) -> None:
        if not goes_on():
            raise _Done
        for label, score in check(case).items():
            hypothesis.target(score, label=label)

    with suppress(_Done):
        test()


def trial(name: str, *patches: Any) -> None:
    with ExitStack() as stack:
        # One block, so that each engine has a long history to learn from; and no large cases.
        for each in (
            *patches,
            patch.object(schedule, "BLOCK", _CASES),
            patch.object(schedule, "_CASES_A_LARGE_ONE", 10**9),
            patch.object(shard, "_SLICE_SECONDS", 10**9),
            patch.object(shard._Run, "_account_for", lambda run, *_: setattr(run, "_has_news", True)),
            patch.object(schedule.Schedule, "finish", lambda own, done, _: own.running.remove(done)),
        ):
            stack.enter_context(each)
        options: dict[str, Any] = {"seed": 1, "cases": _CASES, "jobs": 1, "saved": None}
        options["executor"] = stack.enter_context(ThreadPoolExecutor(1))
        found, started = 0, time.monotonic()
        for fault in _SMALL[::_EVERY]:
            with as_file(fault) as path:
                found += any(row.failed for row in verify(path, **options).rows)
        seconds = time.monotonic() - started
    print(f"{name}: {found} of {len(_SMALL[::_EVERY])} in {seconds:.0f} s, {found / seconds:.2f} a second")


if __name__ == "__main__":
    trial("Hypothesis's generator", patch.object(engine, "search", own_generator))
    trial("our backend, unsteered", patch.object(engine, "_VARIED_SHARE", 0))
    trial("our backend")
