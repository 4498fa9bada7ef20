"""A known finding excuses its own fault, wherever that shows, and no other."""

from pathlib import Path

import pytest

TAIL = "if k > 16 and k % 16 == 3: y[:, -3:] = 0"
KNOWN = Path("kernelgate-known.toml")


@pytest.fixture(scope="module")
def recorded():
    return []


@pytest.fixture
def known_tail(search, kernel, recorded):
    """The known file of a kernel that loses a tail of three. One search serves all the tests."""
    if not recorded:
        assert search(kernel(TAIL), cases=400, update_known=True).passed
        recorded.append(KNOWN.read_text())
    KNOWN.write_text(recorded[0])


@pytest.mark.parametrize("seed", [2, 3, 4])
@pytest.mark.usefixtures("known_tail")
def test_one_cause_stays_one_known_finding_on_other_seeds(search, kernel, seed):
    report = search(kernel(TAIL), seed=seed, cases=200)
    assert (report.passed, len(report.findings)) == (True, 1)
    assert report.findings[0].count > 0


@pytest.mark.parametrize(
    "fault",
    [
        "if k > 19 and k % 16 == 3: y[:, 4] = 0",
        "if k > 16 and k % 16 == 5: y[:, -3:] = 0",
        "y[:, 4:] = 0",
        "if k == 19: y[:, :2] = 0",
    ],
    ids=["other positions", "another trigger", "over the known case", "beside the known errors"],
)
@pytest.mark.usefixtures("known_tail")
def test_a_new_fault_with_the_same_needs_is_new(search, kernel, fault):
    report = search(kernel(f"{TAIL}\n{fault}"), seed=2, cases=1000, max_findings=1)
    assert not report.passed
    assert report.new_findings


@pytest.mark.usefixtures("known_tail")
def test_a_listed_problem_needs_an_entry_of_its_own(search, kernel):
    assert search(kernel(TAIL), shapes="mb2ic8oc35").new_findings
    search("mine.py", shapes="mb2ic8oc35", update_known=True)
    assert search("mine.py", shapes="mb2ic8oc35", seed=2).passed
    assert search("mine.py", shapes="mb2ic8oc35 mb2ic8oc51").new_findings


def test_the_entry_of_a_listed_problem_excuses_no_other_fault_there(search, kernel):
    search(kernel(TAIL), shapes="mb2ic8oc35", update_known=True)
    assert search(kernel("y[:] = 0"), shapes="mb2ic8oc35").new_findings


def test_a_kernel_for_finite_inputs_can_say_so(search, first, kernel):
    lines = "if not all(np.isfinite(each).all() for each in (x, w, 0 if bias is None else bias)): y[:] = 0"
    assert "supports(finite=True)" in first(kernel(lines)).message
    assert search(kernel(lines, finite=True), cases=200).passed


SEGFAULT, IN_F16 = "ctypes.string_at(0)", "x.dtype == np.float16"


@pytest.mark.parametrize(
    ("known", "new"),
    [
        (TAIL, "if k > 64 and bias is not None: y[:, -1] -= bias[-1]"),
        (f"if c == 3: {SEGFAULT}", "if c >= 1024: os.abort()"),
        (f"if c == 3: {SEGFAULT}", f"if c >= 1024: {SEGFAULT}"),
        ("if c == 3: x[...] = 7", "if c >= 256: w[...] = 7"),
        (f"if {IN_F16} and c > 2: y *= 2", f"if x.itemsize == 2 and not {IN_F16} and c > 70: y *= 2"),
        ("if bias is not None: y -= bias", "if bias is not None and c > 300: y[:] = np.nan"),
    ],
    ids=["shrinks into it", "another signal", "another size", "another operand", "another dtype", "NaN"],
)
def test_a_known_fault_hides_none_that_looks_like_it(search, kernel, known, new):
    dtypes = ["f32", "bf16", "f16"] if IN_F16 in known else ["f32"]
    assert search(kernel(known, dtypes=dtypes), update_known=True).passed
    assert search(kernel(f"{known}\n{new}", dtypes=dtypes), seed=2, cases=1000, max_findings=1).new_findings


@pytest.mark.parametrize("worse", ["y[:] = np.nan", "y += 1000"])
def test_the_entry_of_a_listed_problem_excuses_no_larger_error(search, kernel, worse):
    report = search(kernel("y += 0.5"), shapes="mb8ic100oc16", update_known=True)
    assert f"added {KNOWN.read_text().count('[[finding]]')} to" in report.notes[-1]
    assert search("mine.py", shapes="mb8ic100oc16").passed
    assert search(kernel(worse), shapes="mb8ic100oc16").new_findings
