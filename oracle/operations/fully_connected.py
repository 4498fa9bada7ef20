"""The fully connected layer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod
from operator import attrgetter

import numpy as np

from ... import reference
from ...problems import BatchedLinear, Linear, Shape
from ..bounds.products import Products
from ..data.floats import floats
from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.geometry import Dimension, Geometry, Large, Sizes, listed
from ..model.operation import Operation, Tensor, register
from ..model.setting import Trait, flag, resets
from . import sizes as draws
from .options import ACCURACY, BIAS, OUT_DTYPE, POST_OPS, PRODUCT_FINISH, channel_vector, post_ops

_KEYS = ("batch", "inputs", "outputs")
_MULTIPLES = {
    "batch": ["batch"],
    "inputs": ["channels", "in_channels"],
    "outputs": ["channels", "out_channels"],
}
_BATCH_AXES = {1: 45, 2: 32, 3: 13, 4: 4, 0: 6}  # the odds of each number of them
_FEW_ROWS = 12  # so many cost little more than one, and leave room for several axes above 1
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


def _batch_axes(capability: Capability) -> tuple[int, ...]:
    return capability.allowed("batch_axes") or (tuple(_BATCH_AXES) if capability.takes_all else (1,))


def _are_batch_axes(value: object) -> bool:
    return all(type(each) is int and each in _BATCH_AXES for each in listed(value))


def _reshaped(problem: Linear, batch_shape: Shape) -> Linear:
    return BatchedLinear.of(batch_shape, problem.in_channels, problem.out_channels)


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
        sizes = self.sizes(problem).items()
        fitted = {key: draws.sized(capability, size, *_MULTIPLES.get(key, ())) for key, size in sizes}
        return self.resized(problem, fitted)  # type: ignore[no-any-return]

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


class BatchedDense(Dense):
    """Its "batch" is the last batch axis, and "outer0" and so on are those before it. A "vector" has none."""

    channel_axis = -1
    rules = Dense.rules | {"batch_axes": (_are_batch_axes, "some of 0, 1, 2, 3, 4")}
    dimensions = Dense.dimensions | {
        "outer": Dimension("an outer batch axis of {}", plain=2, keyword="batch_axes")
    }

    def sizes(self, problem: Linear) -> Sizes:
        *outer, batch = problem.batch_shape or (1,)
        others = {f"outer{axis}": size for axis, size in enumerate(outer)}
        return super().sizes(problem) | {"batch": batch} | (others if problem.batch_shape else {"vector": 1})

    def problem(self, sizes: Sizes) -> Linear:
        shape = (*(size for key, size in sizes.items() if key.startswith("outer")), sizes["batch"])
        is_vector = "vector" in sizes and shape == (1,)
        return BatchedLinear.of(() if is_vector else shape, sizes["inputs"], sizes["outputs"])

    def fit(self, problem: Linear, capability: Capability) -> Linear:
        counts, count = _batch_axes(capability), len(problem.batch_shape)
        is_too_few = not count and draws.sized(capability, 1, "batch") > 1
        if (count not in counts and not capability.takes_all) or is_too_few:
            count = min(counts, key=lambda each: (each == 0, abs(each - count)))
            padded = (1,) * count + problem.batch_shape
            first = len(padded) - count + 1  # the axes up to here are merged
            problem = _reshaped(problem, (prod(padded[:first]), *padded[first:]) if count else ())
        fitted = super().fit(problem, capability)
        return fitted if count else _reshaped(fitted, ())

    def varied(self, choose: Choices, sizes: Sizes, capability: Capability) -> Sizes:
        """About as many rows, spread over the batch axes."""
        counts, rows = _batch_axes(capability), sizes["batch"]
        if counts == (1,):
            return sizes
        if rows > _FEW_ROWS:  # a vector would lose what these sizes were drawn for
            counts = tuple(filter(None, counts)) or counts
        count = choose.weighted({each: odds for each, odds in _BATCH_AXES.items() if each in counts})
        shape: list[int] = []
        for _ in range(count - 1):
            size = choose.pick((2, 3, 2, 1, 4, 5, 8))
            shape.append(size if size * prod(shape) * min(rows, 2) <= max(rows, _FEW_ROWS) else 1)
        last = max(-(-rows // prod(shape)), min(rows, 2))
        shape.insert(choose.below(count) if count and choose.chance(30) else len(shape), last)
        return self.sizes(BatchedLinear.of(shape[:count], sizes["inputs"], sizes["outputs"]))

    def flat(self, problem: Linear) -> Linear:
        return _reshaped(problem, (problem.batch,)) if isinstance(problem, BatchedLinear) else problem

    def undeclared(self, capability: Capability) -> tuple[str, str] | None:
        if capability.takes_all or "batch_axes" in capability.declared:
            return None
        return "x of other than two axes", "batch_axes=[0, 1, 2, 3]"

    def simpler(self, problem: Linear) -> Iterator[Linear]:
        """One batch axis less: dropped, or merged with the next."""
        shape = problem.batch_shape
        for axis in range(len(shape) - 1):
            for size in (shape[axis + 1], shape[axis] * shape[axis + 1]):
                yield _reshaped(problem, (*shape[:axis], size, *shape[axis + 2 :]))

    def traits(self) -> list[Trait]:
        def flatten(case: Case) -> Case:
            return case.but(problem=self.flat(case.problem))

        plain = Trait("batch axes", "with one batch axis", flatten, declaration="batch_axes=1")
        return [plain, *super().traits()]


def _labels(channels: str, problem: Linear) -> tuple[str, ...]:
    outer = [f"along batch axis {axis}" for axis in range(len(problem.batch_shape) - 1)]
    return (*outer, *["samples"] * bool(problem.batch_shape), channels)


_X = Tensor("x", attrgetter("x_shape"), ("batch", "inputs"), partial(_labels, "input channels"))
_W = Tensor(
    "w", attrgetter("w_shape"), ("outputs", "inputs"), lambda _: ("output channels", "input channels")
)
_Y = Tensor("y", attrgetter("y_shape"), ("batch", "outputs"), partial(_labels, "output channels"))
_MASK = flag("return_mask", 30, "", traits=(resets("mask", "without the mask", "return_mask", False),))

register(
    Operation(
        "linear",
        reference.linear,
        BatchedDense(),
        operands=(_X, _W),
        outputs=(_Y, replace(_Y, name="mask", dtype=lambda _: np.dtype(bool), option="return_mask")),
        fixed=(),
        problem_of=BatchedLinear.forward,
        terms=attrgetter("in_channels"),
        factors=("x", "w"),
        data=floats(),
        bound=Products,
        options=(BIAS, *POST_OPS, *PRODUCT_FINISH, OUT_DTYPE, ACCURACY, _MASK),
        optional=(channel_vector("bias", axis=-1), *post_ops(_Y)),
    )
)
