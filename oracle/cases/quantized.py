"""Operands for integer convolution."""

import numpy as np

from ...problems import DTYPES, Array, Shape
from ..primitives import shape_of
from .case import Case
from .stream import Stream, scaled

MAX_TERMS = 2**15  # of 255 * 128 each: with any bias drawn here, the sum stays inside s32

# Full-range and 7-bit weights are separate, or a kernel that saturates 16-bit pairs would hide all else.
_BITS = {"small": (2, 2), "sparse": (0, 0), "7bit": (7, 6)}


def quantized_operands(case: Case, stream: Stream) -> dict[str, Array]:
    x_bits, w_bits = _BITS.get(case.data, (7, 7))
    x, w = (
        _integers(case, stream, shape_of(name, case.problem), bits)
        for name, bits in (("x", x_bits), ("w", w_bits))
    )
    limits = np.iinfo(DTYPES[case.dtype])
    centre = (limits.min + 128) if x_bits == 7 else case.x_zero_point
    if case.data == "positive" and stream.below(2):
        w = ~w
    arrays = {"x": np.clip(x + centre, limits.min, limits.max).astype(limits.dtype), "w": w.astype(np.int8)}
    growth = case.primitive.terms(case.problem).bit_length() // (1 if case.data == "positive" else 2)
    sum_bits, channels = min(x_bits + w_bits + growth, 28), case.problem.y_shape[1:2]
    if case.bias:
        arrays["bias"] = stream.signed(channels, stream.pick((sum_bits,) * 5 + (26,))).astype(np.int32)
    if case.scale:
        shape = (1,) if case.scale == "common" else channels
        # Powers of two put results exactly half-way; other scales have all their bits.
        if case.data != "random" and stream.below(3):
            mantissas = 2**23 >> (stream.signed(shape, 0).astype(np.int32) + 1)
        else:
            mantissas = 2**22 + np.abs(stream.signed(shape, 22))
        top = stream.pick((2, 4, 6) if case.activation == "sigmoid" else (5, 7, 8, 10))
        arrays["scale"] = scaled(mantissas, min(top - sum_bits, stream.pick((-1, 0, 8))) - 23, DTYPES["f32"])
    return arrays


def _integers(case: Case, stream: Stream, shape: Shape, bits: int) -> Array:
    if case.data == "extreme":
        return 127 + 255 * stream.signed(shape, 0).astype(np.int16)
    if case.data == "positive":
        return 127 - np.abs(stream.signed(shape, stream.pick((0, 4)))).astype(np.int16)
    if case.data == "sparse":
        return stream.signed(shape, 0).astype(np.int16) - stream.signed(shape, 0)
    return stream.signed(shape, bits).astype(np.int16)
