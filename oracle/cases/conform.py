"""Moving any case to a nearby one that is valid and that a function takes. Nothing is ever filtered."""

from dataclasses import replace
from functools import reduce
from math import gcd, lcm
from typing import Any

from ...problems import FLOATS, Axis, Conv, Linear, Pool, Problem, ProblemError
from .capability import Capability
from .case import DEFAULTS, FLOAT_DATA, INTEGER_DATA, Case
from .layouts import REPEATING

_OPTIONS = (
    "bias", "multiply", "add", "activation", "out_dtype", "out", "threads", "accuracy", "count_include_pad",
    "return_indices", "indices", "return_mask", "x_zero_point", "y_zero_point", "scale",
)  # fmt: skip


def valid_axis(
    size: int, kernel: int, stride: int, before: int, after: int, dilation: int, ceil_mode: bool
) -> Axis:
    """This axis or, if it would have no output, the same on an input that is large enough."""
    try:
        return Axis(size, kernel, stride, before, after, dilation, ceil_mode)
    except ProblemError:
        least = max((kernel - 1) * dilation + 1 - before - after, 1 - min(before, 0) - min(after, 0))
        return Axis(max(size, least), kernel, stride, before, after, dilation, ceil_mode)


def conform(case: Case, capability: Capability) -> Case:
    settings = {
        name: getattr(case, name) if name in capability.named else DEFAULTS[name] for name in _OPTIONS
    }
    dtype = case.dtype if case.dtype in capability.dtypes else capability.dtypes[0]
    settings["out"] |= "out" in capability.required
    if (activations := capability.allowed("activations")) and settings["activation"] not in activations:
        settings["activation"] = activations[0] if "activation" in capability.named else None
    settings["return_mask"] &= settings["activation"] == "relu"
    settings |= (
        _float_settings(case, dtype, settings)
        if dtype in FLOATS
        else _integer_settings(case, dtype, settings)
    )
    case = replace(case, dtype=dtype, problem=_conform_problem(case.problem, case.op, capability), **settings)
    tensors = case.tensors
    is_planted = dtype in FLOATS and case.special and case.special_in in tensors
    layouts = ((tensor, _conform_layout(case, tensor, capability)) for tensor in sorted(tensors))
    return replace(
        case,
        special=case.special if is_planted else None,
        special_in=case.special_in if is_planted else None,
        layouts=tuple((tensor, layout) for tensor, layout in layouts if layout != "first"),
    )


def refusal(case: Case, capability: Capability) -> str | None:
    """Why the function cannot be given this case, if it cannot."""
    taken = conform(case, capability)
    if taken.dtype != case.dtype:
        return f"{case.op} does not take {case.dtype}"
    if taken.problem != case.problem:
        return f"{case.op} does not take this geometry"
    changed = [name for name in DEFAULTS if getattr(taken, name) != getattr(case, name)]
    return f"{case.op} does not take this {changed[0].removesuffix('s')}" if changed else None


def _float_settings(case: Case, dtype: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "data": case.data if case.data in FLOAT_DATA else "exact",
        "bias": "same" if settings["bias"] and dtype == "f32" else settings["bias"],
        "post_f32": case.post_f32 and dtype != "f32" and bool(settings["multiply"] or settings["add"]),
        "out_dtype": settings["out_dtype"] if settings["out_dtype"] in FLOATS else None,
    }


def _integer_settings(case: Case, dtype: str, settings: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {"data": case.data if case.data in INTEGER_DATA else "exact", "post_f32": False}
    changes |= {"bias": settings["bias"] and "same", "x_zero_point": _within(settings["x_zero_point"], dtype)}
    if not settings["scale"]:
        return changes | {"activation": None, "out_dtype": None, "y_zero_point": 0}
    out_dtype = settings["out_dtype"] if settings["out_dtype"] in ("u8", "s8", "f32") else None
    return changes | {
        "out_dtype": out_dtype,
        "y_zero_point": _within(settings["y_zero_point"], out_dtype or dtype),
    }


def _within(value: int, dtype: str) -> int:
    return value % 256 if dtype == "u8" else (value + 128) % 256 - 128


def _conform_layout(case: Case, tensor: str, capability: Capability) -> str:
    layout = case.layout(tensor)
    is_vector = tensor in ("bias", "scale") or getattr(case, tensor, None) == "per_channel"
    if allowed := capability.layouts:
        # A function that takes several layouts gets all its tensors in one of them.
        layout = case.layout(case.primitive.operands[0])
        layout = layout if layout in allowed else allowed[0]
    if layout in REPEATING and tensor in ("out", "indices"):
        return "first"
    if layout == "far" and capability.declared.get("device", "cpu") != "cpu":
        return "sliced"
    if layout == "reversed" and capability.declared.get("arrays") == "torch":
        return "stepped"
    is_plain = is_vector and layout not in ("stepped", "reversed", *REPEATING)
    return "first" if is_plain or (layout == "last" and isinstance(case.problem, Linear)) else layout


def _nearest(value: int, allowed: tuple[int, ...]) -> int:
    return value if not allowed or value in allowed else allowed[value % len(allowed)]


def _conform_problem(problem: Problem, op: str, capability: Capability) -> Problem:
    multiples, least = (
        capability.declared.get("multiple_of", {}),
        int(not capability.declared.get("empty", True)),
    )

    def sized(value: int, *names: str, step: int = 1) -> int:
        step = reduce(lcm, (multiples.get(name, 1) for name in names), step)
        return -(-max(value, least) // step) * step

    batch = sized(problem.batch, "batch")
    if isinstance(problem, Linear):
        inputs = sized(problem.in_channels, "channels", "in_channels")
        return Linear(batch, inputs, sized(problem.out_channels, "channels", "out_channels"))
    rank = _nearest(problem.rank, capability.allowed("rank"))
    axes = ((Axis(1, ceil_mode=problem.axes[0].ceil_mode),) * rank + problem.axes)[-rank:]
    axes = tuple(_conform_axis(axis, capability, isinstance(problem, Pool), least) for axis in axes)
    if isinstance(problem, Pool):
        channels = sized(problem.channels, "channels", "in_channels", "out_channels")
        is_same = (batch, channels, axes) == (problem.batch, problem.channels, problem.axes)
        return problem if is_same else Pool(batch, channels, axes)
    inputs, outputs, groups = problem.in_channels, problem.out_channels, problem.groups
    if "dilation" not in Capability.complete(op).named:  # the bias gradient sees only the output
        return Conv.backward_bias(
            (batch, sized(outputs, "channels", "out_channels"), *(axis.size or 1 for axis in axes))
        )
    if "groups" not in capability.named:
        groups = 1
    elif capability.declared.get("groups") == "depthwise":
        inputs = outputs = groups = sized(max(inputs, 1), "channels", "in_channels", "out_channels")
    else:
        groups = _nearest(groups, capability.allowed("groups"))
    if groups != problem.groups and groups != inputs:
        inputs, outputs = (count // gcd(count, problem.groups) * groups for count in (inputs, outputs))
    inputs = sized(inputs, "channels", "in_channels", step=groups)
    outputs = sized(outputs, "channels", "out_channels", step=groups)
    fields = (batch, inputs, outputs, axes, groups)
    is_same = fields == (
        problem.batch,
        problem.in_channels,
        problem.out_channels,
        problem.axes,
        problem.groups,
    )
    return problem if is_same else Conv(*fields)


def _conform_axis(axis: Axis, capability: Capability, is_pool: bool, least: int) -> Axis:
    named, allowed = capability.named, capability.allowed
    kernel = _nearest(axis.kernel, allowed("kernel_size"))
    stride = _nearest(axis.stride, allowed("stride")) if "stride" in named else kernel if is_pool else 1
    dilation = _nearest(axis.dilation, allowed("dilation")) if "dilation" in named else 1
    padding = capability.declared.get("padding", "any") if "padding" in named else "none"
    before, after = (0, 0) if padding == "none" else (axis.before, axis.after)
    if padding != "any":
        before, after = abs(before), abs(before if padding == "symmetric" else after)
    ceil_mode = axis.ceil_mode and "ceil_mode" in named
    return valid_axis(max(axis.size, least), kernel, stride, before, after, dilation, ceil_mode)
