"""Max and average pooling, and their gradients."""

from dataclasses import replace
from functools import partial
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from ... import reference
from ...problems import DTYPES, Array, Pool, Shape
from ..bounds.multilinear import Average, Shares
from ..bounds.selection import Maximum, Routed
from ..data.floats import Fill, floats
from ..data.stream import Stream, scaled
from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.geometry import Dimension, Large, Sizes
from ..model.operation import Data, Operation, register
from ..model.setting import Setting, flag
from . import sizes as draws
from .options import ACTIVATION, OUT_DTYPE, POST_OPS, post_ops
from .window_draws import draw_windowed, perturb, small_window, usual_window
from .windows import WINDOW_DIMENSIONS, Windowed, images, overlaps

_SPECIAL_PERCENT = 34
_COVERINGS, _MOST_DRAWS = 12, 256  # times that each tap should hold a maximum; draws for that
_FAMILIES = {
    "general": 56, "layer": 14, "overhang": 8, "global": 6, "long": 4, "large window": 7, "large image": 2,
    "empty": 3,
}  # fmt: skip
_LAYERS = (  # (channels, side, kernel, stride), from ResNet, VGG, Inception, AlexNet and YOLO
    (64, 112, 3, 2), (128, 56, 2, 2), (192, 28, 3, 1), (2048, 7, 7, 7), (96, 55, 3, 2), (256, 20, 5, 1),
    (64, 56, 3, 2), (64, 56, 56, 56), (256, 28, 2, 2), (128, 20, 13, 1),
)  # fmt: skip


def _layer(choose: Choices) -> Sizes:
    channels, side, kernel, stride = choose.pick(_LAYERS)
    batch = min(
        choose.pick((1, 1, 2, 8)),
        max(1, 2**24 * stride**2 // (channels * (side * kernel) ** 2)),
        2**21 // (channels * side**2),
    )
    sizes = {"batch": batch, "inputs": channels, "ceil_mode": choose.chance(25)}
    sizes |= usual_window((side, side), (kernel, kernel), stride, kernel != stride and choose.chance(70))
    if choose.chance(35):
        perturb(choose, sizes)
    return sizes


def _blocks(is_whole: bool, choose: Choices) -> Sizes:
    kernel, stride = choose.pick(((3, 2), (2, 2), (3, 1)))
    sides = [32 if is_whole else choose.between(28, 40) for _ in range(2)]
    channels = choose.pick((64, 128, 256)) if is_whole else choose.between(64, 130)
    window = usual_window(sides, (kernel, kernel), stride)
    return {"batch": choose.pick((1, 2, 4) if is_whole else (8, 9)), "inputs": channels} | window


def _halving(choose: Choices) -> Sizes:
    window = usual_window([choose.between(20, 60)] * 2, [choose.pick((2, 3))] * 2, 2)
    return {"batch": choose.between(1, 2), "inputs": choose.between(8, 64)} | window


def _few(choose: Choices, rank: int = 0) -> Sizes:
    return {"batch": choose.between(1, 2), "inputs": choose.between(1, 4)} | small_window(choose, rank)


def _long_window(choose: Choices) -> Sizes:
    kernel = choose.pick((256, 257, choose.between(258, 520)))
    sides, kernels = [kernel + choose.between(0, 300), choose.between(1, 9)], [kernel, 1]
    order = choose.pick((slice(1), slice(None), slice(None, None, -1)))
    return _few(choose) | usual_window(
        sides[order], kernels[order], choose.pick((1, 7, 256)), choose.chance(50)
    )


class Pooling(Windowed):
    problem_type, plainest, strides_by_kernel = Pool, "mb1ic1ih2kh2sh2", True
    dimensions = {
        "batch": draws.BATCH,
        "inputs": replace(draws.INPUTS, phrase="{} channels"),
        "ceil_mode": Dimension("ceil_mode={}", 0, keyword="ceil_mode"),
    } | WINDOW_DIMENSIONS

    def sizes(self, problem: Pool) -> Sizes:
        own = {"batch": problem.batch, "inputs": problem.channels, "ceil_mode": int(problem.ceil_mode)}
        return own | self.window_sizes(problem)

    def problem(self, sizes: Sizes) -> Pool:
        return Pool(sizes["batch"], sizes["inputs"], self.axes(sizes))

    def fit(self, problem: Pool, capability: Capability) -> Pool:
        channels = draws.sized(capability, problem.channels, "channels", "in_channels", "out_channels")
        fields = (
            draws.sized(capability, problem.batch, "batch"),
            channels,
            self.fitted_axes(problem, capability),
        )
        return problem if fields == (problem.batch, problem.channels, problem.axes) else Pool(*fields)

    def draw(self, choose: Choices, capability: Capability, threads: int | None, effort: float) -> Sizes:
        family = choose.weighted(_FAMILIES)
        channels = {"inputs": (draws.usual_width if family == "layer" else draws.count)(choose)}
        return draw_windowed(
            choose, family, channels, capability.allowed("rank") or (1, 2, 3), threads, effort
        )

    def large(self) -> list[Large]:
        return [
            Large("network layers", _layer, 6),
            Large("all axes large", partial(_blocks, False), 3),
            Large("whole tiles", partial(_blocks, True), 3),
            draws.past_16_bits("channels", "inputs", _few),
            draws.past_16_bits("images", "batch", _few),
            draws.past_16_bits("columns", "size1", partial(_few, rank=2)),
            Large("a window side of 256", _long_window),
            draws.past_32_mib(
                self, "input", attrgetter("x_shape"), _halving, "batch", "inputs", "size0", "size1"
            ),
        ]


class Averaging(Pooling):
    def own(self, problem: Pool) -> Pool | None:
        return problem if set(problem.dilation) == {1} else None


def _ramps(case: Case, _: Stream, arrays: dict[str, Array]) -> None:
    """Each plane rises or falls in the least steps, so a window's last or first tap alone is its maximum."""
    if case["data"] in ("rising", "falling"):
        dtype, pixels = DTYPES[case.dtype], prod(case.problem.input_size)
        bits = np.dtype(f"u{dtype.itemsize}")
        steps = np.minimum(
            np.arange(pixels)[:: -1 if case["data"] == "rising" else 1], 2 ** (8 * dtype.itemsize - 3)
        )
        plane = (np.array(8, dtype).view(bits) - steps.astype(bits)).view(dtype)
        arrays["x"] = np.broadcast_to(plane.reshape(case.problem.input_size), case.problem.x_shape).copy()


def _for_every_tap(case: Case) -> list[Case]:
    """A lost tap shows only where it holds the maximum; and a maximum that starts from 0, only below 0."""
    draws = min(_COVERINGS * case.problem.taps // max(prod(case.problem.y_shape), 1), _MOST_DRAWS)
    kinds = ("negative", "rising", "falling", *["random"] * draws)
    return [case.but(data=kind, seed=case["seed"] + draw) for draw, kind in enumerate(kinds, 1)]


def _maxima(others: Fill, derived: Fill | None = None) -> Data:
    return replace(floats(_SPECIAL_PERCENT, others, derived, rising=4, falling=4), further=_for_every_tap)


def _competitors(case: Case, stream: Stream, arrays: dict[str, Array]) -> None:
    """The input of max pooling's gradient, which only decides who wins."""
    shape, dtype = case.problem.x_shape, DTYPES[case.dtype]
    if case["data"] in ("small", "sparse", "positive", "negative"):
        values = stream.signed(shape, stream.pick((0, 1, 3)))
        arrays["x"] = scaled(-1 - np.abs(values) if case["data"] == "negative" else values, 0, dtype)
    else:
        arrays["x"] = stream.reals(shape, 2, dtype)
    _ramps(case, stream, arrays)


def _winners(case: Case, _: Stream, arrays: dict[str, Array]) -> None:
    if case["indices"]:
        window = case.operation.fixed_by(case.problem)
        arrays["indices"] = reference.max_pool(arrays["x"], **window, return_indices=True)[1]


def _pool_of(x: Shape, kernel_size: Any, **window: Any) -> Pool:
    return Pool.forward(x, kernel_size, **window)


_WINDOW = ("kernel_size", "stride", "padding", "ceil_mode")
_X, _DX = (images(name, "x_shape", "inputs") for name in ("x", "dx"))
_Y, _DY = (images(name, "y_shape", "inputs") for name in ("y", "dy"))
_INDICES = replace(
    _Y,
    name="indices",
    is_structured=True,
    dtype=lambda call: DTYPES[call.problem.index_dtype],
    option="return_indices",
)
_COUNTS_PADDING = Setting(
    "count_include_pad", True, {True: 1, False: 1}, "when padding is counted", "option", describe=bool
)
_EPILOGUE = (*POST_OPS, replace(ACTIVATION, role="extra"))

register(
    Operation(
        "max_pool",
        reference.max_pool,
        Pooling(),
        operands=(_X,),
        outputs=(_Y, _INDICES),
        fixed=(*_WINDOW, "dilation"),
        problem_of=_pool_of,
        terms=lambda _: 1,
        factors=("x",),
        data=_maxima(_ramps),
        bound=Maximum,
        options=(*_EPILOGUE, flag("return_indices", 50, "without the indices")),
        optional=post_ops(_Y),
    ),
    Operation(
        "max_pool_backward",
        reference.max_pool_backward,
        Pooling(),
        operands=(_DY, _X),
        outputs=(_DX,),
        fixed=(*_WINDOW, "dilation"),
        problem_of=lambda _, x, **window: _pool_of(x, **window),
        terms=overlaps,
        factors=("dy",),
        data=_maxima(_competitors, _winners),
        bound=Routed,
        options=(
            OUT_DTYPE,
            flag("indices", 50, "without indices", describe=lambda given: given is not False),
        ),
        optional=(_INDICES,),
    ),
    Operation(
        "avg_pool",
        reference.avg_pool,
        Averaging(),
        operands=(_X,),
        outputs=(_Y,),
        fixed=_WINDOW,
        problem_of=_pool_of,
        terms=attrgetter("taps"),
        factors=("x",),
        data=floats(_SPECIAL_PERCENT),
        bound=Average,
        options=(*_EPILOGUE, OUT_DTYPE, _COUNTS_PADDING),
        optional=post_ops(_Y),
    ),
    Operation(
        "avg_pool_backward",
        reference.avg_pool_backward,
        Averaging(),
        operands=(_DY,),
        outputs=(_DX,),
        fixed=("input_shape", *_WINDOW),
        problem_of=lambda _, input_shape, **window: _pool_of(input_shape, **window),
        terms=overlaps,
        factors=("dy",),
        data=floats(_SPECIAL_PERCENT),
        bound=Shares,
        options=(OUT_DTYPE, _COUNTS_PADDING),
    ),
)
