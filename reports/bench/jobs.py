"""What a timing process is asked to do, and what it makes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...problems import Array, Problem

CACHE_LINE = 64


@dataclass(frozen=True)
class BenchJob:
    """One call. A runtime that cannot run it raises NotImplementedError."""

    op: str
    problem: Problem
    arrays: tuple[Array, ...]
    options: dict[str, Any]
    threads: int
    interface: str = "plan"
    route: str = "native"  # "cast": to f32 and back inside the timing; "f32": on operands widened beforehand
    layout: str | None = None  # for a runtime that is tried in each
    alignment: int = CACHE_LINE

    def refuse(self, *names: str) -> None:
        for name in names:
            if self.options.get(name) is not None and self.options[name] is not False:
                raise NotImplementedError(f"no {name} option")


@dataclass(frozen=True)
class Prepared:
    run: Callable[[], Any]  # all that is timed
    read: Callable[[Any], Any] = lambda result: result  # turns what `run` gave into NumPy arrays
    detail: str = ""
    untraced: int | None = 0  # bytes of scratch that tracemalloc cannot see; None if there is no telling
