"""oneDNN's own lists of problems, where a folder `shared` beside the checkout has them."""

from pathlib import Path

import pytest

import kernelgate

LISTS = Path(__file__).parents[3] / "shared" / "benchdnn"
pytestmark = pytest.mark.skipif(not LISTS.is_dir(), reason="benchdnn's lists are not beside the checkout")


@pytest.mark.parametrize(
    "name",
    [
        "conv/shapes_large_padding",
        "conv/shapes_regression_padding",
        "pool/shapes_global_pooling",
        "ip/shapes_dlrm",
    ],
)
def test_a_list_passes(name):
    report = kernelgate.verify(shapes=str(LISTS / name), batch_size=1, seed=0, saved=None)
    assert report.passed, report.findings
    assert report.checked > 0
    assert report.skipped == 0
