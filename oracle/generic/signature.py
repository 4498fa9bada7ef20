"""Shape signatures, such as "... (heads group) keys d, w: d -> ... keys"."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ...problems import Shape
from ..errors import GateError

Axis = tuple[str, ...]  # its factors: names of dimensions, or digits
BATCH: Axis = ("...",)
BATCH_AXES = tuple(f"axis{number}" for number in range(6))  # the dimensions for which "..." stands
_FACTOR = r"(?:[A-Za-z][A-Za-z0-9_]*|[1-9][0-9]{0,8})"
_AXIS = re.compile(rf"\s*(\.\.\.|\(\s*{_FACTOR}(?:\s+{_FACTOR})*\s*\)|{_FACTOR}\b)")


@dataclass(frozen=True)
class Term:
    """The axes of one tensor."""

    axes: tuple[Axis, ...]
    label: str = ""

    @property
    def dimensions(self) -> tuple[str, ...]:
        return tuple(name for axis in self.axes if axis != BATCH for name in axis if not name.isdigit())

    def spelled(self, sizes: Mapping[str, int]) -> tuple[Axis, ...]:
        """With the batch axes that these sizes have."""
        if BATCH not in self.axes:
            return self.axes
        return (*((name,) for name in BATCH_AXES if name in sizes), *self.axes[1:])

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(extent(axis, sizes) for axis in self.spelled(sizes))

    def __str__(self) -> str:
        return " ".join(f"({' '.join(axis)})" if axis[1:] else axis[0] for axis in self.axes)


def extent(axis: Axis, sizes: Mapping[str, int]) -> int:
    return prod(int(name) if name.isdigit() else sizes[name] for name in axis)


def parse(signature: str) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """The inputs and the outputs."""
    if not isinstance(signature, str) or signature.count("->") != 1:
        raise GateError(
            f"the signature is {signature!r:.60}; give the inputs' axes, an arrow and the outputs' axes, "
            'as in @kernelgate.operation("rows width, width -> rows width")'
        )
    inputs, outputs = (tuple(map(_term, side.split(","))) for side in signature.split("->"))
    if any(BATCH in each.axes for each in outputs) and not any(BATCH in each.axes for each in inputs):
        raise GateError('only an output has "..."; give it to an input too')
    return inputs, outputs


def _term(text: str) -> Term:
    label, _, rest = text.rpartition(":")
    axes: list[Axis] = []
    while match := _AXIS.match(rest):
        axes.append(tuple(match[1].strip("()").split()))
        rest = rest[match.end() :]
    if rest.strip() or (label and not label.strip().isidentifier()):
        raise GateError(
            f"cannot read {text.strip()!r} in the signature; an axis is a name, a number, "
            'or a product such as "(heads group)"'
        )
    if BATCH in axes[1:]:
        raise GateError(
            f'{text.strip()!r} has "..." after its first axis; only leading axes may vary in number'
        )
    term = Term(tuple(axes), label.strip())
    if taken := {*term.dimensions} & {*BATCH_AXES, "batch_axes", "dtype", "op"}:
        raise GateError(f"the gate itself uses the name {taken.pop()}; give that axis another")
    return term


def allowed_sizes(given: Any) -> Sequence[int]:
    """In rising order; none if `given` does not state sizes."""
    if isinstance(given, range):
        return given if given.step > 0 and given.start >= 0 else ()
    values = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    return sorted(set(values)) if all(type(each) is int and each >= 0 for each in values) else ()
