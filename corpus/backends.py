"""Each kernel as a user would hand it to the gate: a .py file of plain functions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kernelgate.problems import PRIMITIVES

from . import faults, kernels, transformers
from .transformers.kernels import TwoPass

RIGHT_KERNELS = kernels.RIGHT_KERNELS | transformers.RIGHT_KERNELS
FAULTS = faults.FAULTS | transformers.FAULTS
FAMILIES = {
    "layers": [*kernels.RIGHT_KERNELS, *faults.FAULTS],
    "transformers": [*transformers.RIGHT_KERNELS, *transformers.FAULTS],
}

_SOURCE = """\
import sys

sys.path.append({root!r})
from corpus.backends import functions as _functions

globals().update(_functions({name!r}))
"""


def functions(name: str) -> dict[str, Callable[..., Any]]:
    """All the operations of a right kernel, or the one in which a fault is planted."""
    if name in RIGHT_KERNELS:
        kernel = RIGHT_KERNELS[name]()
        return {
            op: getattr(kernel, op)
            for op in (transformers.OPERATIONS if isinstance(kernel, TwoPass) else PRIMITIVES)
        }
    op = FAULTS[name].witness.op
    return {op: getattr(FAULTS[name].kernel(), op)}


def right_kernels_for(op: str) -> list[str]:
    return [*(transformers if op in transformers.OPERATIONS else kernels).RIGHT_KERNELS]


def export(name: str, folder: Path) -> Path:
    path = folder / f"{name}.py"
    path.write_text(_SOURCE.format(root=str(Path(__file__).resolve().parents[1]), name=name), "utf-8")
    return path


@contextmanager
def as_file(name: str) -> Iterator[Path]:
    with TemporaryDirectory(prefix="corpus-") as folder:
        yield export(name, Path(folder))
