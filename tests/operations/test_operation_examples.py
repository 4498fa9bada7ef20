"""Each example passes, and fails once a bug is put into it."""

from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "operations"
NEEDS_TORCH = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")


@pytest.mark.parametrize(
    ("name", "right", "wrong", "kernel", "says"),
    [
        (
            "rope",
            "cos[tokens, None], sin",
            "cos[: len(cos[tokens]), None], sin",
            "rope.tiled",
            "with tokens=32",
        ),
        ("paged_attention", "total * fade", "total", "paged_attention.online", "values wrong"),
        pytest.param(
            "swiglu", "(1 - sigmoid)", "sigmoid", "swiglu_backward.backward", "grad_gate", marks=NEEDS_TORCH
        ),
    ],
    ids=["rope", "paged_attention", "swiglu"],
)
def test_an_example_passes_and_its_twin_fails(name, right, wrong, kernel, says, verify, tmp_path):
    source = (EXAMPLES / f"{name}.py").read_text()
    assert len(source.splitlines()) < 40
    # One run serves both, so that torch loads once.
    kernels = source[source.index("@kernelgate.implements") :]
    twin = kernels.replace(right, wrong).replace("\ndef ", "\ndef buggy_")
    (tmp_path / "both.py").write_text(f"{source}\n{twin}")
    report = verify("both.py", cases=24 * 2 * kernels.count("\ndef "), dtypes="f32")
    assert {each.op for each in report.findings} == {kernel.replace(".", ".buggy_")}
    assert any(says in each.message for each in report.findings)
    assert all(row.checked >= 20 for row in report.rows)
