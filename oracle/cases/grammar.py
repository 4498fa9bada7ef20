"""Drawing a whole case: a problem, its data, its options and where its operands lie."""

from typing import Any

from ...problems import FLOATS, Conv, Pool
from ..primitives import primitive
from ..tolerance.contracts import is_winograd_shape
from .capability import Capability
from .case import TENSORS, Case
from .choices import Choices
from .conform import conform
from .geometry import draw_problem
from .quantized import MAX_TERMS
from .sizes import problem_from, sizes_of

_THREADS = {
    None: 8, 1: 15, 2: 17, 3: 14, 4: 9, 5: 3, 6: 2, 7: 8, 8: 3, 16: 1, 20: 1, 23: 1, 26: 1, 27: 5, 28: 3,
    64: 2, 92: 1, 0: 4,
}  # fmt: skip
_FLOAT_DATA = {
    "exact": 24, "small": 18, "random": 18, "positive": 9, "wide": 7, "sparse": 5, "negative": 4,
    "subnormal": 4, "huge": 4, "range": 4,
}  # fmt: skip
_INTEGER_DATA = {
    "small": 15,
    "7bit": 25,
    "exact": 20,
    "random": 10,
    "extreme": 12,
    "positive": 12,
    "sparse": 6,
}
_SPECIALS = {
    "nan": 22, "inf": 20, "-inf": 12, "mixed": 8, "nan_bits": 9, "nan_block": 6, "-inf_block": 12,
    "lowest_block": 7, "zero_block": 7, "scattered": 30,
}  # fmt: skip
_LAYOUTS = {
    "first": 30, "last": 24, "sliced": 9, "sliced_last": 8, "stepped": 6, "reversed": 6, "rsck": 4,
    "fortran": 4, "broadcast": 4, "uniform": 2, "far": 3,
}  # fmt: skip


def draw_case(choose: Choices, capability: Capability, dtypes: tuple[str, ...], effort: float = 1.0) -> Case:
    op, dtype = primitive(capability.op), choose.pick(dtypes)
    threads = choose.weighted(_THREADS) if "threads" in capability.named else None
    threads = choose.between(9, 64) if threads == 0 else threads
    ranks = capability.allowed("rank") or (1, 2, 3)
    problem = draw_problem(choose, op.problem_type, ranks, threads, effort)
    if dtype not in FLOATS and op.terms(problem) > MAX_TERMS:
        sizes = sizes_of(problem)
        problem = problem_from(Conv, sizes | {"inputs": sizes["inputs"] * MAX_TERMS // op.terms(problem)})
    settings = _options(choose) | (
        _float_settings(choose, isinstance(problem, Pool)) if dtype in FLOATS else _integer_settings(choose)
    )
    if op.terms(problem) > 256 and choose.chance(15):
        settings["data"] = "positive"  # same-sign sums are what narrow accumulators lose
    if choose.chance(60 if is_winograd_shape(problem) else 25 if settings["activation"] == "sigmoid" else 3):
        settings["accuracy"] = "fast"
    if settings.get("special"):
        given = [name for name in ("bias", "multiply", "add") if settings[name] and name in capability.named]
        settings["special_in"] = choose.pick((*op.operands * 2, op.operands[-1], *given))
    seed = choose.below(2**16)
    case = Case(
        op.name, dtype, problem, seed=seed, threads=threads, layouts=_layouts(choose, op.operands), **settings
    )
    return conform(case, capability)


def _options(choose: Choices) -> dict[str, Any]:
    return {
        "bias": choose.weighted({None: 50, "same": 32, "f32": 18}),
        "activation": choose.weighted({None: 58, "relu": 26, "sigmoid": 16}),
        "multiply": choose.weighted({None: 84, "per_channel": 8, "full": 8}),
        "add": choose.weighted({None: 80, "per_channel": 8, "full": 12}),
        "post_f32": choose.chance(35),
        "out": choose.chance(50),
        "count_include_pad": not choose.chance(50),
        "return_indices": choose.chance(50),
        "indices": choose.chance(50),
        "return_mask": choose.chance(60),
        "placement": choose.weighted({"end": 45, "start": 28, "odd": 22, "roomy": 5}),
        "calls": choose.weighted({"once": 80, "twice": 10, "reused": 10}),
    }


def _float_settings(choose: Choices, is_pool: bool) -> dict[str, Any]:
    return {
        "data": choose.weighted(_FLOAT_DATA),
        "special": choose.weighted(_SPECIALS) if choose.chance(34 if is_pool else 24) else None,
        "out_dtype": choose.weighted({None: 74, "f32": 18, "bf16": 4, "f16": 4}),
    }


def _integer_settings(choose: Choices) -> dict[str, Any]:
    def zero_point() -> int:
        return choose.pick(
            (0, 0, 0, 1, 127, 128, 255, choose.below(256), choose.below(256), choose.below(256))
        )

    return {
        "data": choose.weighted(_INTEGER_DATA),
        "scale": choose.weighted({None: 35, "common": 30, "per_channel": 35}),
        "out_dtype": choose.pick(("u8", "s8", "u8", "s8", "f32")),
        "x_zero_point": zero_point(),
        "y_zero_point": zero_point(),
    }


def _layouts(choose: Choices, operands: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Mostly those that fast paths are written for, and those with one operand out of line."""
    style = choose.weighted({"first": 32, "last": 24, "one": 20, "each": 24})
    common = style if style in ("first", "last") else choose.pick(("first", "last"))
    layouts = {tensor: choose.weighted(_LAYOUTS) if style == "each" else common for tensor in TENSORS}
    if style == "last":
        layouts["w"] = choose.pick(("last", "rsck", "first"))
    if style == "one":
        layouts[choose.pick((*operands, *operands, "out"))] = choose.weighted(_LAYOUTS)
    return tuple(layouts.items())
