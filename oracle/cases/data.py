"""The operands that a case stands for. docs/tolerance-model.md says what each kind of data is for."""

from dataclasses import replace
from typing import Any

import numpy as np

from ... import reference
from ...problems import DTYPES, Array, Shape
from ..floats import finfo
from ..primitives import shape_of
from .call import Call
from .case import DEFAULTS, EXACT_DATA, Case
from .layouts import REPEATING, repeat_as
from .quantized import quantized_operands
from .specials import plant
from .stream import Stream, scaled

_ACCUMULATOR_BITS = 24
_MULTIPLIER_BITS = 2
_SYMMETRIC = ("exact", "small", "sparse", "wide", "random")
_PLAIN_OPTIONS = (
    "activation", "threads", "accuracy", "count_include_pad", "return_indices", "return_mask",
    "x_zero_point", "y_zero_point",
)  # fmt: skip


def build_call(case: Case) -> Call:
    """The arrays are contiguous; whoever runs the call gives them the case's layouts."""
    stream, op = Stream(case.seed), case.primitive
    options = {name: getattr(case, name) for name in _PLAIN_OPTIONS if getattr(case, name) != DEFAULTS[name]}
    if case.out_dtype:
        options["out_dtype"] = DTYPES[case.out_dtype]
    if op.model == "integer":
        arrays = quantized_operands(case, stream)
        if case.scale == "common":
            options["scale"] = arrays.pop("scale")[0]
        call = Call(op, case.problem, arrays, options, "exact", 1.0)
    elif case.data in EXACT_DATA:
        arrays, quantum = _exact_operands(case, stream)
        call = Call(op, case.problem, arrays, options, "exact" if quantum else "any", quantum)
    else:
        arrays = _real_operands(case, stream)
        call = Call(op, case.problem, arrays, options, "random" if case.data == "random" else "any")
    if op.model == "routed":
        arrays["x"] = _competitors(case, stream)
    for name, array in arrays.items():
        if case.special and (name == case.special_in or case.special == "scattered"):
            plant(case.special, array, stream)
    repeats = [
        (tensor, layout) for tensor, layout in case.layouts if layout in REPEATING and tensor in arrays
    ]
    for tensor, layout in repeats:
        arrays[tensor] = repeat_as(layout, arrays[tensor])
    if case.indices:
        geometry = op.geometry_of(case.problem)
        arrays["indices"] = reference.max_pool(arrays["x"], **geometry, return_indices=True)[1]
    if case.special == "lowest_block" or (repeats and call.nature == "random"):
        call = replace(call, nature="any")
    symmetric = case.data in _SYMMETRIC and not repeats and call.nature != "any"
    return replace(call, symmetric=symmetric, finite=case.special is None)


def _precision(dtype: np.dtype[Any]) -> int:
    return int(finfo(dtype).nmant) + 1


def _typical_exponent(case: Case, stream: Stream) -> int:
    """Of a result. Sigmoid needs arguments on its slope and far out on its tails."""
    return stream.pick((1, 2, 3, 4, 5, 7) if case.activation == "sigmoid" else (-3, 0, 1, 3, 6))


def _epilogue_operands(case: Case) -> list[tuple[str, Shape, np.dtype[Any]]]:
    y_shape, operands = case.problem.y_shape, []
    for name in ("bias", "multiply", "add"):
        if form := getattr(case, name):
            is_f32 = form == "f32" if name == "bias" else case.post_f32
            shape = y_shape if form == "full" else y_shape[1:2]
            operands.append((name, shape, DTYPES["f32" if is_f32 else case.dtype]))
    return operands


def _exact_operands(case: Case, stream: Stream) -> tuple[dict[str, Array], float]:
    """Integers times a power of two, so small that any partial sum in any order fits the accumulator.

    Returns the unit of the products too: 0 if there are too many terms for any data to be exact.
    """
    dtype, names = DTYPES[case.dtype], case.primitive.factors
    terms = max(case.primitive.terms(case.problem), 1)
    same_sign = case.data in ("positive", "negative")
    growth = (terms.bit_length() - 1) // (1 if same_sign else 2)  # bits by which a sum outgrows a term
    addends = bool(case.bias) + bool(case.add)
    room = _ACCUMULATOR_BITS - (terms + (addends << growth) - 1).bit_length()
    room -= _MULTIPLIER_BITS * bool(case.multiply)
    bits = _factor_bits(case, stream, max(room, 0), growth)
    sum_bits = sum(bits) + growth
    exponents = _factor_exponents(case, stream, bits, sum_bits)
    unit, arrays = sum(exponents), {}
    for name, width, exponent in zip(names, bits, exponents, strict=True):
        values = stream.nonzero(shape_of(name, case.problem), width)
        if same_sign:
            values = np.abs(values) * (-1 if case.data == "negative" and name == names[0] else 1)
        if case.data == "sparse":
            values *= stream.signed(values.shape, 0)
        arrays[name] = scaled(values, exponent, dtype)
    for name, shape, own_dtype in _epilogue_operands(case):
        if name == "multiply":
            arrays[name] = scaled(stream.signed(shape, _MULTIPLIER_BITS), 0, own_dtype)
        else:
            top = min(unit + sum_bits, finfo(own_dtype).maxexp - 1)
            width = min(top - unit, _precision(own_dtype))
            arrays[name] = scaled(stream.nonzero(shape, width), top - width, own_dtype)
    return arrays, 2.0**unit if room >= 0 else 0.0


def _factor_bits(case: Case, stream: Stream, room: int, growth: int) -> list[int]:
    """Each factor's integers reach 2**bits."""
    precision, count = _precision(DTYPES[case.dtype]), len(case.primitive.factors)
    if case.data == "wide":
        widest = stream.below(count)
        return [min(precision, room) * (index == widest) for index in range(count)]
    wanted = {
        "sparse": 0,
        "small": min(precision - 1 - growth, stream.pick((1, 2, 4))),  # rounding the output hides no term
        "positive": stream.pick((0, 2, 6, room)),
        "negative": stream.pick((2, 6, room)),
    }.get(case.data, precision + stream.pick((2, 3, 5)) - growth)  # sums just past the output's bits: ties
    total = min(max(wanted, 0), room)
    return [min((total + index) // count, precision) for index in reversed(range(count))]


def _factor_exponents(case: Case, stream: Stream, bits: list[int], sum_bits: int) -> list[int]:
    limits, count = finfo(DTYPES[case.dtype]), len(bits)
    if case.data == "subnormal":
        tiny, lift = stream.below(count), stream.pick((0, 0, 4))
        return [limits.minexp - limits.nmant if index == tiny else lift for index in range(count)]
    top = min(limits.maxexp + 1, 100) if case.data == "huge" else _typical_exponent(case, stream)
    unit = min(top - sum_bits, limits.maxexp - 1)
    return [min((unit + index) // count, limits.maxexp - 1 - bits[index]) for index in range(count)]


def _real_operands(case: Case, stream: Stream) -> dict[str, Array]:
    dtype, names = DTYPES[case.dtype], case.primitive.factors
    top = _typical_exponent(case, stream)
    each = (top - case.primitive.terms(case.problem).bit_length() // 2 + 1) // len(names)
    arrays = {name: stream.reals(shape_of(name, case.problem), each, dtype) for name in names}
    if case.data == "range":
        spread = 2 if case.dtype == "f16" else stream.pick((3, 4, 6 if len(names) == 2 else 5))
        for name, values in arrays.items():
            exponents = stream.signed(values.shape, spread)
            arrays[name] = np.ldexp(values.astype(np.float32), exponents).astype(dtype)
    for name, shape, own_dtype in _epilogue_operands(case):
        arrays[name] = stream.reals(shape, 1 if name == "multiply" else top - 1, own_dtype)
    return arrays


def _competitors(case: Case, stream: Stream) -> Array:
    """The input of max pooling's gradient, which only decides who wins."""
    shape, dtype = case.problem.x_shape, DTYPES[case.dtype]
    if case.data not in ("small", "sparse", "positive", "negative"):
        return stream.reals(shape, 2, dtype)
    values = stream.signed(shape, stream.pick((0, 1, 3)))
    return scaled(-1 - np.abs(values) if case.data == "negative" else values, 0, dtype)
