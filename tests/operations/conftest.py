from concurrent.futures import ThreadPoolExecutor

import pytest

import kernelgate

NORM = """
import numpy as np
import kernelgate

@kernelgate.operation("rows width, width -> rows width", options={"eps": [1e-6, 1e-3]}, independent="rows")
def norm(x, w, *, eps):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w

def compute(x, w, eps, terms=None):
    wide = x.astype(np.float32)
    mean = (wide * wide)[:, :terms].sum(-1, keepdims=True) / x.shape[1]
    return (wide / np.sqrt(mean + np.float32(eps)) * w.astype(np.float32)).astype(x.dtype)

@kernelgate.implements(norm)
def right(x, w, *, eps):
    return compute(x, w, eps)
"""
SHORT = """
@kernelgate.implements(norm)
def short(x, w, *, eps):
    return compute(x, w, eps, 64)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    """A file with the norm and its right kernel, where asked the one that sums 64 terms, and more."""

    def write(more="", *, norm=True, short=False, name="kernels.py"):
        head = NORM if norm else "import numpy as np\nimport kernelgate\n"
        (tmp_path / name).write_text(head + SHORT * short + more)
        return name

    return write


@pytest.fixture
def verify():
    """On a thread, which saves starting a worker."""

    def verify(backend, **options):
        with ThreadPoolExecutor(1) as executor:
            usual = {"seed": 1, "jobs": 1, "executor": executor, "saved": None}
            return kernelgate.verify(
                backend, **usual | ({} if "shapes" in options else {"cases": 24}) | options
            )

    return verify
