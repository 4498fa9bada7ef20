"""One backend whose paths are all the corpus's kernels, so that one child process serves many."""

from collections.abc import Callable
from typing import Any

from .backends import functions
from .faults import FAULTS
from .kernels import RIGHT_KERNELS

globals().update(functions("im2col"))


def paths(op: str) -> dict[str, Callable[..., Any]]:
    return {name: functions(name)[op] for name in paths_for(op)}


def paths_for(op: str, *_: object) -> list[str]:
    return [*RIGHT_KERNELS, *(name for name, fault in FAULTS.items() if fault.witness.op == op)]
