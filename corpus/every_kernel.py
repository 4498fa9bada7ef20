"""One backend whose paths are all the corpus's kernels, so that one child process serves many."""

from collections.abc import Callable
from typing import Any

from .backends import FAULTS, functions, right_kernels_for

globals().update(functions("im2col") | functions("two_pass"))


def paths(op: str) -> dict[str, Callable[..., Any]]:
    return {name: functions(name)[op] for name in paths_for(op)}


def paths_for(op: str, *_: object) -> list[str]:
    return [*right_kernels_for(op), *(name for name, fault in FAULTS.items() if fault.witness.op == op)]
