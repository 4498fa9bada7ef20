"""Products of small floats, and of integer weights."""

from dataclasses import replace

import numpy as np

from ... import reference
from ...problems import Array, Shape
from ..bounds.rounding import U
from ..generic.data import Draw
from ..generic.declare import operation
from ..generic.description import Input
from ..model.call import Call

# The types of the elements and of the scales.
_FORMATS = {
    "fp8": ("float8_e4m3fn", "f32"),
    "fp8_e5m2": ("float8_e5m2", "f32"),
    "mxfp8": ("float8_e4m3fn", "float8_e8m0fnu"),
    "mxfp8_e5m2": ("float8_e5m2", "float8_e8m0fnu"),
    "mxfp4": ("float4_e2m1fn", "float8_e8m0fnu"),
    "nvfp4": ("float4_e2m1fn", "float8_e4m3fn"),
}
_ELEMENTS = Input(dtype=lambda options: _FORMATS[options["format"]][0], finite=True)
_SCALES = Input(dtype=lambda options: _FORMATS[options["format"]][1], positive=True)
_RUNS = (32, 16, 64, 128, 256)  # of elements that share a scale
_FAR = 2.0**30  # beyond float16's range either way


def _far_scales(draw: Draw) -> None:
    """One operand's scales are tiny and the other's huge, which leaves the product as it was."""
    if draw.options["format"] != "nvfp4":  # whose scales have no such range
        factor = draw.stream.pick((_FAR, 1 / _FAR))
        for name, own in (("a_scale", factor), ("b_scale", 1 / factor)):
            draw.arrays[name] = draw.arrays[name].astype(np.float32) * own


def _zero_points(draw: Draw, shape: Shape) -> Array:
    return np.asarray(draw.stream.signed(shape, 8) % 2 ** draw.options["bits"])


def _rounded_to_int8(call: Call) -> Array:
    """In blocks of any length along a row, each with a scale in float16 or wider."""
    size = np.abs(call.arrays["x"].astype(np.float64))
    top = size.max(-1, keepdims=True, initial=0)
    step = np.where((size == 0) | (size == top), 0, np.minimum(size, top / 254))
    return np.asarray(step + np.maximum(size * 2.0**-11, np.minimum(size, 127 * 2.0**-25)))


def _zero_points_apart(call: Call) -> Array:
    """A kernel may sum x * code over a group and then subtract zero * sum(x). Those sums are the larger."""
    x, codes, scales = (call.arrays[name] for name in ("x", "codes", "scales"))
    bits, size = call.options["bits"], call.options["group_size"]
    zeros = call.arrays.get("zero_points", np.full(scales.shape, 2 ** (bits - 1))).astype(np.float64)
    sums = reference.quantized_linear(np.abs(x), codes, np.abs(scales), -zeros, bits=bits, group_size=size)
    terms = min(size, x.shape[-1])
    return np.asarray((min(terms, 6 * terms**0.5) + 4) * U * sums)


scaled_matmul = operation(
    "m k, k n, scale_rows blocks, blocks scale_columns -> m n",
    sizes={
        "scale_rows": lambda m, block: 1 if block == "tensor" else m,
        "scale_columns": lambda n, block: 1 if block == "tensor" else n,
        "blocks": lambda k, block: 1 if isinstance(block, str) else -(-k // block),
    },
    options={"block": ["tensor", "row", *_RUNS]},
    variants={"format": [*_FORMATS]},
    inputs={"a": _ELEMENTS, "b": _ELEMENTS, "a_scale": _SCALES, "b_scale": _SCALES},
    dtypes=["f32"],
    data={"far_scales": _far_scales},
    work="m k n",
    intermediate="m n",
)(reference.scaled_matmul)

quantized_linear = operation(
    "... k, n bytes, n groups, n groups, n -> ... n",
    sizes={
        "bytes": lambda k, bits: -(-k * bits // 8),
        "groups": lambda k, group_size: -(-k // group_size),
    },
    options={"bits": [4, 8], "group_size": _RUNS},
    inputs={
        # A kernel may scale each weight or each group's sum, and an infinity tells the two apart.
        "x": Input(finite=True),
        "codes": "u8",
        "scales": Input(finite=True),
        "zero_points": Input(dtype="u8", fill=_zero_points),
    },
    independent="n",
    work="k n",
    intermediate="n",
)(reference.quantized_linear)
quantized_linear.description = replace(
    quantized_linear.description,
    coarsenings={"": ("output", _zero_points_apart), "int8_activations": ("x", _rounded_to_int8)},
)
