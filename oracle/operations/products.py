"""The general matrix product, and the gradients of the fully connected layer."""

from ... import reference
from ...problems.limits import MAX_EXTENT
from ...reference.activations import ACTIVATION_FUNCTIONS
from ..generic.data import Draw
from ..generic.declare import operation
from ..generic.description import Input
from .unread import UNREAD, stale_value


def _spoil_unread(draw: Draw) -> None:
    """With beta = 0, a caller may pass memory that was never written."""
    if "add" in draw.arrays and draw.options["beta"] == 0:
        draw.arrays["add"][...] = stale_value(draw)


matmul = operation(
    "... m k, ... k n, n, add: ... m n -> ... m n",
    options={
        "alpha": [1, 0.5, -1.5, 0.1],
        "beta": [1, 0, 0.5, -0.3],
        "activation": [*ACTIVATION_FUNCTIONS],
        "clamp": [None, (0.0, 6.0), (-1.0, 1.0), (None, 0.0), (-0.25, None)],
    },
    inputs={"a": Input(broadcast="..."), "b": Input(broadcast="..."), "add": Input(broadcast=True)},
    variants={"unread": UNREAD},
    finish=_spoil_unread,
    independent="m n",
)(reference.matmul)

linear_backward_data = operation("... k, k c -> dx: ... c", independent="c")(reference.linear_backward_data)
linear_backward_weights = operation(
    "... c, ... k -> dw: k c",
    sizes={"axis0": range(MAX_EXTENT)},  # an expert may get no tokens
    independent="k c",
)(reference.linear_backward_weights)
