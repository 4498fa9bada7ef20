"""Comparing a kernel's result with the admissible values."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log, prod, sqrt
from typing import Any

import numpy as np

from ...problems import DTYPES, Array, Pool, Shape, dtype_name
from ..cases.call import Call
from .admissible import Admissible, admissible
from .contracts import ALLOWANCES, FAST, STRICT, Contract, widened
from .requantization import IntegerSums, requantized
from .rounding import nearest
from .selection import Winners
from .sums import FALSE_ALARM, Sums

_LEAST_BIAS = 0.05  # of the radius; a right sum's errors have a spread of about 0.03
_LEAST_OUTPUTS_FOR_BIAS = 64


@dataclass(frozen=True)
class Verdict:
    message: str | None = None  # None: the result is right
    wrong: Array | None = None  # which outputs, where the failure lies in values
    budget_used: float | None = None  # the largest error over its radius, on random data

    @property
    def passed(self) -> bool:
        return self.message is None


class Judge:
    """Judges any number of results of one call, under any contracts, running the reference once."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._kept: list[tuple[slice, _Part]] = []

    @np.errstate(all="ignore")
    def __call__(self, result: Any, contract: Contract = STRICT) -> Verdict:
        if self.call.options.get("accuracy") == "fast":
            contract |= FAST
        outputs, expected = (
            result if isinstance(result, tuple | list) else (result,),
            self._expected_outputs(),
        )
        if complaint := _check_form(outputs, expected):
            return Verdict(complaint)
        wrong = [np.zeros(self.call.result_shape, bool) for _ in outputs]
        examples: dict[int, str] = {}
        used, bias = None, None
        for images, part in self._parts():
            values = outputs[0][images]
            values = values if values.dtype.kind in "iu" else values.astype(np.float32, copy=False)
            allowed = part.admissible(contract)
            checks = [(values, allowed.admits(values), allowed)]
            if len(outputs) > 1:
                checks.append((outputs[1][images], *part.admits_second(outputs[1][images], contract)))
            for which, (got, admitted, bounds) in enumerate(checks):
                if not admitted.all():
                    wrong[which][images] = ~admitted
                    examples.setdefault(which, _example(expected[which][0], got, admitted, bounds, images))
            if not examples and (errors := part.relative_errors(values, allowed)) is not None:
                used = max(used or 0.0, float(errors.max()), -float(errors.min()))
                bias = bias or (None if contract else part.bias(errors))
        if examples:
            which = min(examples)
            count = f"{wrong[which].sum():,} of {wrong[which].size:,} values wrong"
            return Verdict(f"{count}: {examples[which]}", wrong[which])
        return Verdict(bias, np.ones_like(wrong[0])) if bias else Verdict(budget_used=used)

    def excuses(self, result: Any, contract: Contract) -> Iterator[str]:
        """The allowances that would each make this result right, the narrowest first."""
        values = result[0] if isinstance(result, tuple) else result
        for name, allowance in ALLOWANCES.items():
            if name in contract or not allowance.applies(self.call):
                continue
            if self(result, widened(contract, name)).passed and not self._rules_out(name, values):
                yield name

    def half_excuse(self, result: Any, contract: Contract) -> str | None:
        """A convention that, together with some loss of precision, would make this result right."""
        for name, allowance in ALLOWANCES.items():
            is_open = allowance.kind == "convention" and name not in contract and allowance.applies(self.call)
            is_telling = not self.call.finite or 0 < self.call.quantum < 2.0**-19 or name == "any_tie"
            if is_open and is_telling and any(self.excuses(result, widened(contract, name))):
                return name
        return None

    @np.errstate(all="ignore")
    def _rules_out(self, allowance: str, values: Array) -> bool:
        """On f32 data, a narrow accumulator is believed only if the result has no more bits than it does."""
        narrow = DTYPES.get(allowance.removesuffix("_accumulate"))
        if narrow is None or self.call.dtype != "f32":
            return False
        return not np.array_equal(nearest(values, narrow), values.astype(np.float32), equal_nan=True)

    def _expected_outputs(self) -> list[tuple[str, Shape, np.dtype[Any]]]:
        call = self.call
        outputs = [(call.primitive.result, call.result_shape, call.result_dtype)]
        if call.options.get("return_indices") and isinstance(call.problem, Pool):
            outputs.append(("indices", call.result_shape, DTYPES[call.problem.index_dtype]))
        if call.options.get("return_mask"):
            outputs.append(("mask", call.result_shape, np.dtype(bool)))
        return outputs

    def _parts(self) -> Iterator[tuple[slice, "_Part"]]:
        """A large call is judged a few images at a time, and nothing of it is kept."""
        call = self.call
        if not self._kept:
            for images, part in [(slice(None), call)] if call.sums_over_batch else call.batch_slices():
                if part is call:
                    self._kept = [(images, _Part(call, prod(call.result_shape)))]
                else:
                    yield images, _Part(part, prod(call.result_shape))
        yield from self._kept


class _Part:
    def __init__(self, call: Call, outputs: int) -> None:
        self._call = call
        self._sums = IntegerSums(call) if call.primitive.model == "integer" else Sums(call, outputs)
        self._last: tuple[Contract, Admissible] | None = None

    def admissible(self, contract: Contract) -> Admissible:
        if self._last is None or self._last[0] != contract:
            sums = self._sums
            self._last = (
                contract,
                (admissible(sums, contract) if isinstance(sums, Sums) else requantized(sums, contract)),
            )
        return self._last[1]

    def admits_second(self, got: Array, contract: Contract) -> tuple[Array, Admissible]:
        """For a maximum's indices or a ReLU's mask."""
        if self._call.primitive.model == "maximum":
            winners = Winners(self._call, contract)
            return winners.admits(got), Admissible(winners.first, winners.first)
        allowed = self.admissible(contract)
        assert allowed.before_activation is not None
        low, high = allowed.before_activation
        if "round_twice" in contract:
            low = np.minimum(low, allowed.low)
        bits = Admissible((low.astype(np.float32) > 0) & ~np.asarray(allowed.nan_too), high > 0)
        return (got == bits.low) | (got == bits.high), bits

    def relative_errors(self, got: Array, allowed: Admissible) -> Array | None:
        """Each sum's signed error over its radius, where the result shows the sum itself."""
        call, radius = self._call, allowed.radius
        is_bare = (
            call.arrays.keys() <= {*call.primitive.operands, "indices"} and "activation" not in call.options
        )
        if not (call.nature == "random" and call.finite and is_bare and got.size) or isinstance(
            radius, float
        ):
            return None
        if call.primitive.terms(call.problem) <= 4:  # a few roundings can all be the worst
            return None
        true = self._sums.value
        rounded = nearest(true, call.result_dtype)
        if call.result_dtype.itemsize == 4:
            errors = got - rounded
        else:  # the least error that rounds to this value
            errors = np.where(got == rounded, 0, (got.astype(np.float64) + rounded) / 2 - true)
        relative = np.zeros(got.shape, np.float32)
        np.divide(errors, radius, out=relative, where=radius > 0, casting="unsafe")
        return relative

    def bias(self, errors: Array) -> str | None:
        """Efron's bound: symmetric errors sum to t times their norm with a chance of exp(-t² / 2)."""
        if errors.size < _LEAST_OUTPUTS_FOR_BIAS or self._call.primitive.model not in ("products", "sum"):
            return None
        errors = errors.ravel()
        norm = float(np.linalg.norm(errors))
        if norm < _LEAST_BIAS * sqrt(errors.size):  # no mean can be larger
            return None
        limit = max(sqrt(2 * log(4 / FALSE_ALARM)) * norm, _LEAST_BIAS * errors.size)
        for total, directions in (
            (errors.sum(), ("down", "up")),
            (errors @ np.sign(self._sums.value).ravel(), ("toward zero", "away from zero")),
        ):
            if abs(total) > limit:
                share = abs(total) / errors.size
                return (
                    f"the errors lean {directions[int(total > 0)]}: their mean is {share:.2f} of the radius"
                )
        return None


def _check_form(outputs: Any, expected: list[tuple[str, Shape, np.dtype[Any]]]) -> str | None:
    if len(outputs) != len(expected):
        return f"the result has {len(outputs)} parts; return {' and '.join(name for name, _, _ in expected)}"
    for output, (name, shape, dtype) in zip(outputs, expected, strict=True):
        if not isinstance(output, np.ndarray):
            return f"{name} is {output!r:.60}, not an array"
        if output.shape != shape:
            return f"{name} has shape {output.shape}; it must be {shape}"
        if output.dtype != dtype:
            return f"{name} has dtype {dtype_name(output.dtype)}; it must be {dtype_name(dtype)}"
    return None


def _example(name: str, got: Array, admitted: Array, bounds: Admissible, images: slice) -> str:
    index = np.unravel_index(np.argmin(admitted), admitted.shape)
    value, low, high = (f"{float(array[index]):.10g}" for array in (got, bounds.low, bounds.high))
    position = ", ".join(map(str, (index[0] + (images.start or 0), *index[1:])))
    allowed = (
        f"the only admissible value is {low}"
        if low == high
        else f"the admissible interval is [{low}, {high}]"
    )
    return f"{name}[{position}] is {value}, but {allowed}"
