"""oneDNN's words for directions, types, layouts and attributes, as benchdnn and the verbose log use them."""

import re
from dataclasses import dataclass
from typing import Any

from ..dtypes import DTYPES, FLOATS
from ..errors import ProblemError
from ..layers import Conv, Linear, Pool, Problem
from ..workload import Workload
from .problem_list import Unsupported

Options = dict[str, Any]

_CHANNELS_FIRST = ("abx", "ab", "abc", "abcd", "abcde", "nc", "ncw", "nchw", "ncdhw")
_CHANNELS_LAST = ("axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc")
_COUNTS_PADDING = {
    "max": None,
    "avg": False,
    "avg_np": False,
    "avg_p": True,
    "avg_exclude_padding": False,
    "avg_include_padding": True,
}
_SAME_MATHEMATICS = {
    "fpmath": ("strict", "f32"),
    "acc-mode": ("strict", "f32", "s32"),
    "acc": ("strict", "f32", "s32"),
}
_DISPATCH_ONLY = ("scratchpad", "scratchpad-mode", "deterministic")
_POST_OP_ORDER = ("multiply", "add", "activation")


@dataclass(frozen=True)
class Primitive:
    """How oneDNN was asked to run a problem. An empty string means that the source does not say."""

    direction: str = ""  # forward, backward_data or backward_weights
    bias: bool = False
    src: str = ""
    wei: str = ""
    dst: str = ""
    tag: str = ""
    algorithm: str = ""
    attributes: tuple[tuple[str, str], ...] = ()

    def workloads(self, problem: Problem, name: str = "") -> list[Workload]:
        for dtype in (self.src, self.wei, self.dst):
            if dtype and dtype not in DTYPES:
                raise Unsupported(f"data type {dtype}")
        attributes = _mathematical(self.attributes)
        options = _post_ops(attributes.pop("post-ops", ""), len(problem.y_shape))
        if options and self.direction.startswith("backward"):
            raise Unsupported("post-ops on a backward pass")
        if self.src not in ("", *FLOATS):
            passes = [self._integer_conv(problem, options, attributes)]
        elif attributes:
            raise Unsupported(f"attr-{min(attributes)} on float data")
        elif isinstance(problem, Pool):
            passes = self._pooling(problem, options)
        else:
            passes = self._products(problem, options)
        layout = None if isinstance(problem, Linear) else layout_of(self.tag)
        return [
            Workload(problem, op, dtype or None, layout, tuple(sorted(fixed.items())), name)
            for op, dtype, fixed in passes
        ]

    def _products(self, problem: Problem, options: Options) -> list[tuple[str | None, str, Options]]:
        algorithm = self.algorithm.removeprefix("convolution_")
        if algorithm not in ("", "direct", "auto", "wino", "winograd"):
            raise ProblemError(f"the algorithm is {algorithm!r}; for a convolution use direct, wino or auto")
        accuracy = {"accuracy": "fast"} if algorithm.startswith("wino") else {}
        if self.direction.startswith("backward") and isinstance(problem, Linear):
            raise Unsupported("backward pass of an inner product")
        if self.direction == "backward_data":
            return [("conv_backward_data", self.dst, accuracy | _types(self.dst, self.wei, self.src))]
        if self.direction == "backward_weights":
            types = _types(self.src, self.dst, self.wei)
            bias_pass = [("conv_backward_bias", self.dst, types)] if self.bias else []
            return [("conv_backward_weights", self.src, accuracy | types), *bias_pass]
        options |= _types(self.src, self.wei, self.dst)
        if not self.direction and not options:
            return [(None, self.src, accuracy)]
        op = "linear" if isinstance(problem, Linear) else "conv"
        return [(op, self.src, options | accuracy | {"bias": self.bias})]

    def _pooling(self, problem: Pool, options: Options) -> list[tuple[str | None, str, Options]]:
        if not (self.direction or self.algorithm or options) and self.src == self.dst:
            return [(None, self.src, {})]
        algorithm = self.algorithm.removeprefix("pooling_") or "max"
        if algorithm not in _COUNTS_PADDING:
            raise ProblemError(f"the algorithm is {algorithm!r}; for pooling use max, avg_np or avg_p")
        if self.direction == "backward_weights":
            raise ProblemError("pooling has no weights; use the direction BWD_D")
        op = "max_pool" if algorithm == "max" else "avg_pool"
        if op == "avg_pool" and max(problem.dilation) > 1:
            raise Unsupported("dilated average pooling")
        if op == "max_pool" and self.src != self.dst:
            raise Unsupported("max pooling that changes the data type")
        divisor = {} if op == "max_pool" else {"count_include_pad": _COUNTS_PADDING[algorithm]}
        forward = (op, self.src, options | divisor | _types(self.src, self.src, self.dst))
        backward = (f"{op}_backward", self.dst, divisor | _types(self.dst, self.dst, self.src))
        if self.direction == "backward_data":
            return [backward]
        return [forward] if self.direction or options else [forward, backward]

    def _integer_conv(
        self, problem: Problem, options: Options, attributes: dict[str, str]
    ) -> tuple[str | None, str, Options]:
        if not isinstance(problem, Conv) or self.direction.startswith("backward"):
            raise Unsupported("integer data outside a forward convolution")
        if self.src == "s32" or self.wei != "s8" or self.dst in ("bf16", "f16"):
            raise Unsupported(f"data types {self.src}:{self.wei}:{self.dst}")
        if options.keys() - {"activation"}:
            raise Unsupported("sum or binary post-op on integer data")
        scales = _arguments(attributes.pop("scales", ""))
        if "oscale" in attributes:
            scales["wei"] = attributes.pop("oscale").split(":")
        options |= self._zero_points(_arguments(attributes.pop("zero-points", "")))
        if attributes:
            raise Unsupported(f"attr-{min(attributes)}")
        per_channel = {argument for argument, (policy, *_) in scales.items() if not _is_common(policy)}
        if per_channel - {"wei"} or ("dst" in scales and options.get("activation") == "sigmoid"):
            raise Unsupported("scales that do not fold into one for each output channel")
        if self.dst != "s32":
            options |= {"scale": "per_channel" if per_channel else "common", "out_dtype": self.dst}
        elif scales or options.keys() - {"x_zero_point"}:
            raise Unsupported("scales, post-ops or a zero point on an s32 result")
        return "conv_int8", self.src, options | {"bias": self.bias}

    def _zero_points(self, given: dict[str, list[str]]) -> Options:
        options = {}
        for argument, (policy, *rest) in given.items():
            if argument not in ("src", "dst") or not _is_common(policy):
                raise Unsupported("zero points on the weights or for each channel")
            option, dtype = ("x_zero_point", self.src) if argument == "src" else ("y_zero_point", self.dst)
            stated = re.fullmatch(r"(-?[0-9]{1,10})\*?", rest[0]) if rest else None
            value = int(stated[1]) if stated else 1  # a log says only that there is one
            if value not in {"u8": range(256), "s8": range(-128, 128)}.get(dtype, (value,)):
                raise Unsupported("a zero point outside the range of its data type")
            options[option] = value
        return options


def layout_of(tag: str) -> str | None:
    """None for `any` and for blocked tags, which strides cannot express."""
    return "channels_first" if tag in _CHANNELS_FIRST else "channels_last" if tag in _CHANNELS_LAST else None


def _types(first: str, second: str, result: str) -> Options:
    if first != second or result not in ("", *FLOATS):
        raise Unsupported(f"mixed data types ({first} and {second} giving {result})")
    return {} if result == first else {"out_dtype": result}


def _mathematical(attributes: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {
        name: value
        for name, value in attributes
        if value and name not in _DISPATCH_ONLY and value.split(":")[0] not in _SAME_MATHEMATICS.get(name, ())
    }


def _arguments(text: str) -> dict[str, list[str]]:
    """`src:common:2+wei:per_oc` by argument. Logs write src0 for src."""
    entries = (entry.split(":") for entry in text.split("+") if entry)
    return {argument.removesuffix("0"): rest or ["common"] for argument, *rest in entries}


def _is_common(policy: str) -> bool:
    return policy in ("common", "0", "host_scalar")


def _post_ops(text: str, dimensions: int) -> Options:
    steps = [_post_op(step, dimensions) for step in text.split("+") if step]
    positions = [_POST_OP_ORDER.index(option) for option, _ in steps]
    if positions != sorted(set(positions)):
        raise Unsupported("post-ops in another order than multiply, add, activation")
    return dict(steps)


def _post_op(text: str, dimensions: int) -> tuple[str, str]:
    kind, *arguments = text.removeprefix("eltwise_").removeprefix("binary_").split(":")
    if kind in ("relu", "logistic") and _are_defaults(arguments, (0, 0, 1)):
        return "activation", "relu" if kind == "relu" else "sigmoid"
    if kind == "sum" and _are_defaults(arguments, (1, 0)):
        return "add", "full"
    if kind in ("add", "mul") and len(arguments) >= 2 and arguments[0] in FLOATS:
        option = "add" if kind == "add" else "multiply"
        if arguments[1] in ("per_oc", "per_dim_1", "2"):
            return option, "per_channel"
        if arguments[1] in ("per_tensor", str(2**dimensions - 1)):
            return option, "full"
    known = kind in ("relu", "logistic", "sum", "add", "mul")
    raise Unsupported(f"post-op {(text if known else kind)[:40]}")


def _are_defaults(arguments: list[str], defaults: tuple[int, ...]) -> bool:
    try:
        return [float(argument) for argument in arguments] == list(defaults[: len(arguments)])
    except ValueError:
        return False
