"""Runs the Python blocks of each page, in order, as one program in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    program = []
    for block in blocks(page):
        if named := re.match(r"# file: (\S+)", block):
            (tmp_path / named[1]).write_text(block)
        else:
            program.append(block)
    (tmp_path / "page.py").write_text("\n".join(program))
    tests = [["-m", "pytest", "-q", path.name] for path in tmp_path.glob("test_*.py")]
    for arguments in [["page.py"], *tests]:
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        if missing := re.search(r"No module named '(torch|onnx\w*|pyopencl|distributed)'", done.stderr):
            pytest.skip(f"the page needs {missing[1]}")
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
