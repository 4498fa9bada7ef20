"""Every strategy of every primitive, what it applies to, and the choice between them by cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

from ...problems import Conv, Pool, Problem, ProblemError, check_choice
from . import gradient, linear
from .correlations import correlations, transposed, with_operands_swapped, without_skipped_inputs
from .direct import direct, planar
from .integer import EXACT_TERMS, WINOGRAD_SUMS, as_byte_quads, cannot_saturate, filter_rows, largest_sum
from .jobs import Job, Window, is_compact
from .lanes import lanes, lanes_gradient
from .packing import clear_step, panel_step
from .planes import ROLLED_WINDOWS, along_planes
from .pooling import depthwise, depthwise_gradient, pool
from .request import Request, Schedule, Step
from .shares import ceil_div, round_up
from .sweeps import across_channels
from .winograd import MOST_TILES, winograd, winograd_gradient

_THREE_BY_THREE = "a 2-D 3x3 filter with stride and dilation 1"
_FAST = f"accuracy='fast' and {_THREE_BY_THREE}"
Rewrite = Callable[[Job, bool], list[Job]]
Blocking = Callable[[Job, Request], Step]


@dataclass(frozen=True)
class Strategy:
    schedule: Callable[[Request], Schedule | None]
    applies: Callable[[Any], bool] = lambda problem: True
    needs: str = ""  # what `applies` asks for, in words
    accuracy: str = "strict"


def _forward(blocking: Blocking, request: Request, rewrite: Rewrite = correlations) -> Schedule:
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


def _summed(blocking: Blocking, request: Request) -> Schedule:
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


def _swapped(request: Request) -> Schedule:
    return _forward(direct, replace(request, job=with_operands_swapped(request.job)))


def _byte_quads(request: Request) -> Schedule | None:
    if request.weights is None or not cannot_saturate(request.weights):
        return None
    job, constants = as_byte_quads(request.job, request.weights)
    may_join = cannot_saturate(filter_rows(request.weights))  # joined taps make other weights adjacent
    blocking = partial(direct, padded=job.fill != 0 or job.group_in < 4, may_join=may_join)
    schedule = _forward(blocking, replace(request, job=job))
    # Each word holds twice the channels, but takes two multiplications.
    steps = tuple(replace(step, cost=1.4 * step.cost) for step in schedule.steps)
    return replace(schedule, steps=steps, constants=constants)


def _whole_winograd(tile: int, request: Request) -> Schedule | None:
    if largest_sum(request.job, request.weights) >= WINOGRAD_SUMS[tile]:
        return None
    return _forward(partial(winograd, tile=tile), request)


def _compact(problem: Conv | Pool) -> bool:
    return is_compact([Window.of(axis) for axis in problem.axes])


def _narrow(problem: Conv) -> bool:
    widest = max(problem.in_channels, problem.out_channels) // problem.groups
    return (
        problem.groups > 1
        and problem.in_channels > 0
        and widest <= 16
        and _compact(problem)
        and problem.out_channels > 0
    )


def _few_outputs(problem: Conv) -> bool:
    strides_vanish = all(axis.stride == 1 or axis.kernel == 1 for axis in problem.axes)
    return problem.out_channels <= 6 * problem.groups and strides_vanish and _compact(problem)


def _few_inputs(problem: Conv) -> bool:
    return problem.in_channels <= 6 * problem.groups and max(problem.stride) <= 4 and _compact(problem)


def _depthwise(problem: Conv) -> bool:
    return problem.in_channels == problem.out_channels == problem.groups and problem.taps <= EXACT_TERMS


def _small_square(problem: Conv | Pool) -> bool:
    windows = {(w.kernel, w.stride, w.dilation) for w in map(Window.of, problem.axes)}
    return problem.rank == 2 and len(windows) == 1 and windows <= ROLLED_WINDOWS


def _small_square_filter(problem: Conv) -> bool:
    return _depthwise(problem) and _small_square(problem)


def _three_by_three(problem: Conv) -> bool:
    plain = (problem.kernel_size, problem.stride, problem.dilation) == ((3, 3), (1, 1), (1, 1))
    return plain and problem.in_channels > 0 and problem.out_channels > 0


def _few_pixels(problem: Conv) -> bool:
    return problem.batch * prod(problem.y_shape[2:]) <= gradient.MOST_PIXELS


def _few_tiles(problem: Conv) -> bool:
    tiles = problem.batch * prod(ceil_div(size, 4) for size in problem.y_shape[2:])
    return _three_by_three(problem) and tiles <= MOST_TILES


def _winograd_in_one_pass(request: Request) -> Schedule:
    schedules = (_summed(partial(winograd_gradient, tile=tile, unpacks=True), request) for tile in (2, 4))
    return min(schedules, key=lambda schedule: schedule.cost(False))


def _winograd(
    run: Callable[[Blocking, Request], Schedule], blocking: Callable[..., Step]
) -> dict[str, Strategy]:
    return {
        f"winograd_{tile}": Strategy(
            partial(run, partial(blocking, tile=tile)), _three_by_three, _FAST, "fast"
        )
        for tile in (2, 4)
    }


_planar = partial(_forward, planar, rewrite=transposed)
_COMPACT = "a moderate dilation"
_NARROW = f"several groups of at most 16 channels, and {_COMPACT}"
_DEPTHWISE = f"one channel a group, and at most {EXACT_TERMS} taps"
_ANY_WORD = {
    "direct": Strategy(partial(_forward, direct)),
    "direct_padded": Strategy(partial(_forward, partial(direct, padded=True)), _compact, _COMPACT),
    "im2col": Strategy(partial(_forward, partial(direct, im2col=True)), _compact, _COMPACT),
    "lanes": Strategy(partial(_forward, lanes), _narrow, _NARROW),
    "sweep": Strategy(depthwise, _depthwise, _DEPTHWISE),
}
_SQUARE = "a 2-D window of 2x2 at stride 2, or of 3x3 or 5x5 at stride 1 or 2"
_FILTER_PLANES = Strategy(
    partial(depthwise, sweep=along_planes), _small_square_filter, f"one channel a group, and {_SQUARE}"
)
_POOL_PLANES = Strategy(partial(pool, sweep=along_planes), _small_square, _SQUARE)
_POOLING = {
    "window": Strategy(pool),
    "separable": Strategy(partial(pool, separable=True)),
    "planes": _POOL_PLANES,
}

STRATEGIES: dict[str, dict[str, Strategy]] = {
    "conv": {
        **_ANY_WORD,
        "planes": _FILTER_PLANES,
        "planar": Strategy(_planar, _few_outputs, "stride 1 and at most 6 outputs a group"),
        **_winograd(_forward, winograd),
    },
    "conv_backward_data": {
        **_ANY_WORD,
        "planes": _FILTER_PLANES,
        "planar": Strategy(_planar, _few_inputs, "at most 6 inputs a group, and strides up to 4"),
        **_winograd(_forward, winograd),
    },
    "conv_backward_weights": {
        "task_list": Strategy(partial(_summed, gradient.task_list)),
        "one_pass": Strategy(
            partial(_summed, gradient.one_pass), _few_pixels, f"at most {gradient.MOST_PIXELS} output pixels"
        ),
        "image_parallel": Strategy(partial(_summed, gradient.image_parallel)),
        "teams": Strategy(partial(_summed, gradient.teams)),
        "lanes": Strategy(partial(_summed, lanes_gradient), _narrow, _NARROW),
        "sweep": Strategy(partial(_summed, depthwise_gradient), _depthwise, _DEPTHWISE),
        "planes": replace(
            _FILTER_PLANES, schedule=partial(_summed, partial(depthwise_gradient, sweep=along_planes))
        ),
        **_winograd(_summed, winograd_gradient),
        "winograd_one_pass": Strategy(
            _winograd_in_one_pass, _few_tiles, f"{_FAST}, and at most {MOST_TILES} tiles of 4x4", "fast"
        ),
    },
    "conv_backward_bias": {"sum": Strategy(partial(_summed, gradient.bias_gradient))},
    "conv_int8": {
        **_ANY_WORD,
        "byte_quads": Strategy(_byte_quads, _compact, "a plan whose adjacent weights sum to at most 128"),
        **{
            f"winograd_{tile}": Strategy(
                partial(_whole_winograd, tile),
                _three_by_three,
                f"{_THREE_BY_THREE}, and sums below {limit:,}",
            )
            for tile, limit in WINOGRAD_SUMS.items()
        },
    },
    "max_pool": _POOLING,
    "avg_pool": _POOLING,
    "max_pool_backward": {
        "window": Strategy(pool),
        "planes": _POOL_PLANES,
        "scatter": Strategy(
            partial(pool, sweep=partial(across_channels, kernel="scatter")), _compact, _COMPACT
        ),
    },
    "avg_pool_backward": _POOLING,
    "linear": {
        "tiles": Strategy(partial(_forward, direct)),
        "grid": Strategy(partial(_forward, linear.grid)),
        "swapped": Strategy(_swapped),
        "dot": Strategy(linear.dot),
    },
}


def applicable(op: str, problem: Problem, accuracy: str) -> list[str]:
    return [
        name
        for name, strategy in STRATEGIES[op].items()
        if strategy.accuracy in ("strict", accuracy) and strategy.applies(problem)
    ]


def choose(request: Request) -> Schedule:
    strategies, forced = STRATEGIES[request.op], request.force.strategy
    check_choice("strategy", forced, (None, *strategies))
    names = [
        name for name in applicable(request.op, request.problem, request.accuracy) if forced in (None, name)
    ]
    result = (
        request.job.weights
        if request.op in ("conv_backward_weights", "conv_backward_bias")
        else request.job.target
    )
    if names and result.elements == 0:
        return Schedule((), strategy=names[0])
    schedules = [
        replace(schedule, strategy=name) for name in names if (schedule := strategies[name].schedule(request))
    ]
    if not schedules:
        raise ProblemError(
            f"strategy {forced!r} needs {strategies[str(forced)].needs}; force another, or none"
        )
    return min(schedules, key=lambda schedule: schedule.cost(request.weights is not None))
