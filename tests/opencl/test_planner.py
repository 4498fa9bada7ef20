"""Plans and tables, for devices that need not be present."""

from collections import Counter
from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("kernelgate.optimized.opencl", exc_type=ImportError)

from kernelgate.optimized.opencl import forced, paths_for
from kernelgate.optimized.opencl.planner import Limits, plan_bias, plan_weights
from kernelgate.optimized.opencl.tiles import REGISTER_BUDGET, SPAN
from kernelgate.optimized.opencl.windows import Phases
from kernelgate.problems import Axis, Conv, ProblemError, parse_descriptor

H100 = Limits(local_bytes=48 * 1024, work_items=1024, units=132)
DEVICES = [H100, Limits(32 * 1024, 256, 8), Limits(4096, 48, 2), Limits(1024, 1024, 1), Limits(1024, 1, 1)]
OP = "conv_backward_weights"


@st.composite
def axes(draw, size=40, kernel=12):
    taps, stride, dilation = draw(st.integers(1, kernel)), draw(st.integers(1, 6)), draw(st.integers(1, 4))
    size, before = draw(st.integers(1, size)), draw(st.integers(-3, 14))
    least_after = max(-3, (taps - 1) * dilation + 1 - size - before)
    return Axis(size, taps, stride, before, least_after + draw(st.integers(0, 12)), dilation)


@st.composite
def problems(draw, size=300, kernel=33):
    groups, inputs, outputs = (draw(st.sampled_from([1, 2, 3, 5, 16, 67])) for _ in range(3))
    window = tuple(draw(st.lists(axes(size, kernel), min_size=1, max_size=2)))
    return Conv(draw(st.integers(1, 70)), groups * inputs, groups * outputs, window, groups)


def seeded(examples):
    return settings(max_examples=examples, deadline=None, derandomize=True)


@seeded(400)
@given(axes(), st.integers(1, 9), st.integers(1, 12), st.booleans())
def test_windows_hold_each_product_once(axis, block_taps, size, cut_input):
    phases = Phases.of(axis)
    table = phases.table(block_taps, size, cut_input=cut_input)
    found = Counter()
    for block in table.blocks:
        for x, dy in table.windows[block.first_window : block.end_window]:
            inputs = {x.skip + i: x.position + i * phases.input_step for i in range(x.length)}
            outputs = {dy.skip + i: dy.position + i * phases.output_step for i in range(dy.length)}
            assert all(position in axis.visible for position in inputs.values())
            for at in range(size):
                for tap in range(block.taps):
                    i, o = (at, at + block_taps - 1 - tap) if cut_input else (at + tap, at)
                    if i in inputs and o in outputs:
                        found[block.first_tap + tap * phases.tap_step, outputs[o], inputs[i]] += 1
    products = [
        (tap, output, output * axis.stride - axis.before + tap * axis.dilation)
        for tap in range(axis.kernel)
        for output in range(axis.output)
    ]
    assert found == Counter(product for product in products if product[2] in axis.visible)
    assert len(table.blocks) == phases.tap_blocks(block_taps)
    owned = [block.first_tap + tap * phases.tap_step for block in table.blocks for tap in range(block.taps)]
    assert sorted(owned) == list(range(axis.kernel))


@seeded(80)
@given(problems(), st.sampled_from(DEVICES), st.booleans())
def test_plans_respect_the_device(problem, limits, channels_last):
    plan = plan_weights(problem, "f32", channels_last, limits)
    blocking = plan.blocking
    assert plan.local_bytes <= limits.local_bytes
    assert 1 <= prod(blocking.lanes) <= plan.group_size <= limits.work_items
    assert blocking.tile.registers <= REGISTER_BUDGET
    assert blocking.lanes.s == 1 or blocking.tile.s % 4 == 0
    assert plan.partials * prod(problem.w_shape) <= max(2**23, prod(problem.w_shape))


@seeded(100)
@given(
    st.integers(1, 999), st.integers(1, 999), st.integers(1, 10**6), st.booleans(), st.sampled_from(DEVICES)
)
def test_bias_plans_fill_the_work_group(batch, channels, run, channels_last, limits):
    plan = plan_bias(batch, channels, run, channels_last, limits)
    assert limits.group_size % plan.channel_lanes == 0
    assert plan.partials <= 512


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "g96mb64ic96oc96ih56kh7ph3",
        "g384mb64ic384oc384ih14kh7ph3",
        "g128mb64ic128oc128ih28kh13ph6",
        "g128mb64ic128oc128ih56kh31ph15",
        "g32mb64ic128oc128ih56kh3ph1",
        "g16mb1ic16oc16ih1024kh7ph3",
    ],
)
def test_target_shapes_keep_an_h100_busy(text, channels_last):
    problem, _ = parse_descriptor(text)
    plan = plan_weights(problem, "bf16", channels_last, H100)
    blocking, tile = plan.blocking, plan.blocking.tile
    assert plan.specialised
    assert plan.work_groups >= 0.9 * H100.units
    windows = plan.channel_blocks * plan.tap_blocks * plan.row_blocks * plan.column_blocks * problem.batch
    issued = windows * plan.group_size * blocking.slice_rows * tile.sums * SPAN
    assert prod(problem.y_shape) * prod(problem.w_shape[1:]) / issued > 0.7
    # A unit multiplies four values in the time that it reads one from local memory.
    assert tile.sums * SPAN / (4 * (tile.c * tile.line_quads + tile.k)) >= 4
    if channels_last:
        assert blocking.x.planes >= 4


def test_too_little_local_memory_is_named():
    with pytest.raises(ProblemError, match="128 bytes of local memory"):
        plan_weights(parse_descriptor("ic2oc2ih8kh3")[0], "f32", False, Limits(128, 64, 1))


def test_tables_stay_small_under_huge_strides():
    problem = Conv(1, 1, 1, (Axis(8, 2, 2**19, 0, 2**19, 3), Axis(8, 2, 1, 0, 2**19, 2**19)))
    assert all(len(table.windows) <= 16 for table in plan_weights(problem, "f32", False, H100).tables())


TAKEN = {
    "span tails": lambda plan: plan.columns.outputs % SPAN,
    "row blocks": lambda plan: plan.row_blocks > plan.bands == 1,
    "row bands": lambda plan: plan.row_blocks >= plan.bands > 1,
    "column blocks": lambda plan: plan.column_blocks > 1,
    "batch blocks": lambda plan: plan.batch_blocks > 1,
    "channel tails": lambda plan: (
        plan.problem.w_shape[1] % plan.blocking.weights.c
        or plan.problem.out_channels // plan.problem.groups % plan.blocking.weights.k
    ),
    "tap blocks": lambda plan: plan.columns.taps > plan.blocking.weights.s,
    "stride phases": lambda plan: plan.tap_blocks > 1,
    "dilation phases": lambda plan: plan.column_blocks > 1,
    "small local memory": lambda plan: plan.local_bytes <= 2048,
    "specialised": lambda plan: plan.specialised,
}


@seeded(40)
@given(problems(size=20, kernel=7).filter(lambda problem: prod(problem.w_shape) < 20_000))
def test_a_forced_path_is_really_taken(problem):
    for name in paths_for(OP, problem, "f32", "strict"):
        choices = forced.paths(OP)[name].__self__.choices
        assert TAKEN[name](plan_weights(problem, "f32", False, H100, choices)), name
