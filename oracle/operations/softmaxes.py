"""Softmax, log-softmax and cross-entropy over the last axis, and their gradients."""

from ... import reference
from ..generic.declare import operation
from ..generic.description import Input
from .saved import saved_inputs

_FORWARD = "... width -> ... width"
_BACKWARD = "... width, ... width, y: ... width, lse: ... -> dx: ... width"
_LABELS = {"labels": Input(dtype="s64", index="classes")}

softmax = operation(_FORWARD)(reference.softmax)
log_softmax = operation(_FORWARD)(reference.log_softmax)
cross_entropy = operation("... classes, ... -> ...", inputs=_LABELS)(reference.cross_entropy)

softmax_backward = operation(_BACKWARD, inputs=saved_inputs("softmax"))(reference.softmax_backward)
log_softmax_backward = operation(_BACKWARD, inputs=saved_inputs("log_softmax"))(
    reference.log_softmax_backward
)
cross_entropy_backward = operation(
    "..., ... classes, ..., lse: ... -> dlogits: ... classes", inputs=_LABELS | saved_inputs("cross_entropy")
)(reference.cross_entropy_backward)
