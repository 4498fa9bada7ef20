"""Blocking for the forward kernels that are one matrix product: direct, im2col and planar."""

from dataclasses import replace
from itertools import product
from math import ceil, prod

from ..native.enums import GROUP, C, D, H, N, Type, Word
from . import cost
from .jobs import Job
from .packing import with_panels
from .request import Machine, Request, Step
from .shares import Division, ceil_div, round_up

_STAGED_CHANNELS = 64


def channel_blocks(job: Job, parts: int) -> dict[int, int]:
    """Whole groups are divided first."""
    columns = ceil_div(job.group_out, ceil_div(parts, job.groups))
    return {GROUP: ceil_div(job.groups, parts), C: round_up(columns, job.panels.width)}


def channel_parts(job: Job, machine: Machine) -> set[int]:
    most = job.groups * job.panels.count
    cached = ceil_div(job.panels.size, machine.cache // 2 + 1)
    return {min(max(parts, 1), most) for parts in (1, machine.threads, round_up(cached, machine.threads))}


def output_division(job: Job, machine: Machine, blocks: dict[int, int]) -> Division:
    """The larger operand gets the outer loop, so that each thread reads only its part of it."""
    return Division(
        cost.pixel_extents(job.target) | {GROUP: job.groups, C: job.group_out},
        blocks,
        machine.threads,
        {C: job.panels.width},
        channels_outermost=job.panels.size > 4 * job.source.elements,
    )


def _cache_blocked(job: Job, machine: Machine) -> Job:
    """A panel's slice of the reduction, and as many panels as fit, stay in cache while the rows pass."""
    channel_bytes = 4 * job.taps * job.panels.width / job.per_word
    fit = max(int(machine.cache / 4 / channel_bytes), 16)
    blocks = 1 if job.im2col else max(ceil_div(job.group_in, fit), 1)
    block = round_up(ceil_div(max(job.group_in, 1), blocks), 16)
    panels = int(machine.cache / 2 / (channel_bytes * min(block, max(job.group_in, 1))))
    return replace(job, reduction_block=block, panel_block=max(panels, 1))


def _gains_by_joining_taps(job: Job) -> bool:
    """With few channels, which one task packs and one visit sums."""
    across = job.windows[2]
    return (
        job.group_in % job.per_word != 0 and job.group_in < 16 and across.kernel > 1 and across.dilation == 1
    )


def _group_block(job: Job) -> int:
    """Groups share their staging if a task takes them whole, in one visit, and their words do not mix."""
    whole = job.panels.count == 1 and job.group_in <= job.reduction_block and job.group_in % job.per_word == 0
    return min(max(_STAGED_CHANNELS // max(job.group_in, job.group_out), 1), job.groups) if whole else 1


def _box_rows(job: Job, division: Division) -> list[tuple[float, float]]:
    """(count, rows) of the boxes that a task splits into when it skips the taps in the padding."""
    axes = []
    for axis, window in enumerate(job.windows, start=D):
        block = division.mean_block[axis]
        border = 0 if job.padded else block * (1 - window.interior / window.outputs)
        axes.append([(1.0, block - border), (border, 1.0)] if border else [(1.0, block)])
    return [
        (prod(count for count, _ in box), division.mean_block[N] * prod(rows for _, rows in box))
        for box in product(*axes)
    ]


def _direct_cycles(job: Job, machine: Machine, division: Division, useful: float) -> float:
    pixels, inputs = cost.block_pixels(division), cost.block_inputs(job, division, job.padded)
    columns, channels = division.mean_block[C], min(job.reduction_block, job.group_in)
    visits = max(ceil_div(job.group_in, job.reduction_block), 1)
    passes = ceil(columns / (job.panel_block * job.panels.width))
    runs = job.taps / (job.windows[2].kernel if job.groups == 1 and job.panels.words < 64 else 1)
    depth = useful * (job.panels.taps * job.panels.words + (0 if job.im2col else runs / 2)) / visits
    cycles = visits * sum(
        count * (cost.product_cycles(machine, rows, columns, depth) + 60 * passes)
        for count, rows in _box_rows(job, division)
    )
    together = min(job.group_block, division.mean_block[GROUP])
    cycles += cost.copy_cycles(machine, job.source, inputs, together * job.group_in) / together
    cycles += cost.copy_cycles(machine, job.target, pixels, together * columns) / together
    held = 4 * inputs * channels / job.per_word
    if job.im2col:
        held += 4 * pixels * depth
        cycles += passes * pixels * (runs * 4 + depth / machine.lanes)
    if not job.target.in_place or visits > 1 or job.epilogue.views:
        held += 4 * pixels * columns
    cycles += cost.spill_cycles(machine, together * held, visits * max(passes / 4, 1)) / together
    if job.panels.size > machine.cache / 2:
        cycles = cost.while_streaming(cycles, 4 * columns * job.panels.taps * job.panels.words)
    return division.longest_share * (cost.TASK + division.mean_block[GROUP] * (cycles + cost.TASK / 2))


def direct(
    job: Job,
    request: Request,
    padded: bool = False,
    im2col: bool = False,
    teams: int = 0,
    may_join: bool = True,
) -> Step:
    machine = request.machine
    job = with_panels(
        replace(job, padded=padded or im2col, im2col=im2col), machine.panel_width(job.group_out)
    )
    if padded and may_join and _gains_by_joining_taps(job):
        across = job.windows[2].kernel
        words = ceil_div(across * job.group_in, job.per_word)
        job = replace(job, joins_taps=True, panels=replace(job.panels, taps=job.taps // across, words=words))
    if job.word == Word.FLOAT_WORD:
        source = job.source.usable(not (im2col or (padded and job.has_padding)))
    else:
        as_given = job.word == Word.QUAD_WORD and job.group_in % 4 == 0 and not (padded and job.has_padding)
        source = job.source.usable(as_given, Type.U8)
    job = _cache_blocked(replace(job, source=source), machine).writing_in_place(
        job.group_out % machine.lanes == 0
    )
    job = replace(job, group_block=_group_block(job))
    useful = 1 if job.padded else prod(map(cost.useful_share, job.windows))

    def blocked(parts: int) -> Step:
        def price(blocks: dict[int, int]) -> Step:
            division = output_division(job, machine, blocks | channel_blocks(job, parts))
            if teams:
                division = replace(division, teams=teams, member_axis=C)
            return Step("direct", job, division, _direct_cycles(job, machine, division, useful))

        return cost.best_blocking(cost.pixel_blocks(cost.pixel_extents(job.target), 1024), price)

    return cost.cheapest(map(blocked, channel_parts(job, machine)))


def planar(job: Job, request: Request) -> Step:
    """For a job in the form of `correlations.transposed`."""
    machine = request.machine
    job = with_panels(job, job.group_out)
    width = min(machine.accumulators // min(job.group_out, 6), 4)
    per_vector = max(job.group_out * width / 2, 4, (1.5 * width + job.group_out) / 2) / width
    strides = {axis: window.stride for axis, window in enumerate(job.windows, start=D)}

    def price(blocks: dict[int, int]) -> Step:
        division = output_division(job, machine, blocks | {GROUP: 1})
        division = replace(division, units={**division.units, **strides})
        block = division.mean_block
        spans = [(block[axis] + w.span(1) - 1) / w.stride for axis, w in enumerate(job.windows, start=D)]
        inputs = block[N] * prod(spans)
        computed = inputs - spans[2] * (spans[1] - block[H] / strides[H])
        cycles = ceil(computed / machine.lanes) * job.taps * (job.group_in + 2) * per_vector
        cycles += (
            inputs
            * job.group_in
            * (3 if job.group_in < machine.lanes and job.source.channels_adjacent else 0.6)
        )
        cycles += cost.TASK * prod(strides.values()) + 2 * cost.block_pixels(division) * job.group_out
        cycles += cost.spill_cycles(machine, 4 * inputs * job.group_in, 2)
        return Step("planar", job, division, division.longest_share * cycles)

    return cost.best_blocking(cost.pixel_blocks(cost.pixel_extents(job.target), 8192), price)
