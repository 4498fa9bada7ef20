"""A call described without its data, and the arrays that make it concrete."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from kernelgate.problems import DTYPES, Array, Shape

from ..calls import Buffer, Fill

# Each operation's required operands, in order.
OPERATIONS = {
    "matmul": ("a", "b"),
    "linear_backward_data": ("dy", "w"),
    "linear_backward_weights": ("x", "dy"),
    "scaled_matmul": ("a", "b", "a_scale", "b_scale"),
    "quantized_linear": ("x", "codes", "scales"),
    "softmax": ("x",),
    "softmax_backward": ("dy", "x"),
    "log_softmax": ("x",),
    "log_softmax_backward": ("dy", "x"),
    "cross_entropy": ("logits", "labels"),
    "cross_entropy_backward": ("dy", "logits", "labels"),
    "layer_norm": ("x", "w"),
    "layer_norm_backward": ("dy", "x", "w"),
    "rms_norm": ("x", "w"),
    "rms_norm_backward": ("dy", "x", "w"),
    "attention": ("q", "k", "v"),
    "attention_backward": ("dy", "q", "k", "v"),
}
OPTIONAL = ("bias", "add", "zero_points", "mask", "boolean_mask", "lengths")

# The types of scaled_matmul's elements and scales.
SCALED_FORMATS = {
    "fp8": (ml_dtypes.float8_e4m3fn, np.float32),
    "fp8_e5m2": (ml_dtypes.float8_e5m2, np.float32),
    "mxfp8": (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu),
    "mxfp4": (ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu),
    "nvfp4": (ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn),
}
_FIXED_TYPES = {"codes": "u1", "zero_points": "u1", "labels": "i8", "lengths": "i4", "boolean_mask": "?"}


@dataclass(frozen=True)
class Call:
    """`sizes` is (*batch, M, K, N) for a product, (*rows, width) for an operation over the last axis, and
    (batch, heads, KV heads, queries, keys, head size) for attention.

    In `options`, an optional operand is True, or its shape. "boolean_mask" is passed as `mask`.
    """

    op: str
    sizes: Shape
    dtype: str
    options: Mapping[str, Any] = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)  # by role: "transposed", or one of `Buffer`'s

    @property
    def is_product(self) -> bool:
        return "matmul" in self.op or "linear" in self.op

    @property
    def shapes(self) -> dict[str, Shape]:
        """Of each operand that is passed."""
        usual = self._product_shapes() if self.is_product else self._other_shapes()
        given: dict[str, Any] = dict.fromkeys(OPERATIONS[self.op], True)
        given |= {role: self.options[role] for role in OPTIONAL if role in self.options}
        return {role: usual[role] if shape is True else shape for role, shape in given.items()}

    def type_of(self, role: str) -> np.dtype[Any]:
        kind: Any = _FIXED_TYPES.get(role) or DTYPES.get(self.dtype)
        dtype: np.dtype[Any] = np.dtype(SCALED_FORMATS[self.dtype]["scale" in role] if kind is None else kind)
        return dtype

    def operands(self, fill: Fill) -> dict[str, Array]:
        """Every input array by its role, in its layout."""
        operands = {}
        for role, shape in self.shapes.items():
            values, layout = fill(role, shape, self.type_of(role)), self.layouts.get(role)
            values = values.astype(self.type_of(role))
            if layout == "transposed":
                values = values.mT.copy().mT
            elif layout:
                values = Buffer(values, layout).array
            operands[role] = values
        return operands

    def run(self, function: Callable[..., Any], operands: Mapping[str, Array]) -> tuple[Array, ...]:
        """Its results, however many."""
        keywords = {**self.options, **operands}
        if "boolean_mask" in keywords:
            keywords["mask"] = keywords.pop("boolean_mask")
        required = [keywords.pop(role) for role in OPERATIONS[self.op]]
        returned = function(*required, **keywords)
        return returned if isinstance(returned, tuple) else (returned,)

    def _product_shapes(self) -> dict[str, Shape]:
        *batch, m, k, n = self.sizes
        block = self.options.get("block", self.options.get("group_size", "row"))
        runs = 1 if isinstance(block, str) else -(-k // block)
        return {
            **dict.fromkeys(("a", "x"), (*batch, m, k)),
            **dict.fromkeys(("add", "dy"), (*batch, m, n)),
            **dict.fromkeys(("scales", "zero_points"), (n, runs)),
            "b": (*batch, k, n),
            "w": (n, k),
            "bias": (n,),
            "a_scale": (1 if block == "tensor" else m, runs),
            "b_scale": (runs, 1 if block == "tensor" else n),
            "codes": (n, -(-k * self.options.get("bits", 8) // 8)),
        }

    def _other_shapes(self) -> dict[str, Shape]:
        if "attention" in self.op:
            batch, heads, kv_heads, queries, keys, size = self.sizes
            return {
                **dict.fromkeys(("q", "dy"), (batch, heads, queries, size)),
                **dict.fromkeys(("k", "v"), (batch, kv_heads, keys, size)),
                **dict.fromkeys(("mask", "boolean_mask"), (batch, heads, queries, keys)),
                "lengths": (batch,),
            }
        return {
            **dict.fromkeys(("x", "logits"), self.sizes),
            **dict.fromkeys(("w", "bias"), self.sizes[-1:]),
            "labels": self.sizes[:-1],
            "dy": self.sizes[:-1] if "cross_entropy" in self.op else self.sizes,
        }

    def ordinary(self, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        """Normal data, or whatever comes nearest to it and is valid in this role."""
        if role in ("codes", "zero_points"):
            return rng.integers(0, 256 if role == "codes" else 1 << self.options["bits"], shape)
        if role in ("labels", "lengths"):
            return rng.integers(0, self.sizes[-1] if role == "labels" else self.sizes[-2] + 1, shape)
        if role == "boolean_mask":
            return np.asarray(rng.random(shape) < 0.7)
        if "scale" in role:
            return np.asarray(2 ** rng.uniform(-2, 1, shape) / 2 ** self.options.get("bits", 0))
        return np.asarray(rng.standard_normal(shape))
