"""Our model of benchdnn's correctness mode on the CPU: sparse small integers, compared exactly."""

import numpy as np

from kernelgate.problems import Array, dtype_name

from ..calls import POSITIONAL, Call
from .rule import Rule, Shape, Test, limits, terms

# The largest magnitude of each operand.
_PRODUCT_RANGES = {
    "f32": {"x": 32, "w": 32, "dy": 8},
    "bf16": {"x": 4, "w": 4, "dy": 4},
    "f16": {"x": 4, "w": 2, "dy": 4},
    "s8": {"x": 4, "w": 4},
    "u8": {"x": 8, "w": 4},
}
_POOL_RANGES = {"f32": 2048, "bf16": 32, "f16": 32}
_BIAS_RANGE = 8
_DIGITS = {"f32": 24, "bf16": 8, "f16": 11, "s32": 31, "s8": 7, "u8": 8}


def ranges_and_density(call: Call) -> tuple[dict[str, int], float]:
    """Chosen so that no sum needs more digits than the output has."""
    ranges, wide_output = dict(_PRODUCT_RANGES[call.dtype]), call.result_dtype.itemsize == 4
    if call.dtype == "u8" and wide_output:
        ranges["x"] = 160
    if call.dtype == "bf16" and call.op == "linear":
        ranges["w"] = 8
    largest_product = np.prod([ranges[role] for role in POSITIONAL[call.op]])
    safe_terms = 2 ** _DIGITS[dtype_name(call.result_dtype)] / largest_product
    if call.op == "conv_int8" and not wide_output:
        safe_terms *= 3  # so that some results saturate
    return ranges, min(1, float(safe_terms) / max(terms(call), 1))


class Benchdnn(Rule):
    name = "benchdnn"
    poisons_output = True

    def floats(self, call: Call, draw: int, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        return self.integers(call, rng, role, shape)

    def integers(self, call: Call, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        if role not in POSITIONAL[call.op]:
            return rng.integers(-_BIAS_RANGE, _BIAS_RANGE, shape, endpoint=True)
        if "pool" in call.op:
            high = _POOL_RANGES[call.dtype]
            return rng.integers(0 if call.op.startswith("avg") else -high, high, shape, endpoint=True)
        ranges, density = ranges_and_density(call)
        low = 0 if role == "x" and call.dtype == "u8" else -ranges[role]
        values = rng.integers(low, ranges[role], shape, endpoint=True)
        if role == "w" and call.dtype == "s8":
            values = 2 * rng.integers(-2, 2, shape, endpoint=True)
        if role == ("dy" if "backward" in call.op else "x"):
            values *= rng.random(shape) < density
        values.flat[:1] = rng.integers(1, ranges[role] // 2, endpoint=True) * 2
        return values

    def accepts(self, test: Test, results: list[Array]) -> bool:
        (sample,), (got,) = test.samples, results
        call, difference, size = sample.call, sample.differences(got), abs(sample.rounded)
        if call.result_dtype.kind in "iu":
            near_tie = abs(sample.exact % 1 - 0.5) < 9e-6
            return bool((difference <= near_tie).all())
        epsilon = float(limits(call.result_dtype).eps)
        tiny = size <= 1e-5
        relative = np.where(tiny | (difference == 0), difference, difference / size)
        passed = relative <= (10 * epsilon if call.op.startswith("avg") else 0)
        passed |= tiny & (difference < np.finfo(np.float32).eps)
        if call.options.get("activation"):
            passed |= (difference <= max(epsilon, 2e-5)) | (relative <= max(epsilon, 8e-6))
        return bool(passed.all())
