"""A problem as a flat table of numbers, any of which can change without making it invalid."""

from ...problems import Axis, Conv, Linear, Pool, Problem
from .conform import valid_axis

# batch, groups, inputs and outputs (channels in a group), rank, ceil_mode, and these with an axis's number
Sizes = dict[str, int]
AXIS_FIELDS = ("size", "kernel", "stride", "before", "after", "dilation")
_AXIS_KEYS = [[f"{name}{number}" for name in AXIS_FIELDS] for number in range(3)]


def sizes_of(problem: Problem) -> Sizes:
    if isinstance(problem, Linear):
        return {"batch": problem.batch, "inputs": problem.in_channels, "outputs": problem.out_channels}
    sizes = {"batch": problem.batch, "rank": problem.rank}
    if isinstance(problem, Pool):
        sizes |= {"inputs": problem.channels, "ceil_mode": problem.ceil_mode}
    else:
        sizes |= {"groups": problem.groups, "inputs": problem.w_shape[1]}
        sizes["outputs"] = problem.out_channels // problem.groups
    for number, axis in enumerate(problem.axes):
        sizes |= {f"{name}{number}": getattr(axis, name) for name in AXIS_FIELDS}
    return sizes


def problem_from(kind: type[Problem], sizes: Sizes) -> Problem:
    if kind is Linear:
        return Linear(sizes["batch"], sizes["inputs"], sizes["outputs"])
    axes = tuple(_axis(sizes, number) for number in range(sizes["rank"]))
    if kind is Pool:
        return Pool(sizes["batch"], sizes["inputs"], axes)
    groups = sizes["groups"]
    return Conv(sizes["batch"], groups * sizes["inputs"], groups * sizes["outputs"], axes, groups)


def axis_sizes(sizes: Sizes, number: int) -> list[int]:
    return [sizes[key] for key in _AXIS_KEYS[number]]


def _axis(sizes: Sizes, number: int) -> Axis:
    size, kernel, stride, before, after, dilation = axis_sizes(sizes, number)
    return valid_axis(size, kernel, stride, before, after, dilation, bool(sizes.get("ceil_mode")))


def field_of(key: str) -> str:
    return key.rstrip("012")
