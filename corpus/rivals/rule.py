"""What a model of another checker consists of: its data, its comparison and its memory checks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from kernelgate import reference
from kernelgate.problems import Array, Conv, Pool

from ..calls import Call
from ..faults import Fault
from ..trials import Outcome, poison, run

Shape = tuple[int, ...]
DRAWS = 32  # of data for each call, for the gate too


def evaluate(call: Call, operands: dict[str, Array], without: Sequence[str] = ()) -> tuple[Array, ...]:
    """The reference's results, not rounded to any output type."""
    arrays, keywords = call.arguments(operands)
    for key in ("threads", "out_dtype", *without):
        keywords.pop(key, None)
    if "scale" in keywords:
        keywords["out_dtype"] = "f32"
    returned = getattr(reference, call.op)(*arrays, **keywords)
    return returned if isinstance(returned, tuple) else (returned,)


def limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def terms(call: Call) -> int:
    """The length of each output's sum."""
    p = call.problem
    if isinstance(p, Pool):
        return p.taps
    if call.op in ("conv_backward_weights", "conv_backward_bias"):
        return p.batch * prod(p.y_shape[2:])
    if isinstance(p, Conv) and call.op == "conv_backward_data":
        return p.out_channels // p.groups * p.taps
    return prod(p.w_shape[1:])


@dataclass(frozen=True, eq=False)
class Sample:
    """One draw of data, and what the reference makes of it."""

    call: Call
    operands: dict[str, Array]
    old_output: Array

    @cached_property
    def results(self) -> tuple[Array, ...]:
        return evaluate(self.call, self.operands)

    @property
    def exact(self) -> Array:
        return self.results[0].astype(np.float64)

    @cached_property
    def rounded(self) -> Array:
        """The correctly rounded result, in float64."""
        dtype, y = self.call.result_dtype, self.exact
        if dtype.kind in "iu":
            y = np.rint(y).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return y.astype(dtype).astype(np.float64)

    def differences(self, got: Array) -> Array:
        """From the rounded result. Equal infinities differ by 0."""
        return np.where(got == self.rounded, 0, abs(got - self.rounded))


@dataclass(frozen=True)
class Test:
    """The samples that get one verdict, and the number of their draw."""

    draw: int
    samples: list[Sample]


class Rule(ABC):
    name: str
    draws = DRAWS
    poisons_output = False  # otherwise it holds the numbers that an earlier test left
    has_sentinels = False
    notices_changed_inputs = False

    @abstractmethod
    def floats(self, call: Call, draw: int, rng: np.random.Generator, role: str, shape: Shape) -> Array: ...

    @abstractmethod
    def accepts(self, test: Test, results: list[Array]) -> bool: ...

    def integers(self, call: Call, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        low, high = (0, 255) if role == "x" and call.dtype == "u8" else (-128, 127)
        return rng.integers(low, high, shape, endpoint=True)

    def repeats(self, call: Call) -> int:
        return 1

    def tests(self, fault: Fault, seed: int) -> Iterator[Test]:
        """The fault's witness, with this rule's data, and without guard pages, which no rival has."""
        layouts = {role: name for role, name in fault.witness.layouts.items() if not name.startswith("page")}
        call, rng = replace(fault.witness, layouts=layouts), np.random.default_rng(seed)

        def fill(draw: int, role: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
            if dtype.kind in "iu":
                return self.integers(call, rng, role, shape)
            return self.floats(call, draw, rng, role, shape)

        def sample(draw: int) -> Sample:
            operands = call.operands(partial(fill, draw))
            stale = rng.uniform(-1, 1, call.result_shape).astype(call.result_dtype)
            old_output = poison(call) if self.poisons_output else stale
            return Sample(_rescaled(call, operands, fault), operands, old_output)

        for draw in range(self.draws):
            yield Test(draw, [sample(draw) for _ in range(self.repeats(call))])

    def passes(self, function: Callable[..., Any], tests: Sequence[Test]) -> bool:
        for test in tests:
            outcomes = [run(function, s.call, s.operands, s.old_output) for s in test.samples]
            if not all(map(self._is_orderly, test.samples, outcomes)):
                return False
            if not self.accepts(test, [outcome.results[0].astype(np.float64) for outcome in outcomes]):
                return False
        return True

    def _is_orderly(self, sample: Sample, outcome: Outcome) -> bool:
        """Every rule is credited with comparing shapes, indices and masks exactly."""
        return (
            outcome.results[0].shape == sample.exact.shape
            and all(map(np.array_equal, outcome.results[1:], sample.results[1:]))
            and not (self.has_sentinels and (outcome.overrun or outcome.underrun))
            and not (self.notices_changed_inputs and outcome.inputs_changed)
        )


def _rescaled(call: Call, operands: dict[str, Array], fault: Fault) -> Call:
    """Moves `scale` by a power of two, so that this data covers the output range as the witness's does."""
    if "scale" not in call.options:
        return call
    theirs, ours = (
        np.linalg.norm(evaluate(call, data, without=("scale", "y_zero_point", "activation"))[0])
        for data in (operands, fault.witness_operands())
    )
    factor = 2 ** np.rint(np.log2(ours / max(float(theirs), 1)))
    return replace(call, options={**call.options, "scale": np.multiply(call.options["scale"], factor)})
