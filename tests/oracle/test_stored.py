"""The files that earlier releases wrote still open, and mean what they did."""

import hashlib
import shutil
from pathlib import Path

import pytest

from kernelgate.oracle import Case
from kernelgate.oracle.model.capability import Capability

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def copies(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def test_every_case_keeps_its_bits_and_is_not_refused():
    lines = Path("cases.txt").read_text().splitlines()
    assert len(lines) == 300
    for text, digest in map(str.split, lines):
        case = Case.parse(text)
        arrays = case.call().arrays
        bits = b"".join(arrays[name].tobytes() for name in sorted(arrays))
        assert hashlib.sha256(bits).hexdigest()[:12] == digest, text
        assert Capability.complete(case.op).refusal(case) is None, text


def test_a_known_file_excuses_its_fault(search):
    report = search("tail.py", known="known.toml", seed=2)
    assert (report.passed, [finding.known for finding in report.findings]) == (True, [True])


@pytest.mark.parametrize("fault", ["y[:, 4:] = 0", "if len(w) > 19: y[:, 1] = 0"])
def test_a_known_file_excuses_no_fault_that_came_later(search, fault):
    Path("tail.py").write_text(Path("tail.py").read_text().replace("return y", f"{fault}\n    return y"))
    assert search("tail.py", known="known.toml", seed=2, max_findings=1).new_findings


def test_saved_cases_are_tried_first(search):
    assert search("tail.py", cases=1).passed
    assert search("tail.py", cases=1, saved=".").findings


def test_an_interrupted_search_resumes(search):
    report = search("right.py", state="interrupted.json", cases=450, seed=None)
    assert (report.passed, report.checked, report.seed) == (True, 450, 1)


def test_an_interrupted_list_resumes(search):
    report = search("right.py", state="interrupted-shapes.json", shapes="shapes.txt")
    assert (report.passed, report.checked) == (True, 120)


def test_a_finished_search_does_not_vouch_for_code_that_it_never_recorded(search):
    for _ in range(2):  # the first run rewrites the file
        report = search("right.py", state="finished.json", cases=400)
        assert (report.passed, report.checked) == (False, 400)
        assert "does not record the code" in report.unchecked[0]
    report = search("right.py", state="finished.json", cases=450)
    assert (report.passed, report.checked) == (True, 450)


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("verify-passed.json", 0, "400 cases checked"),
        ("verify-findings.json", 1, "1 finding"),
        ("bench.json", 0, "2 rows verified"),
    ],
)
def test_results_are_reported(run, name, status, words):
    result = run(f"report {name} --html page.html")
    assert (result.exit_code, words in result.output) == (status, True), result.output
    assert words in Path("page.html").read_text()
