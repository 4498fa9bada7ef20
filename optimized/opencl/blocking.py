"""What one work-group does: its work-items, its local memory, and an estimate of its time."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ...problems import Array
from ..planning.shares import ceil_div
from .tiles import SPAN, Tile

LOADS_IN_FLIGHT = 16  # for each work-item, while staging
QUAD_BYTES = 16

# The cost model counts FMA slots of one work-item. The figures come from a current NVIDIA compute unit's
# published rates and from instruction counts, not from timings. They choose between right answers only.
_JOB_COST = 30  # finding a column
_ELEMENT_COST = 6  # copying one element of it
_ROUND_TRIP_COST = 40  # the part of a load's latency that other work-groups do not hide
_BARRIERS_COST = 100
_SECTOR_BYTES = 32  # the least that a load fetches
_BYTES_PER_SLOT = 32  # from the second-level cache


class Lanes(NamedTuple):
    """Work-items along each axis, fastest first. Spans and slices (of rows) share weights."""

    spans: int
    slices: int
    s: int
    r: int
    c: int
    k: int
    g: int


class Stage(NamedTuple):
    """One operand in local memory: a plane for each channel. `pitch` and `plane` count quads."""

    planes: int
    rows: int
    columns: int
    pitch: int
    plane: int

    @classmethod
    def dense(cls, planes: int, rows: int, columns: int) -> "Stage":
        pitch = ceil_div(columns, 4)
        return cls(planes, rows, 4 * pitch, pitch, rows * pitch)

    @property
    def quads(self) -> int:
        return self.planes * self.plane

    def copying(self, group_size: int) -> tuple[float, int]:
        """The cost of staging, and the rows for each job that give it."""

        def cost(rows: int) -> float:
            rounds = ceil_div(self.planes * self.columns * ceil_div(self.rows, rows), group_size)
            trips = ceil_div(rows, LOADS_IN_FLIGHT)
            copied = rows if trips == 1 else trips * LOADS_IN_FLIGHT
            return rounds * (_JOB_COST + trips * _ROUND_TRIP_COST + copied * _ELEMENT_COST)

        pieces = (1, ceil_div(self.rows, LOADS_IN_FLIGHT), max(1, group_size // (self.planes * self.columns)))
        return min((cost(rows), rows) for rows in {ceil_div(self.rows, count) for count in pieces})

    def fetched_bytes(self, itemsize: int, channels_last: bool) -> int:
        run = self.planes if channels_last else self.columns
        # Each run is a request of its own. A piece of a row also starts anywhere in a sector, and so does
        # a block of channels unless their count is a power of two.
        overhead = 1 + (run.bit_count() > 1) if channels_last else 3
        sectors = ceil_div(run * itemsize, _SECTOR_BYTES) + overhead
        return self.planes * self.rows * self.columns // run * sectors * _SECTOR_BYTES


@dataclass(frozen=True)
class Blocking:
    tile: Tile
    lanes: Lanes
    slice_rows: int
    x: Stage
    dy: Stage

    @classmethod
    def dense(cls, tile: Tile, lanes: Lanes, slice_rows: int) -> "Blocking":
        rows, columns = lanes.slices * slice_rows, lanes.spans * SPAN
        x = Stage.dense(lanes.g * lanes.c * tile.c, rows, columns + lanes.s * tile.s - 1)
        dy = Stage.dense(lanes.g * lanes.k * tile.k, rows + lanes.r * tile.r - 1, columns)
        return cls(tile, lanes, slice_rows, x, dy)

    @property
    def weights(self) -> Tile:
        """The part of one group's weights that the work-group sums."""
        tile, lanes = self.tile, self.lanes
        return Tile(lanes.k * tile.k, lanes.c * tile.c, lanes.r * tile.r, lanes.s * tile.s)

    @property
    def quads(self) -> int:
        return self.x.quads + self.dy.quads

    def window_cost(self, group_size: int, itemsize: int, channels_last: bool) -> float:
        """Of staging one window and walking through it."""
        stages = (self.x, self.dy)
        work = self.tile.cycles(self.slice_rows) + sum(stage.copying(group_size)[0] for stage in stages)
        traffic = sum(stage.fetched_bytes(itemsize, channels_last) for stage in stages) / _BYTES_PER_SLOT
        return max(work, traffic) + min(work, traffic) / 4 + _BARRIERS_COST

    @property
    def reduction_cost(self) -> float:
        return 8 * self.tile.sums + 4 * self.lanes.spans * self.lanes.slices + 4 * _BARRIERS_COST

    def padded(self, quads: int, channels_last: bool) -> "Blocking":
        """With the gaps between rows and planes that give the fewest bank conflicts within `quads`."""
        lanes, tile = self.lanes, self.tile
        g, k, c, r, s, piece, span = np.indices(lanes[::-1]).reshape(len(lanes), -1)
        row = piece * self.slice_rows
        x_reads = ((g * lanes.c + c) * tile.c, row, span + s * tile.s // 4)
        dy_reads = ((g * lanes.k + k) * tile.k, row + (lanes.r - 1 - r) * tile.r, span)
        x = _pad(self.x, np.array(x_reads), quads - self.dy.quads, channels_last)
        return replace(self, x=x, dy=_pad(self.dy, np.array(dy_reads), quads - x.quads, channels_last))


def _pad(stage: Stage, reads: Array, quads: int, channels_last: bool) -> Stage:
    """`reads` holds each work-item's plane, row and quad. Eight read at once, from 8 quads of banks."""
    options = [
        stage._replace(pitch=stage.pitch + row_gap, plane=stage.rows * (stage.pitch + row_gap) + plane_gap)
        for row_gap, plane_gap in product(range(8), repeat=2)
    ]
    options = [option for option in options if option.quads <= quads]
    steps = np.array([(option.plane, option.pitch, 1) for option in options])
    addresses = np.pad(steps @ reads, ((0, 0), (0, -reads.shape[1] % 8)), mode="edge")
    addresses = np.sort(addresses.reshape(len(options), -1, 8))
    # Reads of one address are a broadcast, and count once.
    banks = np.where(np.diff(addresses, prepend=-1) > 0, addresses % 8, -1)
    turns = (banks[..., None] == np.arange(8)).sum(axis=2).max(axis=2).mean(axis=1)
    if channels_last:
        # Staging writes neighbouring planes at once; an odd distance spreads them over all banks.
        turns += (np.gcd(steps[:, 0], 8).clip(max=stage.planes) - 1) / 4
    return options[int(np.lexsort((steps[:, 0], turns))[0])]
