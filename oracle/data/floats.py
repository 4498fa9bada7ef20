"""Operands for sums and maxima of floats."""

from collections.abc import Callable
from dataclasses import replace
from math import frexp, isfinite, prod
from typing import Any

import numpy as np

from ...problems import DTYPES, Array, Shape
from ...reference.activations import GATED
from ..model.call import Call, most_terms
from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.common import is_given
from ..model.formats import finfo, precision
from ..model.operation import Data
from ..model.setting import Draft, Setting, resets
from .calls import THINNING, plain_options, repeat_for_layouts, thin_out, typical_terms
from .specials import SPECIALS, plant
from .stream import Stream, scaled

_ACCUMULATOR_BITS = 24
_MULTIPLIER_BITS = 2
_KINDS = {
    "exact": 24, "small": 17, "random": 18, "positive": 9, "wide": 7, "sparse": 4, "negative": 4,
    "subnormal": 4, "huge": 4, "range": 4, "unit": 2,
}  # fmt: skip
_REAL = ("random", "range", "rising", "falling")
_SYMMETRIC = ("exact", "small", "unit", "sparse", "wide", "random")
_ADDED = ("bias", "multiply", "add")
_EXPONENTS = range(-40, 61)  # of a typical result, with room for its factors and its sums
_ON_THE_CURVE = (1, 3, 8)  # GELU's dip, its shoulders, and past where exp overflows
_ENOUGH_OUTPUTS, _MOST_DRAWS = 128, 16  # for some to fall on each side of a limit

Fill = Callable[[Case, Stream, dict[str, Array]], None]


def floats(
    special_percent: int = 24, others: Fill | None = None, derived: Fill | None = None, **more_kinds: int
) -> Data:
    """`others` fills what the usual kinds do not; `derived`, the operands that follow from the rest."""

    def draw_kind(choose: Choices, draft: Draft, capability: Capability) -> str:
        is_long = capability.operation.terms(draft["problem"]) > 256
        # Sums of one sign are what narrow accumulators lose.
        return "positive" if is_long and choose.chance(15) else choose.weighted(_KINDS | more_kinds)

    def draw_special(choose: Choices, *_: Any) -> str | None:
        return choose.weighted(SPECIALS) if choose.chance(special_percent) else None

    ordinary = resets(
        "magnitude", "on values of ordinary size", "data", "exact", ("subnormal", "huge", "range")
    )
    settings = (
        Setting("data", "exact", _KINDS | more_kinds, draw=draw_kind, traits=(ordinary,)),
        *THINNING,
        Setting("exponent", also=_EXPONENTS),  # of a typical result, if the seed is not to choose it
        Setting("special", None, SPECIALS, draw=draw_special, fit=_fit_special, traits=(_NO_SPECIAL,)),
        Setting(
            "special_in", also=None, draw=_draw_target, fit=lambda name, draft, _: draft["special"] and name
        ),
    )
    plain = ("small", "exact", "positive", "wide", "random")
    return Data(
        settings, lambda case: _build(case, others, derived), _most_telling, plain, further=_at_each_bend
    )


_NO_SPECIAL = resets("special", "on ordinary values", "special", None, declaration="finite=True")


def _most_telling(dtype: str) -> str:
    """f32 can take full-width sums and still show one lost term."""
    return "exact" if dtype == "f32" else "small"


def _draw_target(choose: Choices, draft: Draft, capability: Capability) -> str | None:
    names = capability.operation.positional
    return draft["special"] and choose.pick(
        (*names * 2, names[-1], *(name for name in _ADDED if draft.get(name)))
    )


def _fit_special(special: str | None, draft: Draft, capability: Capability) -> str | None:
    op, target = capability.operation, draft["special_in"]
    is_allowed = special == "zero_block" or not capability.declared.get("finite")
    return special if is_allowed and target in op.tensors and is_given(op, target, draft) else None


def _build(case: Case, others: Fill | None, derived: Fill | None) -> Call:
    stream, op, special = Stream(case["seed"]), case.operation, case["special"]
    arrays, quantum = (
        (_real_operands(case, stream), 0.0) if case["data"] in _REAL else _exact_operands(case, stream)
    )
    thin_out(case, arrays[op.factors[0]])
    if others:
        others(case, stream, arrays)
    for name, array in arrays.items():
        if special and (name == case["special_in"] or special == "scattered"):
            plant(special, array, stream)
    repeats = repeat_for_layouts(case, arrays)
    if derived:
        derived(case, stream, arrays)
    call = Call(op, case.problem, arrays, plain_options(case), "any", quantum, finite=special is None)
    if special != "lowest_block" and (quantum or (case["data"] == "random" and not repeats)):
        symmetric = case["data"] in _SYMMETRIC and not repeats
        call = replace(call, nature="exact" if quantum else "random", symmetric=symmetric)
    return call if repeats or special else replace(call, thin=case["thin"])


def _typical_exponent(case: Case, stream: Stream) -> int:
    """Of a result. An activation needs arguments on its slope and far out on its tails.

    A clamp needs some on each side of a limit, and not so many beyond it that it hides the sums.
    """
    if case["exponent"] is not None:
        return int(case["exponent"])
    slope = (1, 2, 3, 4, 5, 7) if case["activation"] == "sigmoid" else (-3, 0, 1, 3, 6)
    usual = stream.pick((-1, 1, 2, 2, 3, 4, 8) if case["activation"] in GATED else slope)
    if not (limits := _limit_exponents(case)):
        return usual
    near = stream.pick(limits) + stream.pick((-1, 0, 0, 1)) + 2 * (case["activation"] == "sigmoid")
    return min(near, finfo(DTYPES[case.dtype]).maxexp - 1) if stream.below(4) else min(usual, max(limits) + 1)


def _limit_exponents(case: Case) -> list[int]:
    """Of the clamp's limits other than 0, as far as the dtype can reach them."""
    limits, form = plain_options(case).get("clamp", ()), finfo(DTYPES[case.dtype])
    least, most = max(form.minexp + 6, _EXPONENTS[0]), min(form.maxexp, _EXPONENTS[-1]) - 2
    return [min(max(frexp(limit)[1], least), most) for limit in limits if limit and isfinite(limit)]


def _at_each_bend(case: Case) -> list[Case]:
    """One draw has results of one size, so each limit of a clamp and each part of a curve gets its own."""
    is_curved = case["activation"] in GATED or (case["activation"] and case["clamp"])
    exponents = {each + step for each in _limit_exponents(case) for step in (0, 2)}
    exponents |= {*_ON_THE_CURVE} if is_curved else set()
    outputs = max(prod(case.operation.outputs[0].shape(case.problem)), 1)
    return [
        case.but(data="exact", thin=1, part=0, exponent=exponent, seed=case["seed"] + 2 * draw)
        for exponent in sorted(exponents)
        for draw in range(min(-(-_ENOUGH_OUTPUTS // outputs), _MOST_DRAWS))
    ]


def _epilogue_operands(case: Case) -> list[tuple[str, Shape, np.dtype[Any]]]:
    shape, operands = case.operation.outputs[0].shape(case.problem), []
    axis = case.operation.geometry.channel_axis
    for name in _ADDED:
        if form := case[name]:
            is_f32 = form == "f32" if name == "bias" else case["post_f32"]
            operands.append(
                (name, shape if form == "full" else (shape[axis],), DTYPES["f32" if is_f32 else case.dtype])
            )
    return operands


def _exact_operands(case: Case, stream: Stream) -> tuple[dict[str, Array], float]:
    """Integers times a power of two, so small that any partial sum in any order fits the accumulator.

    Returns the unit of the products too: 0 if there are too many terms for any data to be exact.
    """
    op, dtype, kind = case.operation, DTYPES[case.dtype], case["data"]
    repeats = case[f"{op.factors[0]}.layout"] in ("broadcast", "uniform")  # which can undo the thinning
    terms = max(most_terms(op.terms(case.problem), 1 if repeats else case["thin"]), 1)
    same_sign = kind in ("positive", "negative")
    growth = (typical_terms(case).bit_length() - 1) // (
        1 if same_sign else 2
    )  # of a sum over a term, in bits
    addends = bool(case["bias"]) + bool(case["add"])
    room = _ACCUMULATOR_BITS - (terms + (addends << growth) - 1).bit_length()
    room -= _MULTIPLIER_BITS * bool(case["multiply"])
    bits = _factor_bits(case, stream, max(room, 0), growth)
    sum_bits = sum(bits) + growth
    exponents = _factor_exponents(case, stream, bits, sum_bits)
    unit, arrays = sum(exponents), {}
    for name, width, exponent in zip(op.factors, bits, exponents, strict=True):
        values = stream.nonzero(op.tensors[name].shape(case.problem), width)
        if same_sign:
            values = np.abs(values) * (-1 if kind == "negative" and name == op.factors[0] else 1)
        if kind == "sparse":
            values *= stream.signed(values.shape, 0)
        arrays[name] = scaled(values, exponent, dtype)
    for name, shape, own_dtype in _epilogue_operands(case):
        if name == "multiply":
            arrays[name] = scaled(stream.signed(shape, _MULTIPLIER_BITS), 0, own_dtype)
        else:
            top = min(unit + sum_bits, finfo(own_dtype).maxexp - 1)
            width = min(top - unit, precision(own_dtype))
            arrays[name] = scaled(stream.nonzero(shape, width), top - width, own_dtype)
    return arrays, 2.0**unit if room >= 0 else 0.0


def _factor_bits(case: Case, stream: Stream, room: int, growth: int) -> list[int]:
    """Each factor's integers reach 2**bits."""
    digits, count = precision(DTYPES[case.dtype]), len(case.operation.factors)
    if case["data"] == "wide":
        widest = stream.below(count)
        return [min(digits, room) * (index == widest) for index in range(count)]
    wanted = {
        "sparse": 0,
        "unit": 0,
        "small": min(digits - 1 - growth, stream.pick((1, 2, 4))),  # rounding the output hides no term
        "positive": stream.pick((0, 2, 6, room)),
        "negative": stream.pick((2, 6, room)),
    }.get(case["data"], digits + stream.pick((2, 3, 5)) - growth)  # sums just past the output's bits: ties
    total = min(max(wanted, 0), room)
    return [min((total + index) // count, digits) for index in reversed(range(count))]


def _factor_exponents(case: Case, stream: Stream, bits: list[int], sum_bits: int) -> list[int]:
    limits, count = finfo(DTYPES[case.dtype]), len(bits)
    if case["data"] == "subnormal":
        tiny, lift = stream.below(count), stream.pick((0, 0, 4))
        return [limits.minexp - limits.nmant if index == tiny else lift for index in range(count)]
    top = min(limits.maxexp + 1, 100) if case["data"] == "huge" else _typical_exponent(case, stream)
    unit = min(top - sum_bits, limits.maxexp - 1)
    return [min((unit + index) // count, limits.maxexp - 1 - bits[index]) for index in range(count)]


def _real_operands(case: Case, stream: Stream) -> dict[str, Array]:
    op, dtype = case.operation, DTYPES[case.dtype]
    top, terms = _typical_exponent(case, stream), op.terms(case.problem) // case["thin"]
    each = (top - terms.bit_length() // 2 + 1) // len(op.factors)
    arrays = {name: stream.reals(op.tensors[name].shape(case.problem), each, dtype) for name in op.factors}
    if case["data"] == "range":
        spread = 2 if case.dtype == "f16" else stream.pick((3, 4, 6 if len(op.factors) == 2 else 5))
        for name, values in arrays.items():
            exponents = stream.signed(values.shape, spread)
            arrays[name] = np.ldexp(values.astype(np.float32), exponents).astype(dtype)
    for name, shape, own_dtype in _epilogue_operands(case):
        arrays[name] = stream.reals(shape, 1 if name == "multiply" else top - 1, own_dtype)
    return arrays
