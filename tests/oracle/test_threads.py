"""The kernel has its user's threads, and an OpenMP team of other sizes if it takes no `threads`."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from kernelgate import verify
from kernelgate.oracle import Case, Finding, replay

NAMES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
TELLS = f"import json; open('seen.json', 'w').write(json.dumps([os.environ.get(name) for name in {NAMES}]))"

# The rows that an even split leaves over are lost.
SPLIT = """
#include <omp.h>
void copy_rows(char *to, const char *from, long rows, long bytes) {
#pragma omp parallel
    {
        long share = rows / omp_get_num_threads() * bytes, start = share * omp_get_thread_num();
        for (long i = start; i < start + share; i++) to[i] = from[i];
    }
}
"""
CALLS_IT = """\
    whole, y = np.ascontiguousarray(y), np.zeros((n, k), np.float32)
    library.copy_rows(y.ctypes, whole.ctypes, ctypes.c_long(n), ctypes.c_long(4 * k))
"""
LOADS_IT = "library = ctypes.CDLL('./libmine.so')"


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in NAMES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("settings", [[None, None, None], ["3", "5", None]])
def test_the_kernel_sees_its_users_settings(kernel, monkeypatch, settings):
    for name, value in zip(NAMES, settings, strict=True):
        if value:
            monkeypatch.setenv(name, value)
    assert verify(kernel(tail=TELLS), seed=1, cases=3, jobs=1).passed
    assert json.loads(Path("seen.json").read_text()) == settings


def test_the_settings_of_an_executors_worker_do_not_reach_the_kernel(kernel, monkeypatch):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with monkeypatch.context() as workers:
            for name in NAMES:
                workers.setenv(name, "1")
            assert executor.submit(os.getenv, NAMES[1]).result() == "1"
        monkeypatch.setenv(NAMES[0], "3")
        assert verify(kernel(tail=TELLS), seed=1, cases=3, jobs=1, executor=executor).passed
    assert json.loads(Path("seen.json").read_text()) == ["3", None, None]


def test_an_openmp_team_is_varied_from_outside(first, kernel, compile_c, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    compile_c(SPLIT, "-fopenmp")
    finding = first(kernel(CALLS_IT, tail=LOADS_IT))
    assert (finding.kind, Case.parse(finding.case)["team"]) == ("wrong", 2)
    assert "passes when OpenMP has one thread" in finding.message


def test_importing_torch_does_not_put_a_kernel_on_one_thread(kernel, compile_c):
    pytest.importorskip("torch")
    compile_c(SPLIT, "-fopenmp")
    kernel(CALLS_IT, tail=f"import torch; torch.ones(2, 2).sum(), torch.get_num_threads(); {LOADS_IT}")
    assert isinstance(replay("kg1:linear:f32:mb4ic2oc2:team=3", "mine.py")[0], Finding)


def test_a_listed_problem_gets_an_odd_team(search, kernel, compile_c, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    compile_c(SPLIT, "-fopenmp")
    assert search(kernel(CALLS_IT, tail=LOADS_IT), shapes="mb128ic8oc8", shrink=False).findings
