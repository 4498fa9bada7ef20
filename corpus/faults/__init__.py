"""The planted faults. Each overrides a step or two of a right kernel, and is offered in one primitive."""

from . import arithmetic, blocking, epilogues, memory, sequences, sizes, threads, values, windows
from .registry import FAULTS, Fault

__all__ = [
    "FAULTS",
    "Fault",
    "arithmetic",
    "blocking",
    "epilogues",
    "memory",
    "sequences",
    "sizes",
    "threads",
    "values",
    "windows",
]
