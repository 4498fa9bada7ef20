"""What a timing process is asked to do, and what it makes of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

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
    reference: Callable[..., Any] | None = None  # of a user's own operation, for PyTorch to run
    tf32: bool = False  # whether PyTorch may use it
    # The rest is for a call on a device.
    device: str = ""  # "opencl", or as torch names it
    may_hold: bool = True  # all its work waits for the current stream
    samples: int = 3  # in a turn

    @property
    def operands(self) -> dict[int | str, Array]:
        """By position or keyword."""
        every: list[tuple[int | str, Any]] = [*enumerate(self.arrays), *self.options.items()]
        return {key: value for key, value in every if isinstance(value, np.ndarray)}

    def with_operands(self, operands: dict[int | str, Any]) -> "BenchJob":
        arrays = tuple(operands[position] for position in range(len(self.arrays)))
        options = {name: operands.get(name, value) for name, value in self.options.items()}
        return replace(self, arrays=arrays, options=options)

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


@dataclass(frozen=True)
class Turn:
    samples: list[float]  # seconds per call
    iterations: int  # calls in a sample
    results: dict[int, Any] = field(default_factory=dict)  # of timed calls, by the number of their job


def size_of(result: Any) -> int:
    return sum(map(size_of, result)) if isinstance(result, tuple) else int(getattr(result, "nbytes", 0))
