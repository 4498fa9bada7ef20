import shlex
import shutil
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import kernelgate
from kernelgate.cli.main import main

# A right f32 kernel; a test's lines run on `y` just before it returns.
_LINEAR = """\
import ctypes, os, time
import numpy as np
import kernelgate

calls = 0

@kernelgate.supports(**{declaration!r})
def linear(x, w, bias=None, {parameters}):
    global calls
    calls += 1
    (n, c), k = x.shape, len(w)
    with np.errstate(all="ignore"):
        y = x.astype(np.float32) @ w.astype(np.float32).T
        y = y if bias is None else y + bias.astype(np.float32)
{lines}
        return y.astype(x.dtype, copy=False)
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """Runs a command line, which must not end in a traceback."""

    def invoke(line):
        result = CliRunner().invoke(main, shlex.split(line))
        assert isinstance(result.exception, SystemExit | None), result.exception
        assert "Traceback" not in result.output, result.output
        return result

    return invoke


@pytest.fixture
def search():
    """A seeded `verify` whose worker is a thread, which spares each test the start of a process."""

    def verify(backend, **options):
        defaults = {"seed": 1, "jobs": 1, "saved": None} | ({} if "shapes" in options else {"cases": 300})
        with ThreadPoolExecutor(1) as thread:
            return kernelgate.verify(backend, executor=thread, **defaults | options)

    return verify


@pytest.fixture
def first(search):
    """The first finding of a search."""

    def find(backend, **options):
        (finding,) = search(backend, **{"cases": 3000, "max_findings": 1} | options).findings
        return finding

    return find


@pytest.fixture
def compile_c():
    """Builds libmine.so."""

    def build(source, *flags):
        if shutil.which("cc") is None:
            pytest.skip("needs a C compiler")
        command = ["cc", "-shared", "-fPIC", *flags, "-o", "libmine.so", "-x", "c", "-"]
        if flags and subprocess.run(command, input=b"int nothing;").returncode:
            pytest.skip(f"the C compiler does not take {' '.join(flags)}")
        subprocess.run(command, input=source.encode(), check=True)

    return build


@pytest.fixture
def kernel(tmp_path):
    """Writes mine.py, and returns its name."""

    def write(lines="", parameters="", tail="", **declaration):
        body = textwrap.indent(textwrap.dedent(lines), " " * 8)
        source = _LINEAR.format(
            lines=body, parameters=parameters, declaration={"dtypes": ["f32"]} | declaration
        )
        (tmp_path / "mine.py").write_text(source + textwrap.dedent(tail))
        return "mine.py"

    return write
