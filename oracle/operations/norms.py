"""Layer norm and RMS norm over the last axis, and their gradients."""

from functools import partial

from ... import reference
from ..generic.declare import operation
from ..generic.description import Input
from .row_hints import explain_norm
from .saved import saved_inputs

_OPTIONS = {"eps": [1e-5, 1e-6, 1e-12, 1e-3]}
# Right formulas differ on where an infinite factor becomes NaN.
_FACTORS = dict.fromkeys(("dy", "w"), Input(infinite=False))
_forward = partial(operation, options=_OPTIONS, inputs={"w": Input(infinite=False)}, explain=explain_norm)

layer_norm = _forward("... width, width, width -> ... width")(reference.layer_norm)
rms_norm = _forward("... width, width -> ... width")(reference.rms_norm)

layer_norm_backward = operation(
    "... width, ... width, width, width, mean: ..., rstd: ... -> dx: ... width, dw: width, dbias: width",
    options=_OPTIONS,
    inputs=_FACTORS | saved_inputs("layer_norm"),
)(reference.layer_norm_backward)
rms_norm_backward = operation(
    "... width, ... width, width, rstd: ... -> dx: ... width, dw: width",
    options=_OPTIONS,
    inputs=_FACTORS | saved_inputs("rms_norm"),
)(reference.rms_norm_backward)
