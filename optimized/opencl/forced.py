"""The paths that the gate must reach. Its problems are small, so each path forces what large ones need."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

from ...problems import Conv, Problem
from .backend import Backend
from .planner import Choices
from .tiles import GROUPED_TILE, SPAN
from .windows import Phases


class _Path(NamedTuple):
    choices: Choices
    applies: Callable[[Conv], bool]


def _columns(problem: Conv) -> Phases:
    return Phases.of(problem.axes[-1])


def _has_channel_tail(problem: Conv) -> bool:
    outputs, inputs = problem.out_channels // problem.groups, problem.w_shape[1]
    return problem.groups > 1 and bool(outputs % GROUPED_TILE.k or inputs % GROUPED_TILE.c)


def _has_rows(problem: Conv) -> bool:
    return problem.rank == 2 and Phases.of(problem.axes[0]).inputs > 3


def _is_large_depthwise(problem: Conv) -> bool:
    return problem.groups == problem.in_channels == problem.out_channels and problem.taps >= 25


_PATHS = {
    "conv_backward_weights": {
        "span tails": _Path(Choices(), lambda problem: _columns(problem).outputs % SPAN > 0),
        "row blocks": _Path(Choices(max_rows=3, bands=1), _has_rows),
        "row bands": _Path(Choices(max_rows=2, bands=2), _has_rows),
        "column blocks": _Path(Choices(max_spans=1), lambda problem: _columns(problem).outputs > SPAN),
        "batch blocks": _Path(Choices(block_images=2), lambda problem: problem.batch > 2),
        "channel tails": _Path(Choices(tile=GROUPED_TILE), _has_channel_tail),
        "tap blocks": _Path(Choices(max_tap_tiles=1), lambda problem: _columns(problem).taps > 4),
        "stride phases": _Path(Choices(), lambda problem: _columns(problem).tap_phases > 1),
        "dilation phases": _Path(Choices(), lambda problem: _columns(problem).output_phases > 1),
        "small local memory": _Path(Choices(max_local_bytes=2048), lambda problem: True),
        # Each of these problems costs a compilation, so the path is open to few.
        "specialised": _Path(Choices(specialised=True), _is_large_depthwise),
    },
    "conv_backward_bias": {
        "batch blocks": _Path(Choices(block_images=2), lambda problem: problem.batch > 2),
        "segments": _Path(Choices(bands=3), lambda problem: prod(problem.output_size) > 1),
    },
}


def paths(op: str) -> Mapping[str, Callable[..., Any]]:
    """For each path's name, a function with the primitive's signature that forces it."""
    return {name: getattr(Backend(path.choices), op) for name, path in _PATHS.get(op, {}).items()}


def paths_for(op: str, problem: Problem, dtype: str = "f32", accuracy: str = "strict") -> list[str]:
    """The paths that this problem really takes when they are forced."""
    if not isinstance(problem, Conv) or 0 in problem.x_shape + problem.y_shape:
        return []
    if op == "conv_backward_weights" and problem.rank > 2:
        return []
    return [name for name, path in _PATHS.get(op, {}).items() if path.applies(problem)]
