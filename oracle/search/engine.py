"""Hypothesis draws every searched case, and is steered by the scores that checking gives to `target`.

Its own generator leans toward the simplest values, where few faults of kernels lie. So a backend makes its
choices: at the odds that the grammar states or, for one case in five, by varying one that scored well.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from random import Random
from typing import Any

import hypothesis
from hypothesis.control import current_build_context
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from ..cases.strategies import Decided
from ..model.case import Case
from ..model.choices import Choices

_VARIED_SHARE, _REDRAWN_SHARE = 0.2, 0.15
_FADING = 0.9  # of a best score, each time that its case is varied: the search must move on
_GRAIN = 2**20


class Steering:
    """A block's choices are a function of its key and of the scores so far, which `memory` carries."""

    def __init__(self, key: str, position: int, memory: str = "") -> None:
        self.key, self.position = key, position
        self._best: dict[str, tuple[float, list[int]]] = json.loads(memory or "{}")
        self._tape: list[int] = []

    @property
    def memory(self) -> str:
        return json.dumps(self._best)

    def begin(self) -> None:
        self._random, self._tape, self._model = Random(f"{self.key} {self.position}"), [], []
        self._varied = None
        if self._best and self._random.random() < _VARIED_SHARE:
            self._varied = self._random.choice(sorted(self._best))
            self._model = self._best[self._varied][1]

    def below(self, count: int) -> int:
        is_kept = len(self._tape) < len(self._model) and self._random.random() > _REDRAWN_SHARE
        self._tape.append(self._model[len(self._tape)] if is_kept else self._random.getrandbits(20))
        return self._tape[-1] * count // _GRAIN

    def end(self, scores: dict[str, float]) -> None:
        if self._varied:
            self._best[self._varied] = (self._best[self._varied][0] * _FADING, self._model)
        for label, score in scores.items():
            if score > 0 and score >= self._best.get(label, (0,))[0]:
                self._best[label] = (score, self._tape)
        self.position += 1


_steering: ContextVar[Steering] = ContextVar("steering")


class _Backend(PrimitiveProvider):
    @contextmanager
    def per_test_case_context_manager(self) -> Iterator[None]:
        steering = _steering.get()
        steering.begin()
        yield
        steering.end(current_build_context().data.target_observations)

    def draw_integer(self, min_value: Any = None, max_value: Any = None, **_: Any) -> int:
        return int(min_value + _steering.get().below(max_value - min_value + 1))

    def _unused(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("the grammar draws only integers")

    draw_boolean = draw_float = draw_string = draw_bytes = _unused


AVAILABLE_PROVIDERS["kernelgate"] = _Backend


class _Stop(BaseException):
    """Hypothesis would shrink and replay an ordinary exception. The gate's own shrinker does that."""


def search(
    decide: Callable[[Choices], Case],
    steering: Steering,
    check: Callable[[Case], dict[str, float]],
    goes_on: Callable[[], bool],
) -> None:
    """`check` gives each case's scores, by label."""

    @hypothesis.settings(
        backend="kernelgate",
        max_examples=10**6,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(Decided(lambda choose: decide(choose) if goes_on() else stop()))
    def test(case: Case) -> None:
        if not isinstance(current_build_context().data.provider, _Backend):
            return  # Hypothesis starts with the simplest case, which is always the same
        try:
            for label, score in check(case).items():
                hypothesis.target(score, label=label)
        except Exception as error:
            raise _Stop(error) from None

    def stop() -> Case:
        raise _Stop

    token = _steering.set(steering)
    try:
        test()
    except _Stop as end:
        if end.args:
            raise end.args[0] from None
    finally:
        _steering.reset(token)
