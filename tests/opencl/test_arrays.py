"""What the functions take and give: views, device arrays, `out`, and bad input."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("kernelgate.optimized.opencl", exc_type=ImportError)

import pyopencl as cl

from kernelgate import reference
from kernelgate.optimized import opencl
from kernelgate.optimized.opencl import arrays, runtime
from kernelgate.problems import DTYPES, DTypeError, ProblemError

OPTIONS = {"kernel_size": 3, "padding": "same", "groups": 2}
RNG = np.random.default_rng(0)
X, DY = (RNG.integers(-4, 5, (3, channels, 6, 7)).astype("f4") for channels in (4, 6))
DW = reference.conv_backward_weights(X, DY, **OPTIONS)
VIEWS = {
    "reversed": lambda array: array[::-1, ::-1, ::-1, ::-1],
    "gaps": lambda array: array[1:, :, ::2, 1::3],
    "transposed": lambda array: array.transpose((0, 1, 3, 2)),
}


def weights(x=X, dy=DY, **options):
    return opencl.conv_backward_weights(x, dy, **OPTIONS | options)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("name", VIEWS)
def test_views(name, resident, monkeypatch):
    view = VIEWS[name]
    x, dy = (view(opencl.to_device(array) if resident else array) for array in (X, DY))
    if resident:
        monkeypatch.setattr(arrays, "to_device", None)  # nothing may be copied
    fetch = opencl.to_host if resident else np.asarray
    expected = reference.conv_backward_weights(view(X), view(DY), **OPTIONS)
    np.testing.assert_array_equal(fetch(weights(x, dy)), expected)
    np.testing.assert_array_equal(fetch(opencl.conv_backward_bias(dy)), view(DY).sum((0, 2, 3)))


def test_broadcast_and_unaligned_views():
    x = np.broadcast_to(X[:1, :, :1], X.shape)
    dy = np.frombuffer(b"." + DY.tobytes(), "f4", offset=1).reshape(DY.shape)
    np.testing.assert_array_equal(weights(x, dy), reference.conv_backward_weights(x, DY, **OPTIONS))


def test_the_result_follows_the_layout_of_x():
    result = weights(np.ascontiguousarray(X.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2))
    assert result.transpose(0, 2, 3, 1).flags.c_contiguous
    assert weights().flags.c_contiguous
    np.testing.assert_array_equal(result, DW)


def test_bf16_on_the_callers_own_queue():
    queue = cl.CommandQueue(cl.Context([runtime.find_device()]))
    x, dy = (array.astype(DTYPES["bf16"]) for array in (X, DY))
    result = weights(opencl.to_device(x, queue), dy, out_dtype="f32")
    assert result.queue == queue
    np.testing.assert_array_equal(result.get(), DW)
    with pytest.raises(ProblemError, match="dy is in another OpenCL context"):
        weights(opencl.to_device(x, queue), opencl.to_device(dy))


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("batch", [3, 0])
def test_out_is_written_and_its_surroundings_are_not(batch, resident):
    whole = np.full((6, 4, 3, 5), 99, "f2")
    expected, holder = whole.copy(), opencl.to_device(whole) if resident else whole
    expected[:, ::2, :, 1:4] = DW if batch else 0
    expected[::-1, 1, 1, 0] = DY[:batch].sum((0, 2, 3))
    dw, db = holder[:, ::2, :, 1:4], holder[::-1, 1, 1, 0]
    assert weights(X[:batch], DY[:batch], out=dw) is dw
    assert opencl.conv_backward_bias(DY[:batch], out=db) is db
    np.testing.assert_array_equal(opencl.to_host(holder) if resident else holder, expected)


@pytest.mark.parametrize(("x", "dy"), [(X[:0], DY[:0]), (X[:, :0], DY), (X, DY[:, :0])])
def test_empty_axes(x, dy):
    expected = reference.conv_backward_weights(x, dy, **OPTIONS)
    np.testing.assert_array_equal(weights(x, dy), expected.astype("f4"), strict=True)
    resident = weights(opencl.to_device(x), opencl.to_device(dy))
    np.testing.assert_array_equal(opencl.to_host(resident), expected)
    np.testing.assert_array_equal(opencl.conv_backward_bias(dy), dy.sum((0, 2, 3)), strict=True)


def test_an_image_of_padding_alone():
    assert not weights(X[:, :, :0], DY[:, :, :2], padding=(2, 1)).any()


def test_threads_share_the_kernels():
    with ThreadPoolExecutor(4) as pool:
        for scale, result in enumerate(pool.map(lambda scale: weights(X * scale), range(24))):
            np.testing.assert_array_equal(result, DW * scale)


def test_small_problems_share_a_program():
    weights()
    before = runtime.compiled.cache_info().misses
    weights(X[:2, :, :5], DY[:2, :, :3, :4], stride=2, kernel_size=(2, 5))
    assert runtime.compiled.cache_info().misses == before


def strided(strides, shape=X.shape):
    array = opencl.to_device(X)
    return cl.array.Array(array.queue, shape, X.dtype, strides=strides, data=array.base_data)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: weights(X.astype("f8")), DTypeError, "x has dtype float64"),
        (lambda: weights(X, DY.astype("f2")), DTypeError, "dy has dtype float16; use float32"),
        (lambda: weights(out_dtype="s8"), DTypeError, "out_dtype has dtype int8"),
        (lambda: weights(out=DW.astype("f2"), out_dtype="f32"), DTypeError, "out has dtype float16"),
        (lambda: weights(X, DY[..., 1:]), ProblemError, "dy has shape"),
        (lambda: weights(out=X), ProblemError, "out has shape"),
        (lambda: weights(out=[]), ProblemError, "out is a list"),
        (lambda: weights(out=np.broadcast_to(X[0, 0, 0, 0], DW.shape)), ProblemError, "read-only"),
        (lambda: weights(out=strided((0, 36, 12, 4), DW.shape)), ProblemError, "elements that may share"),
        (lambda: weights(strided((4000, 168, 28, 4))), ProblemError, "x reaches outside its buffer"),
        (lambda: weights(strided((600, 150, 25, 2))), ProblemError, "whole number of elements"),
        (lambda: weights(opencl.to_device(X).with_queue(None)), ProblemError, "x has no command queue"),
        (lambda: weights(X[..., None], DY[..., None]), NotImplementedError, "3-D"),
        (
            lambda: opencl.conv_backward_bias(np.broadcast_to(X[0, 0, 0, 0], (1, 2, 2**30))),
            ProblemError,
            "split",
        ),
        (
            lambda: opencl.conv_backward_bias(np.broadcast_to(X[0, 0, 0, 0], (2**19, 1, 2**20))),
            ProblemError,
            "split",
        ),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_out_may_not_overlap_an_operand():
    dy = opencl.to_device(DY)
    with pytest.raises(ProblemError, match="out may share memory with dy"):
        opencl.conv_backward_bias(dy, out=dy[0, :, 0, 0])


@pytest.mark.parametrize(
    ("prelude", "variables", "message"),
    [
        ("import sys; sys.modules['pyopencl'] = None", {}, 'pip install ".[opencl]"'),
        ("import pyopencl; pyopencl.get_platforms = list", {}, "no OpenCL device was found"),
        ("", {"PYOPENCL_CTX": "no such platform"}, "PYOPENCL_CTX=no such platform names no OpenCL device"),
    ],
)
def test_what_is_missing_is_named_on_import(prelude, variables, message):
    script = f"{prelude}\nimport kernelgate.reference\nprint('fine')\nimport kernelgate.optimized.opencl"
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.stdout == "fine\n"
    assert done.stderr.splitlines()[-1].startswith("ImportError")
    assert message in done.stderr.splitlines()[-1]


def test_a_forked_child_is_refused(monkeypatch):
    resident = opencl.to_device(DY)
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    for call, array in (
        (opencl.conv_backward_bias, resident),
        (opencl.to_host, resident),
        (opencl.to_device, DY),
    ):
        with pytest.raises(RuntimeError, match="before this process was forked"):
            call(array)
