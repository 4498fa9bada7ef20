"""Bounding a bare function, without the rest of the gate."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np

from kernelgate.oracle.bounds.contracts import contract_for
from kernelgate.oracle.bounds.derived import Derived
from kernelgate.oracle.model.call import Call

F32, F16, BF16 = np.dtype(np.float32), np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)


def parts(result):
    return [np.asarray(each) for each in (result if isinstance(result, tuple | list) else (result,))]


def derive(reference, operands, like, library="numpy", **options):
    """The outputs have the shapes and types of `like`."""
    names = tuple(f"x{place}" for place in range(len(operands)))
    outputs = [
        SimpleNamespace(name="y", option="", shape=lambda _, y=y: y.shape, dtype=lambda _, y=y: y.dtype)
        for y in parts(like)
    ]
    operation = SimpleNamespace(name="trial", definition=reference, positional=names, outputs=outputs)
    call = Call(operation, None, dict(zip(names, operands, strict=True)), options)
    return Derived(call, parts(like)[0].size, library)


def admits(bound, result, contract="strict"):
    pairs = zip(bound.admissible(contract_for(contract, "f32")), parts(result), strict=True)
    return all(
        allowed.admits(got if got.dtype.kind in "iub" else got.astype(F32)).all() for allowed, got in pairs
    )


def passes(reference, operands, result, contract="strict", library="numpy", **options):
    return admits(derive(reference, operands, result, library, **options), result, contract)


def draw(rng, shape, kind="normal", dtype=F32):
    x = rng.standard_normal(shape)
    spikes = rng.random(shape) < 2 / shape[-1]
    kinds = {
        "normal": lambda: x,
        "sharp": lambda: 6 * x,
        "small": lambda: x / 1000,
        "offset": lambda: x + 100,
        "positive": lambda: abs(x),
        "equal": lambda: np.full(shape, rng.uniform(0.1, 3)),
        "nearly equal": lambda: rng.uniform(0.1, 3) + x * 10 ** rng.uniform(-6, -2),
        "few": lambda: rng.choice(rng.standard_normal(3), shape),
        "ordered": lambda: np.sort(x),
        "ramp": lambda: np.broadcast_to(np.linspace(-1, 1, shape[-1]) * rng.uniform(0.1, 4), shape),
        "spike": lambda: np.where(spikes, 17.0, x / 8),
        "tall spike": lambda: np.where(np.arange(shape[-1]) == 0, 5000.0, abs(x)),
        "whole": lambda: np.rint(2 * x),
    }
    return kinds[kind]().astype(dtype)


KINDS = (
    *("normal", "sharp", "small", "offset", "positive", "equal", "nearly equal", "few", "ordered", "ramp"),
    *("spike", "tall spike", "whole"),
)
