"""Softmax, log-softmax and cross-entropy over the last axis, and their gradients."""

from dataclasses import replace
from functools import partial

import numpy as np

from ... import reference
from ...problems import Array
from ..generic.data import Draw
from ..generic.declare import operation
from ..generic.description import Input
from ..generic.values import seams
from .row_hints import explain_softmax
from .saved import saved_inputs

_FORWARD = "... width -> ... width"
_BACKWARD = "... width, ... width, y: ... width, lse: ... -> dx: ... width"
_LABELS = {"labels": Input(dtype="s64", index="classes")}
_DY = {"dy": Input(infinite=False)}  # right formulas differ on where an infinity becomes NaN


def _logits(draw: Draw) -> Array:
    return draw.arrays["logits" if "logits" in draw.arrays else "x"]


def _masked(draw: Draw) -> None:
    """Each row starts or ends with -inf, often for all but its last few values or its first few."""
    x = _logits(draw)
    width = x.shape[-1]
    kept = 1 + draw.stream.below(draw.stream.pick((width, min(width, 8), min(width, 8))))
    start = draw.stream.pick((0, *[width - kept] * 3))
    x[..., :start] = x[..., start + kept :] = -np.inf
    if "labels" in draw.arrays:
        draw.arrays["labels"] = start + draw.arrays["labels"] % kept


def _peaked(draw: Draw) -> None:
    """One or a few values lie so far above the rest that exp overflows, if the maximum misses them."""
    x = _logits(draw)
    width = x.shape[-1]
    if draw.stream.below(2):
        x[..., seams(width)] = 200
        return
    places = draw.stream.signed((*x.shape[:-1], 1), 30) % draw.stream.pick((width, min(width, 8)))
    np.put_along_axis(x, width - 1 - places, 200, -1)


def _leading(draw: Draw) -> None:
    """One value leads by so much that each other is negligible, though their sum is not."""
    x = _logits(draw)
    width = x.shape[-1]
    place = draw.stream.pick((0, width - 1, draw.stream.below(width)))
    x[...] = x / 8
    x[..., place] = width.bit_length() * 0.75 + draw.stream.pick((0, 1, 3))
    if "labels" in draw.arrays:
        draw.arrays["labels"] = np.array(place)


_masked.plants_infinity = True  # type: ignore[attr-defined]
_declare = partial(operation, data={"masked": _masked, "peaked": _peaked, "leading": _leading})

softmax = _declare(_FORWARD, explain=explain_softmax)(reference.softmax)
log_softmax = _declare(_FORWARD, explain=explain_softmax)(reference.log_softmax)
cross_entropy = _declare("... classes, ... -> ...", inputs=_LABELS)(reference.cross_entropy)

softmax_backward = _declare(_BACKWARD, inputs=_DY | saved_inputs("softmax"))(reference.softmax_backward)
log_softmax_backward = _declare(_BACKWARD, inputs=_DY | saved_inputs("log_softmax"))(
    reference.log_softmax_backward
)
cross_entropy_backward = _declare(
    "..., ... classes, ..., lse: ... -> dlogits: ... classes",
    inputs=_DY | _LABELS | saved_inputs("cross_entropy"),
)(reference.cross_entropy_backward)

# Kernels cut a long row into blocks as long as 32,768, and only a masked row hides a whole one.
for _each in (
    softmax,
    log_softmax,
    cross_entropy,
    softmax_backward,
    log_softmax_backward,
    cross_entropy_backward,
):
    _data = _each.operation.data
    _each.operation = replace(_each.operation, data=replace(_data, large=(*_data.large, "masked", "masked")))
