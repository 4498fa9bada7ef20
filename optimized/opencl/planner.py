"""Chooses how to run a problem on a device. Sizes and limits go in, a plan comes out: no OpenCL is called."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from ...problems import DTYPES, Axis, Conv, ProblemError
from ..planning.shares import ceil_div
from .blocking import QUAD_BYTES, Blocking, Lanes
from .tiles import DEPTHWISE_TILE, GROUPED_TILE, SMALLEST_TILE, SPAN, Tile, best_tiles
from .windows import Phases, Table

# From here up a problem gets its own program, with every size a constant. Below, compiling would take
# thousands of times longer than running.
SPECIALISE_FROM_PRODUCTS = 2**26
_GROUP_SIZE = 128  # small enough that several work-groups share a unit, and one loads while another sums
_RESIDENT_GROUPS = 4
_LOCAL_BYTES = 48 * 1024  # more would leave room for fewer of them
_DRIVER_LOCAL_BYTES = 64  # some drivers keep a few bytes for themselves
_MAX_PARTIALS = 128  # one work-item of the second kernel adds them all
_PARTIAL_COST = 64  # of its waiting for each, in the cost model's units
_MAX_PARTIAL_ELEMENTS = 2**23


class Limits(NamedTuple):
    local_bytes: int
    work_items: int
    units: int

    @property
    def group_size(self) -> int:
        return min(_GROUP_SIZE, 1 << (self.work_items.bit_length() - 1))

    @property
    def quads(self) -> int:
        return (min(self.local_bytes, _LOCAL_BYTES) - _DRIVER_LOCAL_BYTES) // QUAD_BYTES


class Choices(NamedTuple):
    """Decisions taken out of the planner's hands. The `max_` fields bound one work-group's share."""

    specialised: bool | None = None
    tile: Tile | None = None
    max_local_bytes: int | None = None
    max_rows: int | None = None
    max_spans: int | None = None
    max_tap_tiles: int | None = None
    block_images: int | None = None
    bands: int | None = None


@dataclass(frozen=True)
class WeightPlan:
    problem: Conv
    blocking: Blocking
    rows: Phases
    columns: Phases
    group_size: int
    specialised: bool
    block_images: int = 1
    bands: int = 1  # work-groups that share an image's row blocks
    sums_per_pass: int = 1  # of each work-item, that local memory holds during the reduction

    @property
    def row_blocks(self) -> int:
        return self.rows.output_phases * ceil_div(self.rows.inputs, self.blocking.x.rows)

    @property
    def column_blocks(self) -> int:
        return self.columns.output_phases * ceil_div(self.columns.outputs, self.blocking.dy.columns)

    @property
    def batch_blocks(self) -> int:
        return ceil_div(self.problem.batch, self.block_images)

    @property
    def partials(self) -> int:
        return self.batch_blocks * self.bands

    @property
    def channel_blocks(self) -> int:
        blocks = self.blocking.weights.counts(_group_weights(self.problem, self.rows, self.columns))
        return ceil_div(self.problem.groups, self.blocking.lanes.g) * blocks.k * blocks.c

    @property
    def tap_blocks(self) -> int:
        weights = self.blocking.weights
        return self.rows.tap_blocks(weights.r) * self.columns.tap_blocks(weights.s)

    @property
    def work_groups(self) -> int:
        return self.channel_blocks * self.tap_blocks * self.partials

    @property
    def local_bytes(self) -> int:
        return max(self.blocking.quads, ceil_div(self.sums_per_pass * (self.group_size | 1), 4)) * QUAD_BYTES

    def tables(self) -> tuple[Table, Table]:
        blocking = self.blocking
        return (
            self.rows.table(blocking.weights.r, blocking.x.rows, cut_input=True),
            self.columns.table(blocking.weights.s, blocking.dy.columns, cut_input=False),
        )

    def describe(self) -> str:
        blocking = self.blocking
        return (
            f"tile {'x'.join(map(str, blocking.tile))}, windows of {blocking.x.rows}x{blocking.dy.columns}, "
            f"{prod(blocking.lanes)} of {self.group_size} work-items, {self.local_bytes} local bytes, "
            f"{self.work_groups} work-groups, {self.partials} partial sums, "
            f"{'specialised' if self.specialised else 'shared'} program"
        )


@lru_cache(maxsize=256)
def plan_weights(
    problem: Conv, dtype: str, channels_last: bool, limits: Limits, choices: Choices | None = None
) -> WeightPlan:
    """The cheapest plan by the cost model, for a 1-D or 2-D problem with no empty axis."""
    choices = choices or Choices()
    limits = limits._replace(local_bytes=min(limits.local_bytes, choices.max_local_bytes or _LOCAL_BYTES))
    rows, columns = map(Phases.of, (Axis(1), *problem.axes)[-2:])
    whole = _group_weights(problem, rows, columns)
    specialised = choices.specialised
    if specialised is None:
        specialised = prod(problem.y_shape) * prod(problem.w_shape[1:]) >= SPECIALISE_FROM_PRODUCTS
    shared_tile = DEPTHWISE_TILE if whole.k == whole.c == 1 else GROUPED_TILE
    tiles = [choices.tile] if choices.tile else best_tiles(whole) if specialised else [shared_tile]

    def plans(tiles: list[Tile]) -> list[WeightPlan]:
        return [
            WeightPlan(problem, blocking, rows, columns, limits.group_size, specialised)
            for tile in tiles
            for lanes in _lane_options(
                tile, whole, problem.groups, columns.outputs, limits.group_size, choices
            )
            if (blocking := _tallest(tile, lanes, rows.inputs, limits, choices))
        ]

    def window_cost(plan: WeightPlan) -> float:
        return plan.blocking.window_cost(limits.group_size, DTYPES[dtype].itemsize, channels_last)

    def total_cost(plan: WeightPlan) -> float:
        shares = plan.channel_blocks * plan.tap_blocks * min(problem.batch * plan.row_blocks, _MAX_PARTIALS)
        windows = plan.channel_blocks * plan.tap_blocks * problem.batch * plan.row_blocks * plan.column_blocks
        return window_cost(plan) * windows / min(shares, limits.units * _RESIDENT_GROUPS)

    candidates = plans(tiles) or plans([SMALLEST_TILE])
    exchange_rows = limits.quads * 4 // (limits.group_size | 1)
    if not candidates or exchange_rows < 1:
        raise ProblemError(
            f"the device has {limits.local_bytes} bytes of local memory, too few for the kernel; "
            "use a device with at least 1 KiB"
        )
    plan = min(candidates, key=total_cost)
    block_images, bands = _share_out(plan, window_cost(plan), limits)
    return replace(
        plan,
        blocking=plan.blocking.padded(limits.quads, channels_last),
        block_images=min(choices.block_images or block_images, problem.batch),
        bands=choices.bands or bands,
        sums_per_pass=min(plan.blocking.tile.sums, exchange_rows),
    )


def _group_weights(problem: Conv, rows: Phases, columns: Phases) -> Tile:
    return Tile(problem.out_channels // problem.groups, problem.w_shape[1], rows.taps, columns.taps)


def _even_parts(count: int, most: int) -> list[int]:
    """Sizes up to `most`, about a factor of two apart, that cut `count` into nearly equal parts."""
    bounds = (most >> shift for shift in range(most.bit_length()))
    return sorted({ceil_div(count, ceil_div(count, bound)) for bound in bounds}, reverse=True)


def _lane_options(
    tile: Tile, whole: Tile, groups: int, columns: int, size: int, choices: Choices
) -> Iterator[Lanes]:
    """Ways to lay out at most `size` work-items, before the rest are given slices of rows."""
    counts, tap_tiles = tile.counts(whole), choices.max_tap_tiles or size
    for s, r, c, k, spans in product(
        _even_parts(counts.s, tap_tiles if tile.s % 4 == 0 else 1),  # tiles side by side start on a quad
        _even_parts(counts.r, tap_tiles),
        _even_parts(counts.c, size),
        _even_parts(counts.k, size),
        _even_parts(ceil_div(columns, SPAN), choices.max_spans or size),
    ):
        most_groups = min(size // (s * r * c * k * spans), groups if (c, k) == (counts.c, counts.k) else 1)
        # Powers of two keep channels-last blocks on cache sectors; the most that fit leave fewest idle.
        for g in sorted({1 << shift for shift in range(most_groups.bit_length())} | {most_groups} - {0}):
            yield Lanes(spans, 1, s, r, c, k, g)


def _tallest(tile: Tile, lanes: Lanes, height: int, limits: Limits, choices: Choices) -> Blocking | None:
    """Cuts the height into equal windows that local memory holds, and those into slices."""
    one_row = Blocking.dense(tile, lanes, 1)
    row_quads = one_row.x.quads + one_row.dy.planes * one_row.dy.pitch
    most = min(choices.max_rows or height, 1 + (limits.quads - one_row.quads) // row_quads)
    if most < 1:
        return None
    rows = ceil_div(height, ceil_div(height, most))
    slice_rows = ceil_div(rows, limits.group_size // prod(lanes))
    slices = min(ceil_div(rows, slice_rows), most // slice_rows)
    return Blocking.dense(tile, lanes._replace(slices=slices), slice_rows)


def _share_out(plan: WeightPlan, window_cost: float, limits: Limits) -> tuple[int, int]:
    """Images for each batch block, and bands: enough work-groups to fill every unit evenly."""
    batch, weight_blocks = plan.problem.batch, plan.channel_blocks * plan.tap_blocks
    most = max(1, min(_MAX_PARTIALS, _MAX_PARTIAL_ELEMENTS // prod(plan.problem.w_shape)))
    options = {(ceil_div(batch, blocks), 1) for blocks in range(1, most + 1)}
    options |= {(1, bands) for bands in range(1, min(plan.row_blocks, most // batch) + 1)}

    def cost(option: tuple[int, int]) -> tuple[float, int, int]:
        images, bands = option
        windows = images * ceil_div(plan.row_blocks, bands) * plan.column_blocks
        partials = ceil_div(batch, images) * bands
        per_unit = ceil_div(weight_blocks * partials, limits.units)
        # A unit with too few work-groups waits on memory, and the last to finish runs alone.
        turns = max(per_unit, _RESIDENT_GROUPS) + 1
        work = windows * window_cost + plan.blocking.reduction_cost
        return turns * work + partials * _PARTIAL_COST, -images, bands

    return min(options, key=cost)


class BiasPlan(NamedTuple):
    block_images: int
    segment: int  # of the innermost run, for one work-group
    channel_lanes: int
    partials: int
    work_groups: int


def plan_bias(
    batch: int, channels: int, run: int, channels_last: bool, limits: Limits, choices: Choices | None = None
) -> BiasPlan:
    """`run` is the length of the innermost spatial axis, once those that can be have been merged."""
    choices, size = choices or Choices(), limits.group_size
    along = min(size, 1 << ((channels if channels_last else run) - 1).bit_length())
    channel_lanes = along if channels_last else size // along
    channel_blocks = ceil_div(channels, channel_lanes)
    # This kernel needs few registers, and only memory limits it: ask for many more work-groups.
    wanted = min(4 * _MAX_PARTIALS, ceil_div(4 * _RESIDENT_GROUPS * limits.units, channel_blocks))
    block_images = choices.block_images or ceil_div(batch, wanted)
    batch_blocks = ceil_div(batch, block_images)
    shortest = 16 * size // channel_lanes
    segment = ceil_div(run, choices.bands or max(1, min(wanted // batch_blocks, run // shortest)))
    partials = batch_blocks * ceil_div(run, segment)
    return BiasPlan(block_images, segment, channel_lanes, partials, partials * channel_blocks)
