"""Our model of TOSA's dot-product compliance test: six data sets, and element, variance and bias limits."""

from functools import lru_cache
from math import ceil, prod, sqrt

import numpy as np

from kernelgate.problems import DTYPES, Array, Conv, Linear

from ..calls import POSITIONAL, Call
from ..kernels import Transposed
from .rule import Rule, Sample, Shape, Test, evaluate, limits, terms

_MIN_DOT_PRODUCTS = 1000
_SPECIAL_SET = 6  # after the specification's six; its conformance suite also has tests of special values
_SPECIAL_VALUES = (np.nan, np.inf, -np.inf, 0.0, -0.0)


def term_numbers(call: Call, role: str, shape: Shape) -> Array:
    """Each element's place in the sums that it enters."""
    p, index = call.problem, np.indices(shape)
    if isinstance(p, Linear):
        return np.asarray(index[-1])
    if call.op in ("conv_backward_weights", "conv_backward_bias"):
        return np.asarray(np.ravel_multi_index((index[0], *index[2:]), (shape[0], *shape[2:])))
    channel = index[0 if role == "w" and call.op == "conv_backward_data" else 1]
    sizes = (*p.kernel_size, terms(call) // p.taps)
    return np.asarray(np.ravel_multi_index((*index[2:], channel), sizes, mode="wrap"))


class Tosa(Rule):
    """With local_bound on, its stricter setting. Maximum pooling and integers must be exact."""

    name = "TOSA"
    draws = _SPECIAL_SET + 1

    def repeats(self, call: Call) -> int:
        """Its statistics need 1000 outputs, for which it would raise the batch."""
        return ceil(_MIN_DOT_PRODUCTS / (prod(call.result_shape) or _MIN_DOT_PRODUCTS))

    def floats(self, call: Call, draw: int, rng: np.random.Generator, role: str, shape: Shape) -> Array:
        first, second = rng.uniform(-1, 1, (2, *shape))
        if draw == _SPECIAL_SET:
            # Thin enough that some sums meet none, or only one.
            density = 0.5 if call.op.startswith("max") else 1 / (2 * terms(call) + 2)
            # Of several NaNs, any may take a gradient, so those would only raise false alarms.
            specials = _SPECIAL_VALUES[call.op == "max_pool_backward" :]
            return np.where(rng.random(shape) < density, rng.choice(specials, shape), first)
        if role in ("multiply", "add") or call.op.startswith("max") or not first.size:
            return np.asarray(first)
        n, bound = max(terms(call), 1), 255.875 if call.dtype == "f16" else 2.0**64 - 2.0**56
        if role == "bias":
            return np.asarray((draw == 1) * bound**2 / (n + 1) * (0.75 * np.sign(first) + 0.25 * second))
        k, is_weight = term_numbers(call, role, shape), POSITIONAL[call.op].index(role) == 1
        zero = (np.random.default_rng(draw).random(shape) < 0.5) != is_weight
        match draw:
            case 0:
                values = np.where(zero, 0, first)
            case 1:
                values = bound / sqrt(n + 1) * (0.75 * np.sign(first) + 0.25 * second)
            case 2:
                values = np.where(k == 0, 1, first / sqrt(n))
            case 3:
                values = np.where(k == 0, 16 * np.sign(first), np.exp(2 * first) * second)
            case 4:
                values = np.where(k == n // 2, 0.5 - zero, np.where(zero, 0, bound / sqrt(n) * first))
            case _:
                values = bound / sqrt(n) * first
        return values

    def accepts(self, test: Test, results: list[Array]) -> bool:
        call = test.samples[0].call
        if call.op in ("max_pool", "conv_int8"):
            expected = [sample.rounded for sample in test.samples]
            return np.array_equal(results, expected, equal_nan=True)
        narrowing = 2 ** ((23 - limits(call.result_dtype).nmant) / 2)
        ksb = ceil(terms(call) / narrowing) + len({"bias", "multiply", "add"} & call.options.keys())
        limit, variance = (6 if call.dtype == "f32" else 2) * ksb, 1.6 * ksb
        errors = np.array([_errors(s, got, limit) for s, got in zip(test.samples, results, strict=True)])
        return bool(
            (abs(errors) <= limit).all()
            and np.square(errors).sum() <= variance * errors.size
            and (test.draw not in (3, 4, 5) or abs(errors.sum()) <= sqrt(10 * variance * errors.size))
        )


def _errors(sample: Sample, got: Array, limit: float) -> Array:
    """In half units in the last place of the sum of magnitudes."""
    output, bound = limits(sample.call.result_dtype), _sums_of_magnitudes(sample)
    half_ulp = float(output.eps) / 2
    waived = ~(bound * (1 + limit * half_ulp) <= float(output.max))
    if sample.call.options.get("activation") == "sigmoid":  # TOSA fuses nothing: add the two steps' errors
        bound = bound / 4 + sample.exact
    errors = (got - sample.exact) / np.maximum(bound * half_ulp, float(output.tiny))
    return np.where(np.isnan(sample.exact), np.where(np.isnan(got), 0, np.inf), np.where(waived, 0, errors))


@lru_cache(maxsize=1024)
def _sums_of_magnitudes(sample: Sample) -> Array:
    call, floor = sample.call, float(limits(DTYPES[sample.call.dtype]).tiny)
    magnitudes = {role: np.maximum(abs(a.astype(np.float64)), floor) for role, a in sample.operands.items()}
    if call.op == "max_pool_backward":
        magnitudes["x"] = sample.operands["x"]
    bound = evaluate(call, magnitudes, without=("activation", "clamp"))[0]
    if isinstance(call.problem, Conv) and not np.isfinite(bound).all():
        # Its bound multiplies the padding too, as this kernel does, and a NaN from that waives the limit.
        arrays, keywords = call.arguments(magnitudes)
        bound = np.where(np.isnan(getattr(Transposed(), call.op)(*arrays, **keywords)), np.nan, bound)
    return bound
