"""Our models of the checkers that hold random data to a fixed tolerance."""

import numpy as np

from kernelgate.problems import Array, Conv, dtype_name

from ..calls import Call
from .rule import Rule, Shape, Test


class AssertClose(Rule):
    """torch.testing.assert_close with its defaults, on normal data."""

    name = "assert_close"
    poisons_output = True  # as PyTorch's tests of out= do
    notices_changed_inputs = True  # a test that calls its reference second would

    def floats(self, call: Call, draw: int, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        return rng.standard_normal(shape)

    def tolerances(self, dtype: str) -> tuple[float, float]:
        return {"f32": (1.3e-6, 1e-5), "bf16": (1.6e-2, 1e-5), "f16": (1e-3, 1e-5)}.get(dtype, (0, 0))

    def accepts(self, test: Test, results: list[Array]) -> bool:
        (sample,), (got,) = test.samples, results
        return np.allclose(got, sample.rounded, *self.tolerances(dtype_name(sample.call.result_dtype)))


class AllClose(AssertClose):
    name = "allclose 1e-2"

    def tolerances(self, dtype: str) -> tuple[float, float]:
        return 1e-2, 1e-2


class MIOpen(Rule):
    """MIOpenDriver: RMS error over the largest magnitude, with its limits for direct algorithms."""

    name = "MIOpen"

    def floats(self, call: Call, draw: int, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        size = 1 if "pool" in call.op else 0.01
        return size * (rng.random(shape) - (0.5 if role == "w" else 0))

    def limit(self, call: Call) -> float:
        if "pool" in call.op:
            return 5e-3 if call.dtype != "f32" else 1e-6 if "backward" in call.op else 1e-5
        limit = {"f16": 8.2e-3, "bf16": 6.56e-2}.get(call.dtype, 1.5e-6)
        return 2 * limit if call.op == "conv_backward_weights" else limit

    def accepts(self, test: Test, results: list[Array]) -> bool:
        (sample,), (got,) = test.samples, results
        both = np.stack([got, sample.rounded])
        largest = abs(both[np.isfinite(both)]).max(initial=0)
        rms = np.linalg.norm(sample.differences(got)) / np.sqrt(max(got.size, 1))
        return bool(rms <= self.limit(sample.call) * largest)


class Ggml(Rule):
    """test-backend-ops: normalised mean squared error, and a sentinel between every two tensors."""

    name = "ggml"
    has_sentinels = True

    def floats(self, call: Call, draw: int, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        return rng.uniform(-1, 1, shape)

    def limit(self, call: Call) -> float:
        p = call.problem
        depthwise = isinstance(p, Conv) and 1 < p.groups == p.in_channels
        return 1e-7 if depthwise or "pool" in call.op or call.op == "conv_backward_bias" else 5e-4

    def accepts(self, test: Test, results: list[Array]) -> bool:
        (sample,), (got,) = test.samples, results
        power = np.square(sample.rounded[np.isfinite(sample.rounded)]).sum()
        return bool(np.square(sample.differences(got)).sum() <= self.limit(sample.call) * power)
