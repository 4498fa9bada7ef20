"""A seed stands for the same cases, however and wherever its search runs."""

import importlib
import sys

import pytest

from kernelgate.oracle.cases.grammar import draw_case
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.search.engine import Steering, search

LINEAR = Capability.complete("linear")


def drawn(steering, count, score=lambda case: case.problem.batch):
    cases = []

    def check(case):
        cases.append(case)
        return {"size": score(case)}

    search(
        lambda choose: draw_case(choose, LINEAR, LINEAR.dtypes), steering, check, lambda: len(cases) < count
    )
    return cases


def test_a_seed_gives_the_same_cases_whatever_modules_are_loaded(tmp_path, monkeypatch):
    """Hypothesis's own generator draws the constants that it finds in local modules."""
    before = drawn(Steering("1", 0), 100)
    (tmp_path / "local_numbers.py").write_text(f"NUMBERS = {list(range(100, 400))}\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("local_numbers")
    after = drawn(Steering("1", 0), 100)
    del sys.modules["local_numbers"]
    assert after == before != drawn(Steering("2", 0), 100)
    assert len(set(before)) > 90


@pytest.mark.parametrize("cut", [1, 37])
def test_a_block_that_is_cut_resumes_with_the_same_cases(cut):
    steering = Steering("1", 0)
    start = drawn(steering, cut)
    rest = drawn(Steering("1", steering.position, steering.memory), 100 - cut)
    assert start + rest == drawn(Steering("1", 0), 100)


def test_scores_steer_the_search():
    def count(score):
        return sum(case["activation"] == "sigmoid" for case in drawn(Steering("1", 0), 400, score))

    assert count(lambda case: int(case["activation"] == "sigmoid")) > 1.3 * count(lambda case: 0)
