"""Races, out-of-bounds access and divergent barriers, which right answers on a CPU would not show."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("pyopencl")
pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")


def complaints(tmp_path, *fault):
    log, sample = tmp_path / "log", Path(__file__).with_name("oclgrind_sample.py")
    checks = ["--data-races", "--uniform-writes", "--max-errors", "5", "--num-threads", "1"]
    environment = {name: value for name, value in os.environ.items() if name != "PYOPENCL_CTX"}
    done = subprocess.run(
        ["oclgrind", *checks, "--max-wgsize", "32", "--log", log, sys.executable, sample, *fault],
        env=environment | {"PYOPENCL_NO_CACHE": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return log.read_text()


def test_every_path_is_clean(tmp_path):
    assert complaints(tmp_path) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("barrier(CLK_LOCAL_MEM_FENCE);", "", "data race"),
        ("channel < o.channels &&", "", "Invalid read"),
    ],
)
def test_a_planted_fault_is_seen(tmp_path, right, wrong, complaint):
    assert complaint in complaints(tmp_path, right, wrong)
