"""The planted faults. Each overrides a step or two of a right kernel, and is offered in one operation."""

from . import codes, conventions, masks, memory, paths, precision, ranges, tails
from .registry import FAULTS, Fault

__all__ = [
    "FAULTS",
    "Fault",
    "codes",
    "conventions",
    "masks",
    "memory",
    "paths",
    "precision",
    "ranges",
    "tails",
]
