"""Each adapter translates each transformer operation and option rightly, as the gate's own bound judges."""

import importlib
import importlib.util
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import kernelgate
from kernelgate.oracle.adapters.common import packed_nibbles, unpacked_nibbles
from kernelgate.oracle.adapters.ggml_graph import VARIABLE, library_path
from kernelgate.oracle.backends import load_backend
from kernelgate.problems import DTYPES

TORCH, ORT, OV, JAX, GGML = ALL = ("torch", "onnxruntime", "openvino", "jax", "ggml")


def backend(name):
    if not (library_path() if name == GGML else importlib.util.find_spec(name)):
        pytest.skip(f"needs {name}")
    return load_backend(name)


def normal(*shape, seed=0, dtype="f32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(DTYPES[dtype])


def codes(*shape, below=256):
    return np.random.default_rng(shape).integers(0, below, shape, np.uint8)


X, DY, W, BIAS = normal(2, 3, 7), normal(2, 3, 7, seed=1), normal(7), normal(7, seed=1)
LABELS = codes(2, 3, below=7).astype(np.int64)
QKV, QKV_DY = (normal(2, 6, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8, seed=1)), normal(2, 6, 3, 8, seed=1)
SEEN, LENGTHS = np.tri(3, 5, 1, dtype=bool)[None, None], np.int32([4, 3])
A, B = normal(2, 1, 3, 5), normal(1, 4, 5, 6)
FP8 = tuple(each.astype(ml_dtypes.float8_e4m3fn) for each in (normal(3, 64), normal(64, 5)))
INT4, GROUPS = (normal(2, 3, 128), codes(16, 64), normal(16, 4)), {"bits": 4, "group_size": 32}

CALLS = [
    ("softmax", (X,), {}, ALL),
    ("softmax_backward", (DY, X), {}, (TORCH, JAX)),
    ("softmax_backward", (DY, X), {"y": kernelgate.reference.softmax(X).astype("f")}, (GGML,)),
    ("log_softmax", (X,), {}, (TORCH, ORT, OV, JAX)),
    ("log_softmax_backward", (DY, X), {}, (TORCH, JAX)),
    ("cross_entropy", (X, LABELS), {}, (TORCH, ORT)),
    ("cross_entropy", (X[0, 0], np.array(3)), {}, (TORCH, ORT)),
    ("cross_entropy_backward", (normal(2, 3), X, LABELS), {}, (TORCH,)),
    ("layer_norm", (X, W), {"bias": BIAS, "eps": 1e-3}, ALL),
    ("layer_norm_backward", (DY, X, W), {"eps": 1e-3}, (TORCH, JAX)),
    ("rms_norm", (X, W), {"eps": 1e-3}, (TORCH, ORT, OV, GGML)),
    ("rms_norm_backward", (DY, X, W), {"eps": 1e-3}, (TORCH,)),
    ("attention", QKV, {"mask": SEEN, "scale": 0.3}, ALL),
    ("attention", QKV, {"mask": normal(1, 6, 1, 5)}, (TORCH, ORT, OV, JAX)),
    ("attention", QKV, {"causal": True}, (TORCH, ORT, OV, JAX)),
    ("attention", QKV, {"softcap": 5.0}, (ORT, GGML)),
    ("attention", QKV, {"lengths": LENGTHS}, (ORT, JAX)),
    ("attention", QKV, {"window": (None, 1)}, (ORT, JAX)),
    ("attention", QKV, {"causal": True, "align": "bottom_right"}, (ORT,)),
    ("attention_backward", (QKV_DY, *QKV), {"mask": SEEN, "scale": 0.3}, (TORCH, JAX)),
    ("matmul", (A, B), {}, ALL),
    ("matmul", (A, B), {"alpha": 0.5}, (TORCH, ORT)),
    ("matmul", (A, B), {"add": normal(2, 1, 1, 6), "beta": 0.5}, (TORCH,)),
    ("matmul", (A[0, 0], B[0, 0]), {"alpha": -1.5, "add": normal(1, 6), "beta": 0.5}, (TORCH, ORT)),
    ("linear_backward_data", (DY, normal(7, 4)), {}, (TORCH, JAX, GGML)),
    ("linear_backward_weights", (normal(2, 3, 4), DY), {}, (TORCH, JAX, GGML)),
    ("quantized_linear", INT4, GROUPS, (TORCH, ORT, OV)),
    (
        "quantized_linear",
        INT4,
        GROUPS | {"zero_points": codes(16, 4, below=16), "bias": normal(16)},
        (ORT, OV),
    ),
    ("quantized_linear", (normal(3, 64), *INT4[1:]), {"bits": 8, "group_size": 16}, (ORT, OV)),
    ("scaled_matmul", (*FP8, np.float32([[2]]), np.float32([[0.25]])), {"block": "tensor"}, (TORCH,)),
    (
        "scaled_matmul",
        (*FP8, np.float32([[1, 2]] * 3), np.float32([[4] * 5, [1] * 5])),
        {"block": 32},
        (JAX,),
    ),
]


@pytest.mark.parametrize(
    ("name", "op", "arrays", "options"),
    [
        pytest.param(name, op, arrays, options, id="-".join([name, op, *options]))
        for op, arrays, options, names in CALLS
        for name in names
    ],
)
def test_gives_a_right_result(name, op, arrays, options):
    kernelgate.assert_correct(getattr(backend(name), op)(*arrays, **options), op, *arrays, **options)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in ALL for dtype in ("bf16", "f16") if (name, dtype) != (ORT, "bf16")],
)
def test_16_bit_floats_cross_unchanged(name, dtype):
    a, b = (codes(*shape, below=5).astype(DTYPES[dtype]) for shape in ((3, 5), (5, 4)))
    np.testing.assert_array_equal(backend(name).matmul(a, b), (a @ b).astype(a.dtype), strict=True)


@pytest.mark.parametrize("bits", [4, 8])
def test_ggml_blocks_hold_the_same_weights(bits):
    # ggml rounds x to int8 in blocks, which changes nothing where a block's largest integer is 127.
    x = codes(3, 64, below=128).astype(np.float16)
    x[:, ::32] = 127
    arrays, options = (
        (x, codes(5, 8 * bits), normal(5, 2, dtype="f16") / 64),
        {"bits": bits, "group_size": 32},
    )
    kernelgate.assert_correct(
        backend(GGML).quantized_linear(*arrays, **options), "quantized_linear", *arrays, **options
    )


def test_torch_takes_a_small_float_that_is_reversed_along_an_axis_of_one():
    a, one = np.full((1, 1), 3, ml_dtypes.float8_e5m2), np.ones((1, 1), np.float32)
    assert backend(TORCH).scaled_matmul(a[::-1], a, one, one, block="tensor") == 9


def test_nibbles_go_low_half_first():
    assert packed_nibbles(np.uint8([[1, 2, 3]])).tolist() == [[0x21, 0x03]]
    assert unpacked_nibbles(np.uint8([[0x21, 0x03]])).tolist() == [[1, 2, 3, 0]]


@pytest.mark.parametrize(
    ("name", "arrays", "options", "reason"),
    [
        (TORCH, QKV, {"causal": True, "mask": SEEN}, "with a mask"),
        (OV, QKV, {"causal": True, "mask": SEEN}, "with a mask"),
        (ORT, QKV, {"causal": True, "lengths": LENGTHS}, "top left"),
        (JAX, (*QKV[:2], normal(2, 2, 5, 4)), {}, "head size"),
        (GGML, QKV, {"mask": normal(1, 1, 3, 5)}, "not f16"),
    ],
)
def test_attention_skips_what_the_library_cannot_express(name, arrays, options, reason):
    with pytest.raises(NotImplementedError, match=reason):
        backend(name).attention(*arrays, **options)


@pytest.mark.parametrize("name", [ORT, OV])
def test_weights_changed_in_place_are_compiled_again(name):
    w = W.copy()
    before = backend(name).rms_norm(X, w, eps=1e-5)
    w *= 2
    np.testing.assert_array_equal(backend(name).rms_norm(X, w, eps=1e-5), 2 * before)


def test_the_gate_runs_on_ggml():
    backend(GGML)
    report = kernelgate.verify(
        GGML, ops="rms_norm,matmul", dtypes="f32", cases=40, seed=1, jobs=1, saved=None
    )
    assert report.passed, report.findings
    assert report.checked >= 30


def test_a_wrong_path_to_ggml_is_an_error_and_no_other_build_is_taken(tmp_path):
    command = [sys.executable, "-m", "kernelgate", "verify", GGML, "--jobs", "1"]
    done = subprocess.run(
        command, env=os.environ | {VARIABLE: str(tmp_path)}, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert str(tmp_path) in done.stderr
    assert f"set {VARIABLE}" in done.stderr
