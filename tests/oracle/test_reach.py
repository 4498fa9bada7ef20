"""What a search reaches: real sizes, the call before, and every pair of option values."""

from itertools import combinations, product
from random import Random

import pytest

from kernelgate.oracle import Case, replay
from kernelgate.oracle.cases.grammar import draw_case, large_kinds
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.model.choices import Choices
from kernelgate.oracle.model.operation import OPERATIONS
from kernelgate.oracle.search import engine


@pytest.mark.parametrize("op", OPERATIONS)
def test_a_round_starts_with_every_kind_of_large_problem(op):
    capability = Capability.complete(op)
    kinds = [kind.name for kind in OPERATIONS[op].geometry.large() if kind.keyword in {"", *capability.named}]
    assert [kind.name for kind in large_kinds(capability)][: len(kinds)] == kinds


@pytest.mark.parametrize("op", OPERATIONS)
def test_a_size_past_16_bits_is_past_them(op):
    capability, choose = Capability.complete(op), Choices(Random(0).randrange)
    kinds = [kind for kind in large_kinds(capability) if "past 16 bits" in kind.name]
    assert kinds
    for kind in kinds * 5:
        case = draw_case(choose, capability, capability.dtypes, large=kind)
        sizes = [case.problem.batch, *case.sizes.values(), *case.problem.x_shape, *case.problem.y_shape]
        assert max(sizes) > 2**16, (kind.name, str(case))


def test_one_round_reaches_every_kind_and_a_shorter_run_names_the_rest(search, kernel, monkeypatch):
    monkeypatch.setattr("kernelgate.oracle.isolation.pace._LARGE_SECONDS", 1e9)  # however busy the machine is
    monkeypatch.setattr("kernelgate.oracle.search.schedule._CASES_A_LARGE_ONE", 2)
    kinds = [kind.name for kind in OPERATIONS["linear"].geometry.large()]
    report = search(kernel(), cases=2 * len(kinds))
    assert (report.passed, report.unseen, report.total("linear").kinds.keys()) == (True, {}, {*kinds})
    assert report.total("linear").largest["{} input channels"] > 2**16
    assert search("mine.py", cases=4).unseen == {"linear": kinds[2:]}


def test_a_large_failure_is_found_and_names_its_threshold(first, kernel, monkeypatch):
    monkeypatch.setattr("kernelgate.oracle.isolation.pace._LARGE_SECONDS", 1e9)
    finding = first(kernel("if n >= 150 and c >= 128 and k >= 139: y[:] = 0"))
    assert Case.parse(finding.case).sizes == {"batch": 150, "inputs": 128, "outputs": 139}
    for words in ("a batch of 149", "127 input channels", "138 output channels"):
        assert f"with {words}" in finding.message


def test_a_cache_whose_key_lacks_an_option_is_found(first, kernel):
    lines = """\
        kept = plans.setdefault((n, c, k), activation)
        plans.clear(); plans[n, c, k] = kept
        if kept == "relu": y = np.maximum(y, 0)
    """
    finding = first(kernel(lines, "activation=None", "plans = {}", activations=[None, "relu"]))
    assert "it follows a call that differs only in this: activation" in finding.message
    assert replay(finding.case, "mine.py")[0].kind == "wrong"


def test_a_result_that_the_next_call_overwrites_is_found(first, kernel):
    lines = "kept = results.setdefault(y.shape, y); kept[...] = y; y = kept"
    finding = first(kernel(lines, tail="results = {}"))
    assert finding.kind == "memory"
    assert "overwrote the result that it returned from the call before" in finding.message


@pytest.mark.parametrize("op", OPERATIONS)
def test_a_default_run_draws_every_pair_of_option_values(op):
    capability, cases = Capability.complete(op), []
    for block in range(8):
        engine.search(
            lambda choose: draw_case(choose, capability, capability.dtypes),
            engine.Steering(f"1 {op} search {block}", 0),
            lambda case: cases.append(case) or {},
            lambda: len(cases) < 200 * (block + 1),  # noqa: B023
        )
    values = {name: [*each.odds] for name, each in OPERATIONS[op].keywords.items() if name != "threads"}
    values |= {name: [0, 1, 127] for name in values if name.endswith("zero_point")}
    missing = []
    for one, other in combinations(values := values | {"dtype": capability.dtypes}, 2):
        seen = {(case[one], case[other]) for case in cases}
        for pair in set(product(values[one], values[other])) - seen:
            # Some values rule others out, as no scale does an output's zero point.
            tries = (capability.conform(case.but({one: pair[0], other: pair[1]})) for case in cases[:40])
            if any((case[one], case[other]) == pair for case in tries):
                missing.append({one: pair[0], other: pair[1]})
    assert missing == []
