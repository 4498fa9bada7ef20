"""Puts a product's steps in order: packing before it, or the merging of its sums after it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .correlations import correlations, with_operands_swapped, without_skipped_inputs
from .direct import direct
from .integer import WINOGRAD_SUMS, as_byte_quads, cannot_saturate, filter_rows, largest_sum
from .jobs import Job
from .packing import clear_step, panel_step
from .request import Request, Schedule, Step
from .shares import round_up
from .winograd import winograd, winograd_gradient

Rewrite = Callable[[Job, bool], list[Job]]
Blocking = Callable[[Job, Request], Step]


def forward(blocking: Blocking, request: Request, rewrite: Rewrite = correlations) -> Schedule:
    """Packs the weights of each correlation, then runs them all."""
    job, machine = request.job, request.machine
    jobs = rewrite(job, request.op == "conv_backward_data")
    packs: list[Step] = []
    products: list[Step] = []
    size = 0
    for part in jobs:
        step = blocking(part, request)
        placed = replace(step.job, panels=replace(step.job.panels, offset=size))
        size += round_up(placed.panels.size, 64)
        products.append(replace(step, job=placed, waits=not products))
        if placed.group_in:
            packs.append(panel_step("winograd_pack" if placed.tile else "pack", placed, machine))
    if sum(part.target.elements for part in jobs) < job.target.elements:
        packs.append(clear_step(job.target, machine))  # no window reaches some of the inputs
    return Schedule((*packs, *products), size)


def summed(blocking: Blocking, request: Request) -> Schedule:
    """Sums into one copy per team, then adds the copies up."""
    job = without_skipped_inputs(request.job)
    if job.target.elements == 0:
        return Schedule((clear_step(job.weights, request.machine),))
    step = blocking(job, request)
    if step.job.unpacks:
        return Schedule((step,))
    job = replace(step.job, panels=replace(step.job.panels, copies=step.division.copies))
    merge = panel_step("winograd_unpack" if job.tile else "unpack", job, request.machine)
    return Schedule((replace(step, job=job), merge), job.panels.size)


def swapped(request: Request) -> Schedule:
    return forward(direct, replace(request, job=with_operands_swapped(request.job)))


def byte_quads(request: Request) -> Schedule | None:
    if request.weights is None or not cannot_saturate(request.weights):
        return None
    job, constants = as_byte_quads(request.job, request.weights)
    may_join = cannot_saturate(filter_rows(request.weights))  # joined taps make other weights adjacent
    blocking = partial(direct, padded=job.fill != 0 or job.group_in < 4, may_join=may_join)
    schedule = forward(blocking, replace(request, job=job))
    # Each word holds twice the channels, but takes two multiplications.
    steps = tuple(replace(step, cost=1.4 * step.cost) for step in schedule.steps)
    return replace(schedule, steps=steps, constants=constants)


def whole_winograd(tile: int, request: Request) -> Schedule | None:
    if largest_sum(request.job, request.weights) >= WINOGRAD_SUMS[tile]:
        return None
    return forward(partial(winograd, tile=tile), request)


def winograd_in_one_pass(request: Request) -> Schedule:
    schedules = (summed(partial(winograd_gradient, tile=tile, unpacks=True), request) for tile in (2, 4))
    return min(schedules, key=lambda schedule: schedule.cost(False))
