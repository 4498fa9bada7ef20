"""The fully connected layer."""

from dataclasses import replace
from math import prod
from operator import attrgetter

import numpy as np

from ... import reference
from ...problems import Linear
from ..bounds.products import Products
from ..data.floats import floats
from ..model.capability import Capability
from ..model.choices import Choices
from ..model.geometry import Geometry, Large, Sizes
from ..model.operation import Operation, Tensor, register
from ..model.setting import flag, resets
from . import sizes as draws
from .options import ACCURACY, ACTIVATION, BIAS, OUT_DTYPE, POST_OPS, channel_vector, post_ops

_KEYS = ("batch", "inputs", "outputs")
_LAYERS = (  # of BERT, GPT-2, ViT, MiniLM, ResNet and DLRM
    (768, 768), (768, 3072), (3072, 768), (768, 2304), (384, 1536), (1536, 384), (2048, 1000), (512, 2048),
    (1024, 1024), (512, 256), (479, 1024),
)  # fmt: skip


def _all_large(choose: Choices) -> Sizes:
    return {
        key: choose.near((256, 256, 384, 512)) if choose.chance(40) else choose.between(129, 560)
        for key in _KEYS
    }


def _whole_tiles(choose: Choices) -> Sizes:
    tile = choose.pick((256, 128, 256, 64))
    return {key: tile * choose.between(1, 512 // tile) for key in _KEYS}


def _layer(choose: Choices) -> Sizes:
    sizes = dict(zip(_KEYS, (choose.pick((16, 32, 64, 128, 197, 256)), *choose.pick(_LAYERS)), strict=True))
    sizes[choose.pick(_KEYS)] += choose.pick((0, 0, 0, 1, -1, choose.between(-8, 8)))
    return sizes


def _decode(choose: Choices) -> Sizes:
    long, short = choose.pick((4096, 2048, 4096, 3072, 5120, 8192)), choose.pick((1024, 1024, 1280, 2048))
    long += choose.pick((0, 0, 1, choose.between(1, 500)))
    inputs, outputs = (short, long) if choose.chance(30) else (long, min(short, 2**23 // long))
    return {"batch": choose.pick((1, choose.between(1, 8))), "inputs": inputs, "outputs": outputs}


def _long_axis(choose: Choices) -> Sizes:
    long = choose.pick((4096, 4096, 8192)) + choose.pick((0, 1, 64, choose.between(1, 900)))
    return {key: choose.pick((128, choose.between(64, 200))) for key in _KEYS} | {choose.pick(_KEYS): long}


def _few(choose: Choices) -> Sizes:
    return {key: choose.pick((choose.between(1, 4), choose.between(2, 18))) for key in _KEYS}


class Dense(Geometry):
    problem_type, plainest, rules = Linear, "mb1ic1oc1", draws.LAYER_RULES
    dimensions = {  # noqa: RUF012
        "batch": draws.BATCH,
        "inputs": draws.INPUTS,
        "outputs": draws.OUTPUTS,
    }

    def sizes(self, problem: Linear) -> Sizes:
        return {"batch": problem.batch, "inputs": problem.in_channels, "outputs": problem.out_channels}

    def problem(self, sizes: Sizes) -> Linear:
        return Linear(*(sizes[key] for key in _KEYS))

    def fit(self, problem: Linear, capability: Capability) -> Linear:
        names = (["batch"], ["channels", "in_channels"], ["channels", "out_channels"])
        sizes = zip(self.sizes(problem).items(), names, strict=True)
        return self.resized(problem, {key: draws.sized(capability, size, *own) for (key, size), own in sizes})  # type: ignore[no-any-return]

    def draw(self, choose: Choices, capability: Capability, threads: int | None, effort: float) -> Sizes:
        def cost(sizes: Sizes) -> float:
            rows, inputs, outputs = sizes.values()
            elements = rows * inputs + rows * outputs + inputs * outputs
            return (prod(sizes.values()) + draws.ELEMENT_COST * elements) / effort

        family = choose.weighted({"general": 70, "layer": 15, "long": 13, "empty": 2})
        rows = draws.count(choose) if choose.chance(55) else draws.batch(choose)
        sizes = {"batch": rows, "inputs": draws.count(choose), "outputs": draws.count(choose)}
        if family == "layer":
            sizes |= {"inputs": draws.usual_width(choose), "outputs": draws.usual_width(choose)}
        sizes["outputs"] = sizes["inputs" if choose.chance(10) else "outputs"]
        kept = (
            {"inputs", "outputs"}
            if family == "layer" and choose.chance(60)
            else {choose.pick(_KEYS), choose.pick(_KEYS)}
        )
        if family == "long":
            kept = draws.lengthen(choose, sizes, [*_KEYS])
        draws.trim(choose, sizes, [*_KEYS], kept, threads, cost, 2_000_000 * (family in ("layer", "long")))
        return sizes | ({choose.pick(_KEYS): 0} if family == "empty" else {})

    def large(self) -> list[Large]:
        return [
            Large("all axes large", _all_large, 6),
            Large("whole tiles", _whole_tiles, 4),
            Large("network layers", _layer, 2),
            Large("decode", _decode, 2),
            Large("a second panel", _long_axis, 3),
            *(
                draws.past_16_bits(noun, key, _few)
                for noun, key in zip(("rows", "inputs", "outputs"), _KEYS, strict=True)
            ),
            draws.past_32_mib(self, "weights", attrgetter("w_shape"), _few, "inputs", "outputs"),
            draws.past_32_mib(self, "input", attrgetter("x_shape"), _few, "batch", "inputs"),
            draws.past_32_mib(self, "output", attrgetter("y_shape"), _few, "batch", "outputs"),
        ]


_X = Tensor("x", attrgetter("x_shape"), ("batch", "inputs"), lambda _: ("samples", "input channels"))
_W = Tensor(
    "w", attrgetter("w_shape"), ("outputs", "inputs"), lambda _: ("output channels", "input channels")
)
_Y = Tensor("y", attrgetter("y_shape"), ("batch", "outputs"), lambda _: ("samples", "output channels"))
_MASK = flag("return_mask", 30, "", traits=(resets("mask", "without the mask", "return_mask", False),))

register(
    Operation(
        "linear",
        reference.linear,
        Dense(),
        operands=(_X, _W),
        outputs=(_Y, replace(_Y, name="mask", dtype=lambda _: np.dtype(bool), option="return_mask")),
        fixed=(),
        problem_of=Linear.forward,
        terms=attrgetter("in_channels"),
        factors=("x", "w"),
        data=floats(),
        bound=Products,
        options=(BIAS, *POST_OPS, ACTIVATION, OUT_DTYPE, ACCURACY, _MASK),
        optional=(channel_vector("bias"), *post_ops(_Y)),
    )
)
