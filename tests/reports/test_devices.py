"""Timing on a device, through torch's copying device `cpu:0`. No real speed is asserted."""

import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from kernelgate import reference
from kernelgate.cli.main import main
from kernelgate.oracle.generic.listed import resolved
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.model.operation import operation
from kernelgate.problems.formats import read_workloads
from kernelgate.reports.bench import groups, own
from kernelgate.reports.bench.checks import checks_for
from kernelgate.reports.bench.contenders import peers_for
from kernelgate.reports.bench.devices.device import DeviceFacts, open_device
from kernelgate.reports.bench.devices.rotation import MOST_CALLS, Rotation, copies_needed
from kernelgate.reports.bench.jobs import BenchJob, Prepared
from kernelgate.reports.bench.store import Store, loaded
from kernelgate.reports.bench.suite import AVG, FUSED, MAX, PASSES, rows_of
from kernelgate.reports.bench.summary import scores
from kernelgate.reports.bench.worker import Worker
from kernelgate.reports.dashboard.charts import roofline
from kernelgate.reports.regression.history import histories
from kernelgate.reports.results.bench import Contender
from kernelgate.reports.results.bench_json import from_document
from kernelgate.reports.results.reading import read_results

KERNELS = """
import itertools
import torch
import kernelgate
from simulated_streams import launch

@kernelgate.operation("rows width, width -> rows width", dtypes=["f32"])
def scale(x, w):
    return x * w * torch.ones(1)

def kernel(function):
    return kernelgate.implements(scale)(kernelgate.supports(arrays="torch", device="cpu:0")(function))

def product(x, w, stream="current", out=None):
    out = torch.empty_like(x) if out is None else out
    launch(stream, 3e-4, lambda: torch.mul(x, w, out=out))
    return out

@kernel
def plain(x, w):
    return product(x, w)

@kernel
def aside(x, w):
    return product(x, w, "side")

@kernel
def filling(x, w, *, out):
    product(x, w, out=out)

remembered, calls = {}, itertools.count()

@kernel
def by_address(x, w):
    if x.data_ptr() not in remembered:
        remembered[x.data_ptr()] = x, product(x, w)
    return remembered[x.data_ptr()][1]

@kernel
def tiring(x, w):
    return product(x, w) if next(calls) < 20 else torch.empty_like(x)

@kernel
def lazy(x, w):
    return type("Later", (), {"__array__": lambda *_, **__: (x * w).numpy()})()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pytest.importorskip("torch")
    with chdir(tmp_path_factory.mktemp("device")):
        shutil.copy(Path(__file__).with_name("simulated_streams.py"), ".")
        Path("mine.py").write_text(KERNELS)
        words = "bench mine.py --shapes rows=3,width=50 --passes 1 --json run.json"
        result = CliRunner().invoke(main, words.split(), catch_exceptions=False)
        assert result.exit_code == 1, result.output
        return read_results(Path("run.json"))


def test_right_kernels_are_timed_beside_the_eager_reference(run):
    assert [row.facts.op for row in run.rows] == ["scale.plain", "scale.aside", "scale.filling"]
    assert (run.facts.peer_errors, run.facts.limits) == ([], [])
    for row in run.rows:
        assert row.facts.name.endswith(f" on {row.facts.device}")
        assert [(peer.contender.name, peer.failure) for peer in row.peers] == [("torch", None)]
        assert row.subject.turns == row.subject.raced + 1


def test_a_side_stream_is_counted_and_a_hold_is_not(run):
    for row in run.rows:
        assert row.subject.samples == pytest.approx([3e-4] * len(row.subject.samples))
        assert ("host's share" in row.subject.detail) == (row.facts.op == "scale.aside")


@pytest.mark.parametrize(
    ("name", "words"),
    [("by_address", "a timed call is wrong"), ("tiring", "a timed call is wrong"), ("lazy", "plain tensor")],
)
def test_a_kernel_that_does_not_work_while_timed_gets_no_time(run, name, words):
    assert words in {row.facts.op: row.reason for row in run.failed}[f"scale.{name}"]


@pytest.mark.parametrize(
    ("operands", "results", "copies"),
    [(2**25, 0, 5), (2**28, 0, 2), (100, 0, MOST_CALLS), (2**20, 2**28 - 2**20, 4), (2**31, 0, 1)],
)
def test_copies_exceed_the_cache_within_the_memory_allowed(operands, results, copies):
    assert copies_needed(DeviceFacts("", "", True, "", True, 2**26, 2**36), operands, results) == copies


def test_each_call_of_a_sample_gets_another_copy():
    pytest.importorskip("torch")
    device, seen = open_device("cpu:0"), []
    job = BenchJob("", None, (np.ones(4, np.float32),), {}, 1)
    rotation = Rotation(device, [job], lambda job: Prepared(lambda: seen.append(job.arrays[0].data_ptr())))
    rotation.turn((2, 9))
    assert len({*seen[-9:]} - {job.arrays[0].ctypes.data}) == 9


def on_device(row):
    return replace(row, device="simulated", address="cpu:0", threads=1, interface="function")


def sized(op, sizes):
    (workload,) = resolved(read_workloads(f"op={op},{sizes}").workloads, [operation(op)])
    return own.sized_rows(workload, Capability.complete(op), ())


def test_pytorch_computes_each_operation_on_the_device(monkeypatch):
    torch = pytest.importorskip("torch")
    for name in ("set_num_threads", "set_grad_enabled"):  # they would outlast the test
        monkeypatch.setattr(torch, name, lambda _: None)
    problems = {
        "softmax log_softmax layer_norm rms_norm": "axis0=3,width=9",
        "cross_entropy": "axis0=3,classes=9",
        "attention": "batch=2,heads=2,group=2,queries=5,keys=7,d=4,dv=4,causal=True",
    }
    rows = [
        *rows_of("", PASSES, "", None, "g3mb2ic6oc9ih7kh3ph1"),
        *rows_of("", f"{MAX} {AVG}", "", None, "mb2ic9ih9kh3sh2ph1"),
        *rows_of("", "linear", "", FUSED | {"activation": "gelu", "clamp": (0.0, 0.5)}, "mb3ic17oc5"),
        *(
            row
            for ops, sizes in problems.items()
            for op in ops.split()
            for row in (*sized(op, sizes), *sized(f"{op}_backward", sizes))
        ),
        *sized("matmul", "m=3,k=4,n=5,alpha=0.5,beta=0.5,bias=True,add=True"),
        *sized("linear_backward_data", "axis0=3,k=4,c=5"),
        *sized("linear_backward_weights", "axis0=3,k=4,c=5"),
        *sized("scaled_matmul", "m=16,k=32,n=16"),
    ]
    store = Store()
    with store.file:
        worker = Worker("torch", "", store.file.fileno())
        for row in map(on_device, rows):
            check = checks_for(row, Capability.complete(row.op), store)[-1]
            peer = peers_for(row, ["torch"])[0]
            result, *_ = worker.check("", replace(check.job(row, peer), device="cpu:0"), False)
            assert (row.name, check.failure(result, peer)) == (row.name, None)


@pytest.mark.parametrize(("contract", "switches"), [("strict", [False, True]), ("tf32", [True, True])])
def test_the_peer_gets_tf32_where_the_kernel_may_use_it(contract, switches):
    (row,) = map(on_device, rows_of("", "linear", "", None, "mb3ic17oc5"))
    capability, store = replace(Capability.usual(row.op), declared={"contract": contract}), Store()
    with store.file:
        check = checks_for(row, capability, store)[-1]
    assert [check.job(row, peer).tf32 for peer in peers_for(row, ["torch"])] == switches


def test_every_group_of_a_large_gradient_is_judged(monkeypatch):
    monkeypatch.setattr(groups, "_LEAST_STEPS", 0)
    (row,) = map(on_device, rows_of("", "conv_backward_weights", "", None, "g16mb2ic32oc48ih5kh3ph1"))
    store, subject = Store(), Contender("mine", "subject")
    with store.file:
        check = checks_for(row, Capability.usual(row.op), store)[-1]
        job = check.job(row, Contender("torch", "peer"))
        arrays = [loaded(array, store.file.fileno(), 64) for array in job.arrays]
    dw = reference.conv_backward_weights(*arrays, **job.options).astype(np.float32)
    assert check.failure(dw, subject) is None
    assert "shape" in check.failure(dw[:24], subject)
    for channel in range(len(dw)):
        wrong = dw.copy()
        wrong[channel, 1, 2, 0] += 1 + abs(dw).max()
        assert "values wrong" in check.failure(wrong, subject)


@pytest.fixture
def timed_on(document, simulated_rows):
    def build(device, slowed=1.0, day=1):
        rows = simulated_rows(day, 2, {0: slowed})
        for row in rows:
            row.facts = replace(row.facts, name=f"{row.facts.case} on {device}", device=device)
        return document(rows, day)

    return build


def test_only_rows_of_one_device_are_compared(command, save, timed_on):
    (
        save("old.json", timed_on("A")),
        save("same.json", timed_on("A", 2, 2)),
        save("b.json", timed_on("B", 2, 2)),
    )
    assert "Regression: 1 of 2" in command("report", "same.json", "--baseline", "old.json").output
    result = command("report", "b.json", "--baseline", "old.json", "--any-machine")
    assert (result.exit_code, "Not compared: row0 on A, now on B" in result.output) == (2, True)
    runs = [read_results(Path(name)) for name in ("old.json", "same.json", "b.json")]
    assert [len(steps) for steps in histories(runs, 0.05)] == [2, 1]


def test_the_cpus_limits_do_not_apply(timed_on):
    run = from_document(timed_on("A"), "file")
    assert run.facts.limits
    assert ([score.share for score in scores(run)], roofline(run, scores(run))) == ([None, None], None)


def test_the_dashboard_names_the_device(command, save, timed_on):
    assert command("report", save("a.json", timed_on("Abacus")), "--html", "page.html").exit_code == 0
    assert "conv f32 on Abacus" in Path("page.html").read_text()
