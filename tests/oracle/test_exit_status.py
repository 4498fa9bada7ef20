"""Status 1 means a finding or a regression, and nothing else does."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernelgate.cli.main import main
from kernelgate.oracle.storage import write_atomically

STORED = Path(__file__).parents[1] / "stored"
QUICK = ("--cases", "5", "--jobs", "1", "--seed", "1")
with_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def command(*words, stdout=subprocess.PIPE, **environment):
    words = [sys.executable, "-m", "kernelgate", *words]
    return subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | environment)


def test_text_that_the_terminal_cannot_hold_is_escaped(kernel):
    Path(kernel("print('\\xe9')")).rename("é.py")
    verified = command("verify", "é.py", *QUICK, PYTHONIOENCODING="ascii")
    assert (verified.returncode, rb"\xe9.py" in verified.stdout) == (0, True)
    reported = command("report", STORED / "bench.json", PYTHONIOENCODING="ascii")
    assert (reported.returncode, reported.stderr) == (0, b"")


def test_a_name_that_is_not_unicode_can_be_stored():
    write_atomically("names", os.fsdecode(b"\xe9.py"))
    assert Path("names").read_text() == "?.py"


@with_full_device
def test_a_file_that_cannot_be_written_is_named_and_the_tables_are_shown(run, kernel):
    result = run(f"bench {kernel()} --shapes mb3ic5oc7 --peers none --passes 0 --threads 1 --json /dev/full")
    assert result.exit_code == 2
    assert "cannot write /dev/full: No space" in result.output
    assert "1 row" in result.output


@with_full_device
def test_a_full_standard_output_is_named_and_costs_no_file(kernel):
    with open("/dev/full", "wb") as full:
        result = command("verify", kernel(), *QUICK, "--json", "run.json", stdout=full)
    assert (result.returncode, b"cannot write the standard output" in result.stderr) == (2, True)
    assert json.loads(Path("run.json").read_text())["checked"] == 5


@pytest.mark.parametrize("words", [("--help",), ("bench", "--list"), ("report", STORED / "bench.json")])
def test_a_closed_pipe_exits_2_in_silence(words):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = command(*words, stdout=pipe)
    assert (result.returncode, result.stderr) == (2, b"")


@pytest.mark.parametrize("error", [KeyError, EOFError, BrokenPipeError])
def test_an_internal_error_exits_2_and_is_shown(monkeypatch, error):
    def fail(*_):
        raise error("the cause")

    monkeypatch.setattr("kernelgate.cli.main.import_module", fail)
    result = CliRunner().invoke(main, ["report", "run.json"])
    assert (result.exit_code, "the cause" in result.output) == (2, True)
    assert ("Traceback" in result.output) == (error is not BrokenPipeError)


@pytest.mark.parametrize("line", ["verify", "--help"])
@pytest.mark.parametrize("raised", [KeyboardInterrupt, ImportError])
def test_ctrl_c_during_an_import_exits_130_whatever_it_becomes(run, monkeypatch, line, raised):
    def interrupted(*_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise raised from None

    monkeypatch.setattr("kernelgate.cli.main.import_module", interrupted)
    result = run(line)
    assert (result.exit_code, result.output.strip()) == (130, "")


def test_an_earlier_report_does_not_pass_for_a_run_that_could_not_start(run, kernel):
    line = "verify mine.py --cases 5 --jobs 1 --json r.json --junit r.xml"
    kernel()
    assert run(line).exit_code == 0
    kernel(tail="import absent_module")
    assert run(line).exit_code == 2
    assert json.loads(Path("r.json").read_text())["passed"] is False
    assert "absent_module" in Path("r.xml").read_text()
