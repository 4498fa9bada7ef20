"""The backend as `kernelgate verify opencl` sees it."""

import pytest

pytest.importorskip("kernelgate.optimized.opencl", exc_type=ImportError)

import kernelgate


def test_the_gate_reaches_every_path_and_finds_nothing():
    report = kernelgate.verify("opencl", seed=1, cases=400, saved=None, jobs=1)
    assert report.findings == []
    assert report.checked >= 400
    assert not report.unreached
