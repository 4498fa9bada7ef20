"""Cuts a job into tasks and deals them to threads. Every piece of work has exactly one owner."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise, product
from math import ceil, prod

import numpy as np

from ...problems import Array
from ..native.enums import FILTER_ROW, GROUP, INPUT, TASK_AXES, C, D, N
from .views import PIXEL_AXES

Span = tuple[int, int]
Box = dict[int, Span]
Task = tuple[Box, int, bool]  # the work, the team's copy of the sums, and whether this starts them
CHANNEL_AXES = (GROUP, C, INPUT, FILTER_ROW)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def split_evenly(span: Span, parts: int, unit: int = 1) -> list[Span]:
    """Parts that differ by at most one unit."""
    start, stop = span
    units = ceil_div(stop - start, unit)
    return list(pairwise(min(start + ceil_div(i * units, parts) * unit, stop) for i in range(parts + 1)))


@dataclass
class Division:
    """Without teams, all tasks form one list that is split evenly.

    With teams, the blocks of pixels go to the teams, in proportion to their sizes. A team's members split
    the axis `member_axis`, or without one, the list of channel blocks.
    """

    extents: Mapping[int, int]  # by axis; 1 if not given
    blocks: Mapping[int, int]  # the most that one task takes; all if not given
    threads: int
    units: Mapping[int, int] = field(default_factory=dict)  # tasks start at multiples of these
    channels_outermost: bool = False
    channel_order: Sequence[int] = CHANNEL_AXES
    teams: int = 0
    member_axis: int | None = None

    def __post_init__(self) -> None:
        # The cost model asks for these many times over, for each of many candidates.
        # Both are by axis, within the largest member's span.
        self.parts, self.mean_block = [1] * TASK_AXES, [1.0] * TASK_AXES
        self._largest = 1.0  # block, over the mean one
        for axis, extent in self.extents.items():
            if extent > 1:
                if axis == self.member_axis:
                    share = ceil_div(extent, self.threads // self.teams)
                    extent = min(round_up(share, self.units.get(axis, 1)), extent)
                self.parts[axis] = self._count_parts(axis, extent)
                self.mean_block[axis] = mean = extent / self.parts[axis]
                self._largest *= min(round_up(ceil(mean), self.units.get(axis, 1)), extent) / mean

    @property
    def copies(self) -> int:
        """The teams that have work."""
        return sum(start < stop for start, stop in self._team_shares(self._pixel_blocks))

    @property
    def longest_share(self) -> float:
        """In mean tasks, for the cost model: one of them is taken to be the largest."""
        return self._most_tasks() - 1 + self._largest

    def _most_tasks(self) -> int:
        channels = self.parts[C] * prod(self.parts[GROUP:])
        if not self.teams:
            return ceil_div(self._pixel_blocks * channels, self.threads)
        members = self.threads // self.teams
        pixels = ceil(self._pixel_blocks * members / self.threads)
        return pixels * (ceil_div(channels, members) if self.member_axis is None else channels)

    def shares(self) -> list[list[Task]]:
        """Each thread's tasks, in the order that it runs them."""
        whole = {axis: (0, self.extents.get(axis, 1)) for axis in (*PIXEL_AXES, *CHANNEL_AXES)}
        pixels = self._cut(whole, PIXEL_AXES)
        if not self.teams:
            tasks = self._tasks(pixels, self._cut(whole, self.channel_order), 0)
            return [tasks[start:stop] for start, stop in split_evenly((0, len(tasks)), self.threads)]
        shares, copy = [], 0
        for size, (start, stop) in zip(self.team_sizes, self._team_shares(len(pixels)), strict=True):
            shares += [self._tasks(pixels[start:stop], mine, copy) for mine in self._members(whole, size)]
            copy += start < stop
        return shares

    @property
    def team_sizes(self) -> list[int]:
        return [stop - start for start, stop in split_evenly((0, self.threads), self.teams)]

    @property
    def _pixel_blocks(self) -> int:
        return self.parts[N] * prod(self.parts[D:GROUP])

    def _count_parts(self, axis: int, extent: int) -> int:
        unit = self.units.get(axis, 1)
        return -(-extent // (self.blocks.get(axis, extent + unit) // unit * unit or unit))

    def _team_shares(self, blocks: int) -> list[Span]:
        ends = accumulate(self.team_sizes, initial=0)
        return list(pairwise(ceil_div(end * blocks, self.threads) for end in ends))

    def _members(self, whole: Box, size: int) -> list[list[Box]]:
        axis = self.member_axis
        if axis is None:
            blocks = self._cut(whole, self.channel_order)
            return [blocks[start:stop] for start, stop in split_evenly((0, len(blocks)), size)]
        spans = split_evenly(whole[axis], size, self.units.get(axis, 1))
        return [self._cut(whole | {axis: span}, self.channel_order) for span in spans]

    def _cut(self, box: Box, axes: Sequence[int]) -> list[Box]:
        if any(box[axis][0] == box[axis][1] for axis in axes):
            return []
        spans = (
            split_evenly(
                box[axis], self._count_parts(axis, box[axis][1] - box[axis][0]), self.units.get(axis, 1)
            )
            for axis in axes
        )
        return [dict(zip(axes, block, strict=True)) for block in product(*spans)]

    def _tasks(self, pixels: list[Box], channels: list[Box], copy: int) -> list[Task]:
        if self.channels_outermost:
            return [(p | c, copy, p is pixels[0]) for c in channels for p in pixels]
        return [(p | c, copy, p is pixels[0]) for p in pixels for c in channels]


def task_table(shares: Iterable[list[Task]]) -> tuple[Array, Array]:
    """The tasks as an array of the native Task struct, and where each share begins."""
    shares = list(shares)
    rows = [
        (*chain.from_iterable(box[axis] for axis in range(len(box))), copy, first)
        for share in shares
        for box, copy, first in share
    ]
    return np.array(rows, np.int64), np.array([0, *accumulate(map(len, shares))], np.int64)
