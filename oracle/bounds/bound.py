"""What every kind of bound gives the judge."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ...problems import Array
from ..model.call import Call
from .contracts import STRICT, Contract

Radius = Array | float
SAMPLE = 2**14  # values of an operand that stand for all of it


@dataclass(frozen=True)
class Admissible:
    """An output lies in [low, high]; it is NaN where `low` is, and may be where `nan_too` says."""

    low: Array
    high: Array
    nan_too: Array | bool = False
    radius: Radius = 0.0  # of the accumulation
    others: Callable[[Array], Array] | None = None  # says which further values are right

    def admits(self, got: Array) -> Array:
        inside: Array = got == self.low if self.high is self.low else (got >= self.low) & (got <= self.high)
        if not inside.all():
            inside |= self.others(got) if self.others else np.isnan(got) & (np.isnan(self.low) | self.nan_too)
        return inside


class Bound(ABC):
    """The admissible values of one call, which may be a piece of a call with this many `outputs`."""

    def __init__(self, call: Call, outputs: int) -> None:
        self.call, self.outputs = call, outputs

    @cached_property
    def value(self) -> Array:
        """Of the first output, before any bias or post-op."""
        return self.run(lambda _, array: array)

    @abstractmethod
    def admissible(self, contract: Contract) -> list[Admissible]:
        """For each output."""

    @abstractmethod
    def allowances(self) -> set[str]:
        """Those that could matter here."""

    def run(self, transform: Callable[[str, Array], Array], **options: Any) -> Array:
        """The definition, on transformed factors, a few images at a time."""
        op, parts = self.call.operation, []
        is_summed = "batch" not in op.outputs[0].along
        for _, piece in self.call.pieces(("batch",)):
            given = piece.arrays | piece.options
            operands = (
                transform(name, given[name]) if name in op.factors else given[name] for name in op.positional
            )
            keywords = op.fixed_by(piece.problem) | {
                name: given[name] for name in self.passed_on if name in given
            }
            parts.append(self.definition(*operands, **keywords, **options))
            parts = [parts[0] + parts[1]] if is_summed and parts[1:] else parts
        return np.concatenate(parts) if parts[1:] else np.ascontiguousarray(parts[0])

    passed_on: tuple[str, ...] = ()  # the options that `run` leaves to the definition

    @property
    def definition(self) -> Callable[..., Array]:
        return self.call.operation.definition

    @cached_property
    def typical_term(self) -> float:
        """The root mean square of those that are not 0."""
        sizes = (nonzero_sample(self.call.arrays[name]) for name in self.call.operation.factors)
        return float(prod(np.sqrt(np.square(each).mean()) if each.size else 0.0 for each in sizes))

    def short_of_a_term(self) -> Array:
        """The first output of a kernel that is right but for one typical term in each sum."""
        mistaken = copy(self)
        mistaken.value = self.value + self.typical_term
        allowed = mistaken.admissible(STRICT)[0]
        return np.asarray(allowed.low / 2 + allowed.high / 2)

    @property
    def is_sharp(self) -> bool:
        """Whether strict arithmetic leaves each output one value, which any lost term changes."""
        return False

    def is_too_wide(self, contract: Contract) -> bool:
        """Whether a plainly wrong result would pass, so that a pass says nothing."""
        return False

    def relative_errors(self, got: Array, allowed: Admissible) -> Array | None:
        """Each output's signed error over its radius, where that means something."""
        return None

    def lean(self, errors: Array, contract: Contract) -> str | None:
        """Why errors that are each admissible cannot all be a right kernel's."""
        return None

    def shortcut(self, got: Array) -> "list[Piece] | None":
        """If a cheap test vouches for the other outputs: the pieces that are left to judge."""
        return None


Piece = tuple[tuple[Any, ...], Bound]  # an index into the outputs, and the bound of that part


def magnitude(array: Array) -> Array:
    """Absolute values in float64, with 0 for NaN and infinity: those follow a rule of their own."""
    values: Array = np.abs(array, dtype=np.float64)
    values[~np.isfinite(values)] = 0
    return values


def nonzero_sample(array: Array) -> Array:
    """Of the absolute values."""
    spread = (
        np.random.default_rng(0).integers(array.size, size=SAMPLE) if array.size > SAMPLE else slice(None)
    )
    sizes = magnitude(array.flat[spread])
    return (
        sizes[sizes > 0]
        if sizes.any() or array.size <= SAMPLE
        else nonzero_sample(array[array != 0][:SAMPLE])
    )
