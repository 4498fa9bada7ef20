"""Blocking for the sweeps: pooling and small depthwise filters, forward and backward."""

from dataclasses import replace
from math import ceil, prod

from . import cost
from .integer import as_floats
from .jobs import Job, Panels, Pooling
from .packing import panel_step
from .request import Machine, Request, Schedule, Step
from .shares import Division, ceil_div, round_up
from .views import C, D, H, N, Slot, Type, View, W, dense_strides

_CYCLES_PER_TERM = {
    Pooling.MAXIMUM: 0.7,
    Pooling.FILTER: 1.0,
    Pooling.FILTER_BACK: 1.0,
    Pooling.ARGMAX: 2.0,
    Pooling.AVERAGE: 0.7,
    Pooling.ROUTE: 1.3,
    Pooling.SPREAD: 0.7,
}


def _usable(view: View, whole_vectors: bool) -> View:
    if view.block[C] and view.type == Type.F32:
        return replace(view, in_place=True)  # a block is whole vectors, and tasks do not cross blocks
    return view.usable(whole_vectors)


def _task_cycles(kernel: str, job: Job, machine: Machine, division: Division) -> float:
    pixels, channels = cost.block_pixels(division), division.mean_block[C]
    blocks = [division.mean_block[axis] for axis in (D, H, W)]
    if job.pooling >= Pooling.ROUTE:
        held = [
            min((size + w.span(1) - 1) / w.stride, w.outputs)
            for size, w in zip(blocks, job.windows, strict=True)
        ]
        terms = [min(w.kernel / w.stride, w.outputs) for w in job.windows]
    else:
        held = [min(w.span(size), w.size) for size, w in zip(blocks, job.windows, strict=True)]
        terms = [min(w.kernel, w.size) for w in job.windows]
    inputs = division.mean_block[N] * prod(held)
    vectors = ceil(channels / machine.lanes)

    def sweep(targets: float, terms: float) -> float:
        return targets * (vectors * (terms * _CYCLES_PER_TERM[job.pooling] + 1.5) + terms + 4)

    stored = inputs + pixels * (not job.target.in_place)
    if kernel == "scatter":
        padded = division.mean_block[N] * prod(
            w.span(max(size, 1)) for size, w in zip(held, job.windows, strict=True)
        )
        cycles, stored = (
            inputs * (2.2 * channels + 12) + vectors * (padded + 2.5 * pixels),
            2 * inputs + padded,
        )
    elif job.separable:
        between = pixels * held[0] * held[1] / (blocks[0] * blocks[1])
        cycles, stored = sweep(between, terms[2]) + sweep(pixels, terms[1] + terms[0] - 1), stored + between
    else:
        cycles = sweep(pixels, prod(terms))
    cycles += cost.copy_cycles(machine, job.source, inputs, channels)
    cycles += cost.copy_cycles(machine, job.target, pixels, channels)
    cycles += inputs * vectors * (3 if job.pooling in (Pooling.ROUTE, Pooling.SPREAD) else 1)
    if job.source.channels_adjacent and channels < job.target.size[C] and not job.source.block[C]:
        cycles += (60 if kernel == "scatter" else 12) * (inputs + pixels)
    return (
        2 * cost.TASK
        + cycles
        + cost.spill_cycles(machine, 4 * stored * round_up(ceil(channels), machine.lanes))
    )


def _step(kernel: str, job: Job, machine: Machine) -> Step:
    channels, extents = job.target.size[C], cost.pixel_extents(job.target)
    is_blocked = job.source.block[C] or job.target.block[C]
    as_given = job.source.usable().in_place or job.target.usable().in_place
    steps_back = as_given and not is_blocked and job.can_step_back(machine.lanes)
    whole = steps_back or channels % machine.lanes == 0
    job = replace(job, source=_usable(job.source, whole), target=_usable(job.target, whole))

    def blocked(chunk: int) -> Step:
        def price(blocks: dict[int, int]) -> Step:
            division = Division(extents | {C: channels}, blocks | {C: chunk}, machine.threads, {C: 16})
            return Step(
                kernel, job, division, division.longest_share * _task_cycles(kernel, job, machine, division)
            )

        return cost.best_blocking(cost.pixel_blocks(extents, 4096), price)

    if steps_back:
        return blocked(round_up(channels, 16))
    chunks = [16] if is_blocked else [channels, ceil_div(channels, machine.threads), 32]
    return cost.cheapest(map(blocked, {round_up(min(chunk, channels, 2048), 16) for chunk in chunks}))


def depthwise(request: Request) -> Schedule:
    """A small filter as a weighted window, which streams through memory in order at any stride."""
    job, machine = as_floats(request.job), request.machine
    mode = Pooling.FILTER_BACK if request.op == "conv_backward_data" else Pooling.FILTER
    panels = Panels(round_up(job.groups, machine.lanes), 1, job.taps, 1)
    job = replace(job.writing_in_place(job.groups % machine.lanes == 0), pooling=mode, panels=panels)
    step = replace(_step("pool", job, machine), waits=True)
    return Schedule((panel_step("pack", job, machine), step), panels.size)


def pool(request: Request, kernel: str = "pool", separable: bool = False) -> Schedule:
    job = replace(request.job, separable=separable, panels=Panels(taps=request.job.taps))
    if job.pooling != Pooling.ROUTE or job.indices.slot != Slot.X:
        return Schedule((_step(kernel, job, request.machine),))

    # No indices were given, and x stands in their place: a forward pass finds them first.
    size, index_type = job.source.size, Type.U8 if job.taps <= 255 else Type.S32
    found = View(Slot.SHARED, index_type, size)
    found = replace(found, stride=dense_strides(size, (N, D, H, W, C), found.item_size))
    forward = replace(
        job,
        source=job.indices,
        target=replace(found, slot=Slot.ABSENT),
        indices=found,
        pooling=Pooling.ARGMAX,
    )
    search = cost.cheapest(
        _step("pool", replace(forward, separable=apart), request.machine) for apart in (False, True)
    )
    backward = _step(kernel, replace(job, indices=found), request.machine)
    return Schedule((search, replace(backward, waits=True)), found.elements * found.item_size)
