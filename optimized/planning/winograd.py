"""Blocking for Winograd's F(m x m, 3 x 3), forward and for the weight gradient."""

from dataclasses import replace
from math import ceil

from . import cost
from .direct import channel_blocks, channel_parts, output_division
from .gradient import gradient_division
from .jobs import Job
from .packing import with_panels
from .request import Machine, Request, Step
from .shares import Division, round_up
from .views import GROUP, INPUT, C, H, N, W

_MOST_TILES = 256  # in one task


def _prepared(job: Job, machine: Machine, tile: int) -> Job:
    job = with_panels(job, machine.panel_width(job.group_out), (tile + 2) ** 2)
    job = job.writing_in_place(job.group_out % machine.lanes == 0)
    return replace(job, tile=tile, source=job.source.usable(job.group_in % machine.lanes == 0))


def _tiles(job: Job, division: Division) -> float:
    down, across = (ceil(division.extents[axis] / job.tile) / division.parts[axis] for axis in (H, W))
    return division.mean_block[N] * down * across


def _staging_cycles(job: Job, machine: Machine, division: Division, inputs: float, outputs: float) -> float:
    """Copies and transforms, on both sides of the products."""
    vectors = ceil(inputs / machine.lanes) + ceil(outputs / machine.lanes)
    return (
        _tiles(job, division) * job.panels.taps * (3.5 * vectors + 8)
        + cost.copy_cycles(machine, job.source, cost.block_inputs(job, division, False), inputs)
        + cost.copy_cycles(machine, job.target, cost.block_pixels(division), outputs)
    )


def winograd(job: Job, request: Request, tile: int) -> Step:
    machine = request.machine
    job = _prepared(job, machine, tile)
    job = replace(job, panel_block=max(64 // job.panels.width, 1))
    points, extents = job.panels.taps, cost.pixel_extents(job.target)

    def blocked(parts: int) -> Step:
        def price(blocks: dict[int, int]) -> Step:
            division = output_division(job, machine, blocks | channel_blocks(job, parts))
            division = replace(division, units={**division.units, H: tile, W: tile})
            tiles, columns = _tiles(job, division), division.mean_block[C]
            cycles = points * cost.product_cycles(machine, tiles, columns, job.group_in)
            cycles += _staging_cycles(job, machine, division, job.group_in, columns)
            held = 4 * points * tiles * (job.group_in + min(columns, 64))
            cycles += min(cost.spill_cycles(machine, held, 0.4), held / 12)
            if job.panels.size + held > machine.cache:
                cycles += 4 * points * job.group_in * columns / cost.FAR_BYTES_PER_CYCLE / 4
            return Step(
                "winograd",
                job,
                division,
                division.longest_share * (cost.TASK + division.mean_block[GROUP] * cycles),
            )

        return cost.best_blocking(cost.pixel_blocks(extents, _MOST_TILES * tile**2, tile), price)

    return cost.cheapest(map(blocked, channel_parts(job, machine)))


def winograd_gradient(job: Job, request: Request, tile: int) -> Step:
    machine = request.machine
    job = _prepared(job, machine, tile)
    points, extents = job.panels.taps, cost.pixel_extents(job.target)

    def blocked(teams: int, chunk: int) -> Step:
        def price(blocks: dict[int, int]) -> Step:
            channels = {INPUT: chunk, C: round_up(chunk, job.panels.width), GROUP: 1}
            division = gradient_division(
                job, machine, blocks | channels, teams, C if job.groups == 1 else None
            )
            division = replace(
                division,
                extents={axis: size for axis, size in division.extents.items() if axis <= INPUT},
                units={**division.units, INPUT: machine.lanes, H: tile, W: tile},
            )
            tiles, rows, columns = _tiles(job, division), division.mean_block[INPUT], division.mean_block[C]
            cycles = cost.TASK + points * cost.product_cycles(machine, rows, columns, tiles)
            cycles += _staging_cycles(job, machine, division, rows, columns)
            held = 4 * points * tiles * (rows + columns)
            cycles += cost.spill_cycles(machine, held, 0.25)
            if 4 * points * rows * columns + held > machine.cache:
                cycles += 4 * points * rows * columns / cost.FAR_BYTES_PER_CYCLE
            merging = teams * job.panels.size / 8 / machine.threads
            return Step("winograd_gradient", job, division, division.longest_share * cycles + merging)

        return cost.best_blocking(cost.pixel_blocks(extents, _MOST_TILES * tile**2, tile), price)

    largest = max(machine.cache // 2048 // 16 * 16, 16)
    return cost.cheapest(blocked(teams, largest) for teams in request.team_counts(1, machine.threads))
