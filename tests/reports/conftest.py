import copy
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from kernelgate.cli.main import main
from kernelgate.reports.results import bench_json
from kernelgate.reports.results.bench import Contender, Limit, RowFacts, RunFacts, TimedRow, Timing


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command line, which must not end in a traceback."""
    monkeypatch.chdir(tmp_path)

    def invoke(*words):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert "Traceback" not in result.output, result.output
        return result

    return invoke


def _simulated_rows(seed, count=40, slowed=None, load=1.0):
    """Noise as machines make it: load that drifts and is shared, an offset per process, and spikes."""
    random, rows = np.random.default_rng(seed), []
    for index in range(count):
        drift = load * np.exp(random.normal(0, 0.1, (16, 1)))

        def timing(contender, seconds, drift=drift):
            noise = np.exp(random.normal(0, 0.02, (16, 1)) + random.exponential(0.03, (16, 3)))
            spikes = 1 + (random.random((16, 1)) < 0.03) * 2
            return Timing(contender, (seconds * drift * noise * spikes).ravel().tolist(), 1, 16, 4)

        name = f"row{index}"
        facts = RowFacts(name, name, name, "dense", "conv", "f32", "", "plan", 2, 10**8, 10**6)
        subject = timing(Contender("mine", "subject"), 1e-3 * (slowed or {}).get(index, 1))
        yardstick = timing(Contender("yardstick", "yardstick", "matmul"), 5e-4)
        rows.append(TimedRow(facts, subject, yardstick, [timing(Contender("onednn", "peer"), 2e-3)]))
    return rows


@pytest.fixture(scope="session")
def simulated_rows():
    return _simulated_rows


@pytest.fixture(scope="session")
def document():
    """Builds a stored run. Describing the machine takes a second, so that happens once."""
    real = bench_json.to_document(RunFacts("mine", [Limit(2, 2e11, 3e10)]), [])

    def build(rows, day=1):
        timings = ((row.facts, one) for row in rows for one in (row.subject, row.yardstick, *row.peers))
        benchmarks = [bench_json._benchmark(*pair).as_dict() for pair in timings]
        return copy.deepcopy(real) | {
            "benchmarks": benchmarks,
            "datetime": f"2026-01-{day:02}T00:00:00+00:00",
        }

    return build


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(json.dumps(content))
        return tmp_path / name

    return write


@pytest.fixture
def verify_document():
    finding = {
        "op": "conv", "dtype": "bf16", "kind": "wrong", "case": "kg1:conv", "message": "3 values wrong",
        "replay": "kernelgate replay kg1:conv", "known": False,
        "error_map": {"rows": "channel", "columns": "pixel", "cells": [[0, 1], [0, 0.5]]},
    }  # fmt: skip
    rows = [
        {"op": "conv", "dtype": dtype, "checked": 1234, "skipped": 1, "budget_used": 0.3,
         "paths": {"avx2/direct": 77}}
        for dtype in ("f32", "bf16")
    ]  # fmt: skip
    return {
        "format": "kernelgate-verify", "version": 1, "backend": "mine", "seed": 1, "commit": "a1",
        "datetime": "2026-01-01T00:00:00+00:00", "seconds": 1.0, "interrupted": False, "checked": 2468,
        "skipped": 2, "skip_reasons": {"no groups": 2}, "unreached": ["conv avx2/winograd"], "rows": rows,
        "findings": [finding],
    }  # fmt: skip


@pytest.fixture(scope="session")
def browser():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "screenshot.py"))
    if script["CHROMIUM"] is None:
        pytest.skip("Chromium is not on PATH")
    return lambda page: script["open_page"](page, "--dump-dom")
