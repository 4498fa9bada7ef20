"""Checks on a call's operands and options, shared by every backend of ours."""

from collections.abc import Collection, Sequence

import numpy as np

from .dtypes import Array
from .errors import ProblemError

ACTIVATIONS = (None, "relu", "sigmoid")  # of every primitive that has one; float products have more


def check_shape(argument: str, shape: Sequence[int], expected: Sequence[int]) -> None:
    if tuple(shape) != tuple(expected):
        raise ProblemError(
            f"{argument} has shape {tuple(shape)}, which does not fit the other arguments; "
            f"give it the shape {tuple(expected)}"
        )


def check_choice(argument: str, value: object, choices: Collection[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ProblemError(f"{argument} is {value!r}; use one of {', '.join(map(repr, choices))}")


def spread_over_output(
    argument: str, operand: Array, y_shape: tuple[int, ...], channel_axis: int = 1
) -> Array:
    """A view of a per-channel or full-tensor post-op operand, with the output's shape."""
    channels, before = y_shape[channel_axis], channel_axis % len(y_shape)
    column = (channels,) + (1,) * (len(y_shape) - before - 1)
    if operand.shape == y_shape:
        return operand
    if operand.shape in ((channels,), column, (1,) * before + column):
        return np.broadcast_to(operand.reshape(column), y_shape)
    raise ProblemError(
        f"{argument} has shape {operand.shape}; give one value per channel, {(channels,)}, "
        f"or the output's shape, {y_shape}"
    )
