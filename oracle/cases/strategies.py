"""Hypothesis strategies. They construct valid cases rather than filter, and they shrink."""

import struct
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import hypothesis
from hypothesis import strategies as st

from .capability import Capability, dtype_names
from .case import Case
from .choices import Choices
from .grammar import draw_case

_TAPE_WORDS = 160  # more than nearly any case has decisions


def cases(
    op: str, *, dtypes: Sequence[str] | None = None, function: Callable[..., Any] | None = None
) -> st.SearchStrategy[Case]:
    """Cases of one primitive; with `function`, only those that its signature and declaration allow."""
    capability = Capability.complete(op) if function is None else Capability.of(op, function)
    names = tuple(name for given in dtypes or capability.dtypes for name in dtype_names(given))

    @st.composite
    def build(draw: st.DrawFn) -> Case:
        return draw_case(Choices(lambda count: draw(st.integers(0, count - 1))), capability, names)

    return build()


def tapes(seed: int, count: int) -> list[bytes]:
    """Decisions for `count` cases.

    Hypothesis draws each case's decisions as one block of bytes. That costs far less than a draw for each
    decision, and keeps the odds that the grammar states.
    """
    drawn: list[bytes] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count + 1,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.binary(min_size=2 * _TAPE_WORDS, max_size=2 * _TAPE_WORDS))
    def collect(tape: bytes) -> None:
        drawn.append(tape)

    collect()
    return drawn[1:]  # the first is always the simplest


def read_tape(tape: bytes) -> Choices:
    words = cycle(struct.unpack(f"<{len(tape) // 2}H", tape))
    return Choices(lambda count: next(words) * count >> 16)
