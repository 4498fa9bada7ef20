"""The folders of oracle/ import one way, and only operations/ knows an operation by name."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

from kernelgate import oracle
from kernelgate.problems import PRIMITIVES

ROOT = Path(oracle.__file__).parents[1]
FOLDERS = re.findall(r"^    (\w+)/", oracle.__doc__, re.MULTILINE)


def nodes(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]


def imported(path, node):
    if isinstance(node, ast.ImportFrom):
        package = ".".join(("kernelgate", *path.parent.relative_to(ROOT).parts))
        module = resolve_name("." * node.level + (node.module or ""), package)
        return [f"{module}.{each.name}" for each in node.names]
    return [each.name for each in node.names] if isinstance(node, ast.Import) else []


def test_every_folder_is_listed():
    assert {path.parent.name for path in ROOT.glob("oracle/*/*.py")} == {*FOLDERS}


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_those_above_it(folder):
    below = [f"oracle.{name}" for name in FOLDERS[FOLDERS.index(folder) + 1 :]]
    barred = tuple(f"kernelgate.{name}." for name in (*below, "reports", "cli"))
    names = [(path.name, name) for path, node in nodes(f"oracle/{folder}") for name in imported(path, node)]
    assert [each for each in names if f"{each[1]}.".startswith(barred)] == []


@pytest.mark.parametrize(
    "folder",
    [
        *(f"oracle/{name}" for name in ("model", "devices", "isolation", "diagnosis", "search")),
        "reports/verify",
    ],
)
def test_a_general_folder_names_no_operation(folder):
    """Not in a string, a name or an import. A docstring may give one as an example."""
    names = "|".join({*PRIMITIVES, *(rf"problems\.{each.__name__}" for each in PRIMITIVES.values())})
    found = nodes(folder)
    prose = {
        node.value for _, node in found if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    }
    words = [
        (path.name, word)
        for path, node in found
        if node not in prose
        for word in (
            *(getattr(node, field, None) for field in ("id", "attr", "value")),
            *imported(path, node),
        )
        if isinstance(word, str)
    ]
    assert [each for each in words if re.search(rf"\b({names})\b|\.operations\.", each[1])] == []
