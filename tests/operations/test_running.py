"""A user's file, through everything that a built-in operation gets."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernelgate.cli.main import main
from kernelgate.oracle import Finding, GateError, replay
from kernelgate.oracle.diagnosis.examiner import Passed
from kernelgate.oracle.model.operation import operation
from kernelgate.oracle.search.cluster import dask_executor


def command(*words):
    return CliRunner().invoke(main, words)


def test_each_kernel_is_checked_shrunk_and_replayed_by_its_own_name(write, verify):
    report = verify(write(short=True), cases=48, saved="saved")
    assert {row.op for row in report.rows} == {"norm.right", "norm.short"}
    assert {each.op for each in report.findings} == {"norm.short"}
    assert not report.notes
    finding = report.findings[0]
    assert finding.case.startswith("kg1:norm.short:f32:rows=1,width=65")
    assert "with width=64" in finding.message
    assert isinstance(replay(*shlex.split(finding.replay)[2:])[0], Finding)
    assert isinstance(replay(finding.case.replace("short", "right"), "kernels.py")[0], Passed)
    assert verify("kernels.py", ops="norm.short", cases=1, saved="saved", shrink=False).findings[0].case in (
        each.case for each in report.findings
    )
    with pytest.raises(GateError, match="not a primitive"):
        operation("norm.short")


def test_only_the_kernels_process_imports_the_file_and_its_neighbours(write, tmp_path):
    log = "import os\nprint(os.getpid(), file=open('importers', 'a'), flush=True)\n"
    (tmp_path / "helper.py").write_text(f"{log}def twice(x):\n    return x + x\n")
    write(
        f"{log}from helper import twice\n"
        "@kernelgate.operation('n -> n')\ndef double(x):\n    return twice(x)\n"
        "@kernelgate.implements(double)\ndef kernel(x):\n    return x + x\n",
        norm=False,
    )
    assert (
        command("verify", "kernels.py", "--jobs=1", "--cases=20", "--seed=1", "--json=run.json").exit_code
        == 0
    )
    assert len({*Path("importers").read_text().split()}) == 1
    assert "helper" not in sys.modules
    assert command("report", "run.json", "--html=run.html").exit_code == 0
    assert "double.kernel" in Path("run.html").read_text()


def test_a_name_may_be_a_built_in_ones_and_a_kernel_may_implement_one(write, verify):
    write(
        "@kernelgate.operation('n -> n')\ndef linear(x):\n    return x\n"
        "@kernelgate.implements(linear)\ndef copy(x):\n    return x.copy()\n"
        "@kernelgate.implements('linear')\n@kernelgate.supports(dtypes='f32', finite=True)\n"
        "def dense(x, w):\n    return x @ w.T\n"
        "@kernelgate.implements('linear')\ndef crashes(x, w):\n    import os\n    os.abort()\n",
        norm=False,
    )
    report = verify("kernels.py", ops="linear", cases=30, shrink=False)
    assert {row.op for row in report.rows} == {"linear.copy", "linear.dense", "linear.crashes"}
    assert {(each.op, each.kind) for each in report.findings} == {("linear.crashes", "crash")}
    assert operation("linear").positional == ("x", "w")


def test_a_kernel_that_no_name_leads_to_is_an_error(write, verify):
    write("@kernelgate.implements(norm)\ndef right(x, w):\n    return x\n")
    with pytest.raises(GateError, match=r"kernels\.py, line 14: this kernel would go unchecked"):
        verify("kernels.py")


def test_known_findings_and_a_resumed_campaign(write, verify):
    theirs = 'backend = "other.py"\nop = "theirs"\ncontract = "tf32"\n'
    Path("known.toml").write_text(f"version = 1\n[[accept]]\n{theirs}")
    options = {"ops": "norm.short", "known": "known.toml", "dtypes": "f32"}
    assert verify(write(short=True), update_known=True, **options).passed
    report = verify("kernels.py", state="state.json", cases=12, **options)
    assert report.passed
    assert report.findings
    assert verify("kernels.py", state="state.json", **options).checked > report.checked


def test_a_failure_in_a_second_output_speaks_the_operations_words(write, verify):
    write(
        "@kernelgate.operation('rows n -> y: rows n, top: rows', explain=lambda *_: 'no peak')\n"
        "def peaks(x):\n    return x, x.max(-1)\n"
        "@kernelgate.implements(peaks)\n@kernelgate.supports(finite=True)\ndef kernel(x):\n"
        "    return x.copy(), np.where(np.arange(len(x)) == 2, x.min(-1), x.max(-1))\n",
        norm=False,
    )
    message = verify("kernels.py", max_findings=1).findings[0].message
    assert all(words in message for words in ("top[2]", "only the last of 3 along rows", "no peak"))


def test_a_run_whose_bounds_are_too_wide_fails(write, verify):
    write(
        "@kernelgate.operation('n -> n', dtypes=['f32'])\ndef cancels(x):\n    return x * 1.1 + 1e30 - 1e30\n"
        "@kernelgate.implements(cancels)\n@kernelgate.supports(finite=True)\n"
        "def zeros(x):\n    return np.zeros_like(x)\n",
        norm=False,
    )
    report = verify("kernels.py")
    assert not report.passed
    assert report.checked < 3
    assert "too wide to fail" in report.gaps[0]


def test_listed_shapes(write, verify):
    write(short=True)
    assert verify("kernels.py", shapes="rows=2,width=64,eps=0.5 rows=1,width=3,dtype=f16").passed
    report = verify("kernels.py", shapes="rows=8,width=4096", dtypes="f32", shrink=False)
    assert {each.op for each in report.findings} == {"norm.short"}
    with pytest.raises(GateError, match="norm takes sizes as in rows=1,width=1"):
        verify("kernels.py", shapes="rows=8,depth=4")


def test_bench_times_only_the_right_kernel(write):
    words = ("--shapes=rows=8,width=100", "--passes=0", "--threads=1", "--json=bench.json")
    result = command("bench", write(short=True), *words)
    assert (result.exit_code, "1 rows timed, 1 failed" in result.output) == (1, True)
    assert "norm.right" in json.loads(Path("bench.json").read_text())["benchmarks"][0]["name"]


def test_the_pytest_plugin_makes_an_item_for_each_kernel(write):
    write(short=True)
    Path("test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.kernelgate('kernels.py', dtypes='f32', cases=20, seed=1, jobs=1, shrink=False)\n"
        "def test_it(kernelgate):\n    kernelgate()\n"
    )
    output = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output
    assert "FAILED test_it.py::test_it[norm.short-f32]" in output


def test_dask(write, verify):
    distributed = pytest.importorskip("distributed")
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster,
        dask_executor(cluster.scheduler_address) as (executor, _),
    ):
        report = verify(write(short=True), ops="norm", executor=executor, shrink=False)
    assert {each.op for each in report.findings} == {"norm.short"}


TWO_OUTPUTS = """
@kernelgate.operation("r n -> y: r n, top: r", dtypes=["f32"], inputs={"x": kernelgate.Input(finite=True)})
def both(x):
    return x + 0, x.max(-1)

@kernelgate.implements(both)
def kernel(x):
    y, top = x.copy(), x.max(-1)
    if x.shape[1] > 4:
        y[:, -1] = 7
        top += %d * (len(x) > 8)
    return y, top
"""


def test_a_known_fault_in_one_output_hides_none_in_another(write, verify):
    head = "import kernelgate\n"
    assert verify(write(head + TWO_OUTPUTS % 0, norm=False), cases=60, update_known=True).passed
    assert verify(write(head + TWO_OUTPUTS % 9, norm=False), cases=60, max_findings=1).new_findings
