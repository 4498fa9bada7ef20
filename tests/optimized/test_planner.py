"""The planner alone: no kernel runs here."""

from itertools import combinations
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.optimized.planning.request import Force, Machine, Request
from kernelgate.optimized.planning.shares import split_evenly, task_table
from kernelgate.optimized.planning.strategies import applicable, choose
from kernelgate.optimized.planning.views import PIXEL_AXES
from kernelgate.optimized.routines import DESCRIPTIONS
from kernelgate.oracle import make_call
from kernelgate.problems import PRIMITIVES, Axis, Conv, Linear, Pool, Workload

channels = st.sampled_from([1, 2, 3, 4, 8, 17, 33, 64])


@st.composite
def axes(draw, dilated):
    if draw(st.booleans()):
        return (Axis(draw(st.integers(1, 14)), 3, 1, 1, 1),) * 2
    made = []
    for _ in range(draw(st.integers(1, 3))):
        kernel, dilation = draw(st.integers(1, 3)), draw(st.integers(1, 2)) if dilated else 1
        size = (kernel - 1) * dilation + draw(st.integers(1, 6))
        made.append(Axis(size, kernel, draw(st.integers(1, 3)), draw(st.integers(0, 2)), 0, dilation))
    return tuple(made)


@st.composite
def requests(draw):
    op, batch = draw(st.sampled_from(list(PRIMITIVES))), draw(st.integers(1, 30))
    if PRIMITIVES[op] is Conv:
        groups = draw(st.sampled_from([1, 1, 3]))
        problem = Conv(batch, groups * draw(channels), groups * draw(channels), draw(axes(True)), groups)
    elif PRIMITIVES[op] is Pool:
        problem = Pool(batch, draw(channels), draw(axes(op.startswith("max"))))
    else:
        problem = Linear(batch, 3 * draw(channels), 5 * draw(channels))
    arrays, options = make_call(Workload(problem, op))
    call = DESCRIPTIONS[op](*arrays, **options)
    machine = Machine(
        draw(st.sampled_from([4, 8, 16])),
        draw(st.sampled_from([16, 32])),
        draw(st.integers(1, 256)),
        draw(st.sampled_from([2**12, 2**19])),
    )
    strategy = draw(st.sampled_from(applicable(op, call.problem, "fast")))
    zeros = np.zeros_like(arrays[1]) if op == "conv_int8" else None  # weights that every strategy takes
    return Request(op, call.problem, call.job, machine, "fast", Force(strategy), zeros)


def assert_tiles_exactly(boxes, extents):
    """Boxes inside the whole, with its volume between them, and no two that meet."""
    starts, stops = boxes[:, 0::2], boxes[:, 1::2]
    assert np.all((starts >= 0) & (starts < stops) & (stops <= extents))
    assert np.prod(stops - starts, axis=1).sum() == prod(extents)
    edges = [np.unique(boxes[:, 2 * axis : 2 * axis + 2]) for axis in range(len(extents))]
    owners = np.zeros([len(edge) - 1 for edge in edges], int)
    for box in boxes:
        owners[
            tuple(slice(*np.searchsorted(edge, box[2 * a : 2 * a + 2])) for a, edge in enumerate(edges))
        ] += 1
    assert np.all(owners == 1)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(requests())
def test_every_piece_of_work_has_exactly_one_owner(planning):
    for step in choose(planning).steps:
        division = step.division
        shares = division.shares()
        tasks, bounds = task_table(shares)
        assert len(shares) == planning.machine.threads
        assert_tiles_exactly(tasks[:, :16], [division.extents.get(axis, 1) for axis in range(8)])
        if not division.teams:
            assert np.ptp(np.diff(bounds)) <= 1
        if step.kernel.endswith(("gradient", "sums")):
            assert_sums_start_once(shares, division)


def assert_sums_start_once(shares, division):
    """Each block of each copy belongs to one thread, whose first task on it starts the sums."""
    started = {}
    for thread, share in enumerate(shares):
        for box, copy, first in share:
            block = (copy, *(span for axis, span in sorted(box.items()) if axis not in PIXEL_AXES))
            assert first == (block not in started)
            assert started.setdefault(block, thread) == thread
    assert {block[0] for block in started} == set(range(division.copies))
    extents = [division.extents.get(axis, 1) for axis in range(8) if axis not in PIXEL_AXES]
    for copy in range(division.copies):
        blocks = np.array([block[1:] for block in started if block[0] == copy])
        assert_tiles_exactly(blocks.reshape(len(blocks), -1), extents)


@settings(max_examples=200, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 256))
def test_an_even_split_differs_by_at_most_one(count, parts):
    spans = split_evenly((0, count), parts)
    assert [i for span in spans for i in range(*span)] == list(range(count))
    assert all(abs((a[1] - a[0]) - (b[1] - b[0])) <= 1 for a, b in combinations(set(spans[:12]), 2))


@pytest.mark.parametrize(
    ("problem", "elements", "steps"),
    [
        (Conv.forward((2, 6, 5), (4, 3, 3), groups=2), 60 + 24 + 36, 24 * 9),
        (Pool.forward((2, 3, 4, 4), 2), 96 + 24, 24 * 4),
        (Linear(2, 3, 5), 6 + 10 + 15, 10 * 3),
    ],
)
def test_the_work_estimate(problem, elements, steps):
    assert (problem.elements, problem.steps) == (elements, steps)
