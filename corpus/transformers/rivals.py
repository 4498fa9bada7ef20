"""Our models of four other checkers' rules for these operations. None runs the other project's code.

Each is taken at its best. It compares every output, is handed the witness's shapes, options, layouts,
masks, lengths and labels, and is given a sensible limit for a type that the real one does not test.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelgate import reference
from kernelgate.problems import Array, Shape

from ..rivals.rule import limits
from .calls import OPERATIONS, Call
from .faults import Fault
from .kernels import TwoPass

_STRUCTURE = ("mask", "boolean_mask", "lengths", "labels")
_F32_EPSILON = 2.0**-23


def distance(got: Array, wanted: Array) -> Array:
    """Equal infinities are 0 apart, as are two NaNs. Any other disagreement about them is infinite."""
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    with np.errstate(invalid="ignore"):
        apart = np.nan_to_num(abs(got - wanted), nan=np.inf, posinf=np.inf)
    return np.where((got == wanted) | np.isnan(got) & np.isnan(wanted), 0, apart)


def magnitude(x: Array) -> Array:
    return np.where(np.isfinite(x), abs(x.astype(np.float64)), 0)


class Eager(TwoPass):
    """A framework's own operators, each of which returns the input's type."""

    def dot(self, a: Array, b: Array) -> Array:
        return self.narrow(super().dot(a, b))

    def keep(self, x: Array) -> Array:
        return self.narrow(x)


@dataclass(frozen=True, eq=False)
class Sample:
    """One draw of data, and what the references make of it."""

    call: Call
    operands: dict[str, Array]

    def run(self, kernel: object) -> tuple[Array, ...]:
        return self.call.run(getattr(kernel, self.call.op), self.operands)

    @cached_property
    def exact(self) -> tuple[Array, ...]:
        return self.run(reference)

    @cached_property
    def eager(self) -> tuple[Array, ...]:
        return self.run(Eager())


class Rule(ABC):
    name: str

    def data(self, call: Call, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        return call.ordinary(rng, role, shape)

    @abstractmethod
    def accepts(self, sample: Sample, output: int, error: Array, wanted: Array) -> bool:
        """`wanted` is that output of the reference, rounded to the kernel's type."""

    def sample(self, fault: Fault, rng: np.random.Generator) -> Sample:
        call, witness = fault.witness, fault.witness_operands(int(rng.integers(1 << 32)))

        def fill(role: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
            if role in _STRUCTURE:
                return witness[role]
            return call.ordinary(rng, role, shape) if dtype.kind == "u" else self.data(call, rng, role, shape)

        return Sample(call, call.operands(fill))

    def passes(self, kernel: TwoPass, sample: Sample) -> bool:
        for output, (got, exact) in enumerate(zip(sample.run(kernel), sample.exact, strict=True)):
            wanted = exact.astype(got.dtype)
            if not self.accepts(sample, output, distance(got, wanted), wanted):
                return False
        return True


class AllClose(Rule):
    """atol = rtol = 1e-2 on normal data, as in BackendBench and flashinfer-bench."""

    name = "allclose 1e-2"

    def accepts(self, sample: Sample, output: int, error: Array, wanted: Array) -> bool:
        return bool((error <= 1e-2 + 1e-2 * magnitude(wanted)).all())


class FlashAttention(Rule):
    """On normal data, the largest error may be twice the eager one; three times for a cap or a gradient."""

    name = "FlashAttention"

    def accepts(self, sample: Sample, output: int, error: Array, wanted: Array) -> bool:
        factor = 3 if "softcap" in sample.call.options or "backward" in sample.call.op else 2
        nudge = np.array(0.3, wanted.dtype)
        slack = 2 * distance(wanted + nudge - nudge, wanted).max(initial=0)
        if wanted.itemsize == 4:  # without this, any other order of summation would fail in float32
            slack += 1e-5 * magnitude(wanted).max(initial=0)
        return bool((error <= factor * distance(sample.eager[output], wanted).max(initial=0) + slack).all())


class Ggml(Rule):
    """test-backend-ops: the squared error over the squared norm of a whole tensor, on uniform data."""

    name = "ggml"

    def data(self, call: Call, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        if "scale" in role:
            return super().data(call, rng, role, shape)
        return rng.uniform(-1, 1, shape) * (100 if role == "logits" else 1)

    def accepts(self, sample: Sample, output: int, error: Array, wanted: Array) -> bool:
        call = sample.call
        limit = 5e-4 if call.is_product or "attention" in call.op else 1e-6 if call.op == "softmax" else 1e-7
        limit = max(limit, float(limits(wanted.dtype).eps) ** 2)  # the tight limits are meant for float32
        return bool(np.square(error).sum() <= limit * np.square(magnitude(wanted)).sum())


class Benchdnn(Rule):
    """The matmul, softmax, lnorm and sdpa drivers, each with data on which little is rounded."""

    name = "benchdnn"

    def data(self, call: Call, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        def integers(largest: int, shape: Shape = shape) -> Array:
            return rng.integers(-largest, largest, shape, endpoint=True)

        if "scale" in role or (role == "w" and "norm" in call.op):
            return np.asarray(2.0 ** integers(2))
        if call.is_product:
            first, second = (64, 128) if call.dtype == "f32" else (4, 2)
            if role != OPERATIONS[call.op][0]:
                return integers(second)
            # Thinned, so that float32 holds every sum.
            terms = max(call.sizes) * first * max(second, 2 ** call.options.get("bits", 0))
            return np.asarray(integers(first) * (rng.random(shape) < 2**22 / terms))
        if role == "dy" or "attention" in call.op or role == "bias":
            return integers(2)
        centre = (*shape[:-1], 1)
        if "norm" not in call.op:
            return np.asarray(rng.choice([-89, 89], centre) + integers(1))
        # Opposite pairs about a mean that is a power of two make both moments exact.
        half = integers(16, (*shape[:-1], shape[-1] // 2)) / 16
        pairs = np.concatenate([half, -half, np.zeros(centre)], -1)[..., : shape[-1]]
        return np.asarray(pairs + 2.0 ** integers(1, centre))

    def accepts(self, sample: Sample, output: int, error: Array, wanted: Array) -> bool:
        call, size, epsilon = sample.call, magnitude(wanted), float(limits(wanted.dtype).eps)
        is_gradient, absolute = "backward" in call.op, np.array(_F32_EPSILON)
        if call.is_product:
            is_inexact = "activation" in call.options or call.options.get("alpha", 1) * 16 % 1
            relative, absolute = (max(epsilon, 8e-6), np.array(2e-5)) if is_inexact else (0, absolute)
        elif "attention" in call.op:
            relative = (32 if is_gradient else 8) * (1 + call.sizes[4]) * epsilon
            if is_gradient:
                absolute = np.array(5e-2)
            elif output == 0:
                weighted = Sample(call, {**sample.operands, "v": abs(sample.operands["v"])})
                absolute = epsilon * weighted.exact[0]
        else:
            if "norm" in call.op:
                relative = (5e-6 if output else 5e-7) * epsilon / _F32_EPSILON
            else:
                roundings = (1 if call.op.startswith("softmax") else 5) * (4 if is_gradient else 1)
                relative = max(10 * roundings * _F32_EPSILON, epsilon if is_gradient else 0)
            if is_gradient or "norm" in call.op:  # its excuse for cancellation
                absolute = np.maximum(absolute, max(epsilon, 1e-6) * size.max(initial=0))
        return bool((error <= np.maximum(relative * size, absolute)).all())


RIVALS: list[Rule] = [AllClose(), FlashAttention(), Ggml(), Benchdnn()]
