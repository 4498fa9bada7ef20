"""The weight gradient's divisions of work, on real threads."""

import pytest

import kernelgate
from kernelgate import Force
from kernelgate.oracle import make_call


def run_plan(workload, threads, force):
    arrays, options = make_call(workload)
    plan = kernelgate.plan(workload.op, *arrays, **options, threads=threads, force=force)
    plan(*arrays)
    assert plan.granted_threads == threads
    return plan


@pytest.mark.parametrize(
    ("descriptor", "teams", "split", "sizes"),
    [
        ("mb27ic256oc64ih14kh1", 7, "in_channels", [4] * 6 + [3]),
        ("mb27ic256oc1024ih14kh1", 7, "out_channels", [4] * 6 + [3]),
        ("mb27ic64oc64ih14kh3ph1", 9, "filter_rows", [3] * 9),
    ],
)
def test_27_threads(gate, workload, descriptor, teams, split, sizes):
    layer, force = workload("conv_backward_weights", descriptor), Force("teams", teams=teams, split=split)
    division = run_plan(layer, 27, force).steps[0].division
    assert division.team_sizes == sizes
    assert division.copies == teams
    assert all(division.shares())
    gate(layer, 27, force)


def test_each_member_takes_one_filter_row(workload):
    force = Force("teams", teams=9, split="filter_rows")
    plan = run_plan(workload("conv_backward_weights", "mb27ic16oc16ih14kh3ph1"), 27, force)
    rows = [{box[7] for box, _, _ in share} for share in plan.steps[0].division.shares()]
    assert rows == [{(0, 1)}, {(1, 2)}, {(2, 3)}] * 9
    assert "teams of 3+3+3+3+3+3+3+3+3 that split filter rows" in plan.describe()


@pytest.mark.parametrize("threads", [23, 26, 27, 28, 92])
@pytest.mark.parametrize("strategy", [None, "task_list", "image_parallel", "teams"])
@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_batch_around_the_thread_count(gate, workload, threads, strategy, extra):
    layer = workload("conv_backward_weights", f"mb{threads + extra}ic19oc35ih7kh3ph1", "bf16")
    gate(layer, threads, Force(strategy))


@pytest.mark.parametrize("loop_order", ["in_channels", "out_channels"])
@pytest.mark.parametrize("padded", [False, True])
def test_loop_orders_and_padding(gate, workload, isa, loop_order, padded):
    layer = workload("conv_backward_weights", "mb2ic40oc70ih9kh3sh2ph1iw11kw2sw1pw0")
    gate(layer, 2, Force("task_list", isa, loop_order=loop_order, padded=padded, cache=4096))


@pytest.mark.parametrize(("threads", "teams"), [(28, 14), (28, 7), (20, 5)])
def test_linear_on_a_grid_of_threads(gate, workload, threads, teams):
    gate(
        workload("linear", "mb90ic100oc260", "bf16", bias=True),
        threads,
        Force("grid", teams=teams, cache=2048),
    )


@pytest.mark.parametrize("op", ["conv", "conv_backward_data", "conv_backward_weights"])
@pytest.mark.parametrize("channels", [17, 25, 41])
def test_a_channel_tail_with_more_threads_than_pixels(gate, workload, isa, op, channels):
    gate(workload(op, f"g{channels}mb1ic{channels}oc{channels}iw1kw1"), 2, Force("lanes", isa))
