"""What is particular to the fully connected layer. Its batch lies along W."""

from dataclasses import replace
from math import isqrt

from ..native.enums import C, W
from . import cost
from .direct import direct
from .jobs import Job
from .request import Request, Schedule, Step
from .shares import Division


def grid(job: Job, request: Request) -> Step:
    """Threads in two dimensions: teams split the batch, and their members the output channels."""
    threads = request.machine.threads
    root = isqrt(threads)
    counts = request.team_counts(1, root, threads // root, threads)
    return cost.cheapest(direct(job, request, teams=count) for count in counts)


def dot(request: Request) -> Schedule:
    machine, job = request.machine, request.job
    job = replace(
        job.writing_in_place(job.group_out % machine.lanes == 0),
        source=job.source.usable(type=job.source.type),
        weights=job.weights.usable(type=job.weights.type),
    )
    extents = {W: job.source.size[W], C: job.group_out}
    blocks = {W: 16, C: min(max(job.group_out // machine.threads, 1), 512)}
    division = Division(extents, blocks, machine.threads, {C: machine.lanes})
    batch, rows = division.mean_block[W], division.mean_block[C]
    per_row = batch * (0.75 * job.group_in / machine.lanes + 12) + cost.copy_cycles(
        machine, job.weights, 1, job.group_in
    )
    cycles = cost.while_streaming(rows * per_row, rows * job.group_in * job.weights.item_size)
    cycles += cost.TASK + cost.copy_cycles(machine, job.source, batch, job.group_in)
    return Schedule((Step("dot", job, division, division.longest_share * cycles),))
