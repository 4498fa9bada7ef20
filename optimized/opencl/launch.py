"""Binds a plan to device arrays and enqueues its two kernels. The tuples here mirror the kernels' structs."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...problems import FLOATS, Array, Axis, Conv, Shape, dtype_name
from ..planning.shares import ceil_div
from .arrays import DeviceArray, element_offset, element_strides, is_channels_last, new_buffer
from .blocking import LOADS_IN_FLIGHT, Stage
from .planner import Choices, WeightPlan, plan_bias, plan_weights
from .runtime import Defines, cl, compiled, enqueue, largest_group, limits_of

_FINISH_GROUP_SIZE = 64


def _flat(fields: Iterable[Any]) -> Iterator[int]:
    for field in fields:
        yield from _flat(field) if isinstance(field, tuple | list) else (field,)


def _packed(fields: Iterable[Any], dtype: type[np.integer[Any]]) -> Array:
    return np.fromiter(_flat(fields), dtype)


def _type_code(array: DeviceArray) -> int:
    return FLOATS.index(dtype_name(array.dtype))


def _image_strides(array: DeviceArray) -> Shape:
    """Those of N, C, H and W: a 1-D array has one row."""
    strides = element_strides(array)
    return strides if len(strides) == 4 else (*strides[:2], 0, strides[2])


class Layout(NamedTuple):
    """What the compiled code knows of x or dy."""

    dtype: str
    channels_last: bool
    row_stride: int
    column_stride: int

    @classmethod
    def of(cls, array: DeviceArray) -> "Layout":
        return cls(dtype_name(array.dtype), is_channels_last(array), *_image_strides(array)[2:])


def geometry_of(plan: WeightPlan, x: Layout, dy: Layout) -> tuple[Any, ...]:
    problem, blocking, rows, columns = plan.problem, plan.blocking, plan.rows, plan.columns

    def operand(stage: Stage, layout: Layout, channels: int, steps: Shape, sizes: Shape) -> Shape:
        # A step past the whole axis is never taken, and might not fit 32 bits.
        strides = (layout.row_stride, layout.column_stride)
        distances = (
            step * stride * (step < size) for step, stride, size in zip(steps, strides, sizes, strict=True)
        )
        _, rows_per_job = stage.copying(plan.group_size)
        in_group = (channels // problem.groups, stage.planes // blocking.lanes.g)
        copying = (rows_per_job, int(layout.channels_last), *strides, *distances)
        return (FLOATS.index(layout.dtype), *in_group, *stage[1:], *copying)

    x_steps, dy_steps = (rows.input_step, columns.input_step), (rows.output_step, columns.output_step)
    return (
        operand(blocking.x, x, problem.in_channels, x_steps, (rows.axis.size, columns.axis.size)),
        operand(blocking.dy, dy, problem.out_channels, dy_steps, (rows.axis.output, columns.axis.output)),
        *blocking.lanes,
        blocking.slice_rows,
        *(problem.groups, rows.axis.kernel, columns.axis.kernel),
        *(rows.tap_phases, columns.tap_phases),  # the tap steps, wherever a phase has a second tap
        *(rows.tap_blocks(blocking.weights.r), columns.tap_blocks(blocking.weights.s)),
        plan.sums_per_pass,
    )


def defines_of(plan: WeightPlan, geometry: tuple[Any, ...]) -> Defines:
    defines: dict[str, object] = {"GROUP_SIZE": plan.group_size}
    defines |= {f"TILE_{axis.upper()}": size for axis, size in plan.blocking.tile._asdict().items()}
    defines["LOADS_IN_FLIGHT"] = LOADS_IN_FLIGHT if plan.specialised else 2  # fewer compile sooner
    if plan.specialised:
        defines["GEOMETRY"] = str(geometry).replace("(", "{").replace(")", "}")
    return tuple(defines.items())


class _Prepared(NamedTuple):
    plan: WeightPlan
    kernel: Any
    tables: list[Any]
    geometry: bytes


@lru_cache(maxsize=256)
def prepare(context: Any, device: Any, problem: Conv, x: Layout, dy: Layout, choices: Choices) -> _Prepared:
    limits = limits_of(device)
    while True:
        plan = plan_weights(problem, x.dtype, x.channels_last or dy.channels_last, limits, choices)
        geometry = geometry_of(plan, x, dy)
        kernel = compiled(context, "weights.cl", defines_of(plan, geometry))["weight_partials"]
        if largest_group(kernel, device) >= plan.group_size:
            break
        limits = limits._replace(work_items=largest_group(kernel, device))
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    # A filter that sees only padding has no windows, but a buffer cannot be empty.
    parts = [_packed(part or [0], np.int32) for table in plan.tables() for part in table]
    tables = [cl.Buffer(context, flags, hostbuf=part) for part in parts]
    return _Prepared(plan, kernel, tables, _packed(geometry, np.int32).tobytes())


def _finish(queue: Any, name: str, outputs: int, arguments: list[Any], after: list[Any]) -> Any:
    kernel = compiled(queue.context, "finish.cl")[name]
    size = min(_FINISH_GROUP_SIZE, limits_of(queue.device).work_items, largest_group(kernel, queue.device))
    return enqueue(queue, kernel, ceil_div(outputs, size), size, arguments, after)


def _axis_fields(axis: Axis) -> Shape:
    visible = axis.visible
    return (axis.output, axis.kernel, axis.stride, axis.dilation, axis.before, visible.start, visible.stop)


def enqueue_weights(
    queue: Any, problem: Conv, x: DeviceArray, dy: DeviceArray, dw: DeviceArray, choices: Choices
) -> list[Any]:
    """Returns the events of both kernels. No array may be empty."""
    plan, kernel, tables, geometry = prepare(
        queue.context, queue.device, problem, Layout.of(x), Layout.of(dy), choices
    )
    partials = new_buffer(queue, 4 * plan.partials * dw.size)
    x_view, dy_view, dw_view = ((element_offset(array), *_image_strides(array)) for array in (x, dy, dw))
    sharing = (problem.batch, plan.block_images, plan.bands)
    arguments = [
        *(x.base_data, *map(np.int64, x_view[:3])),
        *(dy.base_data, *map(np.int64, dy_view[:3])),
        *(*tables, partials, *map(np.int32, sharing), geometry, cl.LocalMemory(plan.local_bytes)),
    ]
    first = enqueue(queue, kernel, plan.work_groups, plan.group_size, arguments, [*x.events, *dy.events])

    axes = (_axis_fields(plan.rows.axis), _axis_fields(plan.columns.axis))
    sizes = (dw.size, problem.w_shape[1], problem.out_channels // problem.groups)
    fields = _packed(
        (x_view, dy_view, dw_view, axes, sharing, sizes, _type_code(x), _type_code(dw)), np.int64
    )
    arguments = [partials, x.base_data, dy.base_data, dw.base_data, fields.tobytes()]
    return [first, _finish(queue, "finish_weights", dw.size, arguments, [first, *dw.events])]


def _merged_pixels(dy: DeviceArray) -> list[tuple[int, int]]:
    """Three (size, stride) pairs that visit the same pixels, with the longest run of them last."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(dy.shape[2:], element_strides(dy)[2:], strict=True):
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size > 1:
            merged.append((size, stride))
    return sorted([(1, 0)] * (3 - len(merged)) + merged)


def enqueue_bias(queue: Any, dy: DeviceArray, db: DeviceArray, choices: Choices) -> list[Any]:
    """Returns the events of both kernels. No array may be empty."""
    limits = limits_of(queue.device)
    sizes, strides = zip(
        *zip(dy.shape[:2], element_strides(dy)[:2], strict=True), *_merged_pixels(dy), strict=True
    )
    channels_last = is_channels_last(dy) or prod(sizes[2:]) == 1
    plan = plan_bias(sizes[0], sizes[1], sizes[4], channels_last, limits, choices)
    defines = (("TYPE", dtype_name(dy.dtype).upper()), ("GROUP_SIZE", limits.group_size))
    kernel = compiled(queue.context, "bias.cl", defines)["bias_partials"]
    partials = new_buffer(queue, 4 * plan.partials * db.size)
    shares = (plan.block_images, plan.segment, plan.channel_lanes, channels_last)
    fields = _packed((element_offset(dy), sizes, strides, shares), np.int64).tobytes()
    first = enqueue(
        queue, kernel, plan.work_groups, limits.group_size, [dy.base_data, partials, fields], dy.events
    )

    view = map(np.int64, (element_offset(db), *element_strides(db), db.size))
    arguments = [partials, db.base_data, *view, np.int32(plan.partials), np.int32(_type_code(db))]
    return [first, _finish(queue, "finish_bias", db.size, arguments, [first, *db.events])]


def enqueue_zeros(queue: Any, out: DeviceArray) -> list[Any]:
    """The sum of nothing, for an output of any strides: the second kernel, with no partial sums."""
    strides = (*element_strides(out), 0, 0, 0)[:4]
    _, channels, rows, columns = (*out.shape, 1, 1, 1)[:4]
    nowhere, axes = (0,) * 5, [_axis_fields(Axis(taps, taps)) for taps in (rows, columns)]
    fields = (
        nowhere,
        nowhere,
        element_offset(out),
        strides,
        axes,
        0,
        1,
        1,
        out.size,
        channels,
        1,
        0,
        _type_code(out),
    )
    unread = new_buffer(queue, 4)
    arguments = [unread, unread, unread, out.base_data, _packed(fields, np.int64).tobytes()]
    return [_finish(queue, "finish_weights", out.size, arguments, out.events)]
