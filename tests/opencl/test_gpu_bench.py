"""The benchmark's verdicts and plumbing. Its figures are not judged."""

import json

import pytest
from click.testing import CliRunner

from kernelgate.reports import gpu_bench
from kernelgate.reports.gpu_bench import GpuRow

SHAPE = "g16mb2ic16oc16ih9kh7ph3"


def run(*arguments):
    pytest.importorskip("torch")
    pytest.importorskip("kernelgate.optimized.opencl", exc_type=ImportError)
    return CliRunner().invoke(gpu_bench.main, ["--torch-device", "cpu", "--rounds", "2", *arguments])


def test_a_run_times_both_layouts(tmp_path):
    result = run("--shapes", SHAPE, "--json", str(tmp_path / "gpu.json"))
    assert result.exit_code == 0, result.output
    assert "not on a GPU" in result.output
    rows = json.loads((tmp_path / "gpu.json").read_text())["rows"]
    assert [row["dtype"] for row in rows] == ["f32", "bf16"]
    assert all(tuple(row["ours"]) == tuple(row["peer"]) == gpu_bench.LAYOUTS for row in rows)


def test_a_wrong_kernel_is_not_timed(monkeypatch, tmp_path):
    (tmp_path / "wrong.py").write_text("""
from kernelgate.optimized import opencl
def conv_backward_weights(x, dy, **options):
    return opencl.conv_backward_weights(x[1:], dy[1:], **options)
""")
    monkeypatch.setattr(gpu_bench, "BACKEND", str(tmp_path / "wrong.py"))
    result = run("--shapes", SHAPE, "--dtype", "f32")
    assert result.exit_code == 1
    assert "WRONG" in result.output
    assert "failed" in result.output


def test_a_problem_that_the_peer_cannot_take_is_refused():
    result = run("--shapes", "ic2oc2iw9kw3")
    assert result.exit_code == 2
    assert "give 2-D problems" in result.output


def test_targets_cover_their_own_rows():
    def row(family, speedup):
        return GpuRow("", family, "f32", ours={"a": 1.0, "b": 2.0}, peer={"a": 99.0, "b": speedup})

    rows = [row("depthwise 7+", 1), row("depthwise 13+", 4), row("narrow groups", 16), row("dense", 0.01)]
    broad, large = gpu_bench.targets_table(rows, on_gpu=True).rows
    assert broad[2:] == ["3", "4", "2", "2", "met"]
    assert large[2:] == ["1", "4", "2", "5", "missed"]


def test_the_built_in_rows_cover_each_family():
    families = {gpu_bench.family_of(problem) for problem in gpu_bench._problems(None, None)}
    assert families == {"dense", "narrow groups", "small depthwise", "depthwise 7+", "depthwise 13+"}
