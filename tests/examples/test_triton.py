"""Under Triton's interpreter, each example passes, and with its bug fails the case that its README shows."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from kernelgate import verify
from kernelgate.oracle import replay

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "examples" / "triton"
REPORTS = re.findall(
    r"## (\S+).*?\nWRONG.*?\n  (.*?)\n.*?case: +(\S+)", (FOLDER / "README.md").read_text(), re.DOTALL
)

pytestmark = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton")


@pytest.mark.parametrize(("name", "says", "case"), REPORTS, ids=[each[0] for each in REPORTS])
def test_an_example_passes_and_its_bug_gets_the_report(name, says, case, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    report = verify(FOLDER / name, seed=0, cases=24, jobs=1, saved=None)
    assert (report.passed, report.findings) == (True, [])
    monkeypatch.setenv("BUG", "1")
    finding, _ = replay(case, FOLDER / name)
    assert (finding.kind, finding.message[:40]) == ("wrong", says[:40])


def test_every_example_has_a_report():
    assert {each[0] for each in REPORTS} == {path.name for path in FOLDER.glob("*.py")} - {"device.py"}


def test_the_gpu_checks_can_be_rehearsed(tmp_path):
    names = ["guard_unwritten", "contract_tf32"]
    options = ["--device", "cpu:0", "--cases", "20", "--out", tmp_path]
    command = [sys.executable, "-m", "scripts.gpu_checks", *names, *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        ["guard_unwritten_result", "ok"],
        ["contract_tf32", "ok"],
    ]
