"""Each adapter translates every option rightly. Small integers make any correct library exact."""

import importlib
import inspect
import subprocess
import sys

import numpy as np
import pytest

from kernelgate import reference
from kernelgate.oracle.adapters.common import refusals, window_offsets
from kernelgate.problems import DTYPES, Conv, Pool, ProblemError

LIBRARIES = {"pytorch": "torch", "onnx_runtime": "onnxruntime", "open_vino": "openvino", "jax_xla": "jax"}
FORWARD = ["conv", "conv_backward_data", "max_pool", "avg_pool", "linear"]
TRAINING = [*FORWARD, "conv_backward_weights", "max_pool_backward", "avg_pool_backward"]
OPS = {
    "pytorch": [*TRAINING, "conv_backward_bias"],
    "onnx_runtime": FORWARD,
    "open_vino": FORWARD,
    "jax_xla": TRAINING,
}


def adapter(name):
    # Not importorskip: the adapter must be the first to import its library, to turn telemetry off.
    if importlib.util.find_spec(LIBRARIES[name]) is None:
        pytest.skip(f"needs {LIBRARIES[name]}")
    return importlib.import_module(f"kernelgate.oracle.adapters.{name}")


def integers(shape, dtype="f32", channels_last=False):
    array = np.random.default_rng(shape).integers(-2, 3, shape).astype(DTYPES[dtype])
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if channels_last else array


def call_for(op, rank, channels_last, symmetric):
    sizes, kernel, stride = (9, 8, 7)[:rank], (2, 4, 2)[:rank], (2, 3, 1)[:rank]
    padding = ((1, 1), (2, 2), (0, 0))[:rank] if symmetric else ((1, 0), (1, 2), (0, 1))[:rank]
    x = integers((2, 4, *sizes), channels_last=channels_last)
    window = {"stride": stride, "padding": padding}
    if op == "linear":
        return (integers((3, 5)), integers((4, 5))), {"bias": integers((4,)), "activation": "relu"}
    if "pool" in op:
        dy = integers(Pool.forward(x.shape, kernel, **window).y_shape, channels_last=channels_last)
        arrays = {"max_pool_backward": (dy, x), "avg_pool_backward": (dy,)}.get(op, (x,))
        shape = {"input_shape": x.shape} if op == "avg_pool_backward" else {}
        return arrays, window | shape | {"kernel_size": kernel}
    w, window = integers((6, 2, *kernel)), window | {"groups": 2, "dilation": (2, 1, 3)[:rank]}
    dy = integers(Conv.forward(x.shape, w.shape, **window).y_shape, channels_last=channels_last)
    return {
        "conv": ((x, w), window | {"bias": integers((6,)), "activation": "relu"}),
        "conv_backward_data": ((dy, w), window | {"input_shape": x.shape}),
        "conv_backward_weights": ((x, dy), window | {"kernel_size": kernel}),
        "conv_backward_bias": ((dy,), {}),
    }[op]


@pytest.mark.parametrize(("rank", "channels_last"), [(1, True), (2, False), (2, True), (3, False)])
@pytest.mark.parametrize(("name", "op"), [(name, op) for name, ops in OPS.items() for op in ops])
def test_gives_the_reference_result(name, op, rank, channels_last):
    arrays, options = call_for(op, rank, channels_last, symmetric=name == "pytorch")
    result = getattr(adapter(name), op)(*arrays, **options)
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, getattr(reference, op)(*arrays, **options))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in LIBRARIES
        for dtype in ("bf16", "f16")
        if (name, dtype) != ("onnx_runtime", "bf16")
    ],
)
def test_16_bit_floats_cross_unchanged(name, dtype):
    x, w = integers((2, 3, 5, 5), dtype), integers((4, 3, 2, 2), dtype)
    result = adapter(name).conv(x, w)
    assert result.dtype == x.dtype
    np.testing.assert_array_equal(result.astype(float), reference.conv(x, w))


@pytest.mark.parametrize("name", ["pytorch", "onnx_runtime", "open_vino"])
def test_indices_become_window_offsets(name):
    x = np.random.default_rng(0).permutation(2 * 3 * 8 * 9).reshape(2, 3, 8, 9).astype(np.float32)
    options = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "dilation": (1, 2), "ceil_mode": True}
    _, indices = adapter(name).max_pool(x, return_indices=True, **options)
    _, expected = reference.max_pool(x, return_indices=True, **options)
    np.testing.assert_array_equal(indices, expected, strict=True)


def test_a_position_outside_its_window_stays_wrong():
    problem = Pool.forward((1, 1, 8), kernel_size=2, dilation=2)
    assert window_offsets(np.array([[[2, 3, 8]]]), problem).tolist() == [[[1, 255, 255]]]


@pytest.mark.parametrize("requantise", [{}, {"scale": np.float32([0.25, 0.5, 1, 2]), "y_zero_point": 100}])
def test_onnx_runtime_integer_conv(requantise):
    x, w = (integers((2, 3, 5, 5), "s8") + 9).astype(np.uint8), integers((4, 3, 2, 2), "s8")
    options = {"bias": integers((4,), "s32"), "padding": 1, "x_zero_point": 7, **requantise}
    result = adapter("onnx_runtime").conv_int8(x, w, **options)
    np.testing.assert_array_equal(result, reference.conv_int8(x, w, **options), strict=True)


@pytest.mark.parametrize("name", ["onnx_runtime", "open_vino"])
def test_a_prepared_layer_runs_on_new_data_and_keeps_earlier_results(name):
    (x, w), options = call_for("conv", 2, channels_last=True, symmetric=False)
    run = adapter(name).prepare("conv", x, w, threads=1, **options)
    first, second = run(x), run(-x)
    np.testing.assert_array_equal(first, reference.conv(x, w, **options))
    np.testing.assert_array_equal(second, reference.conv(-x, w, **options))
    with pytest.raises(NotImplementedError, match="option add"):
        adapter(name).prepare("conv", x, w, add=first, **options)


@pytest.mark.parametrize("name", ["onnx_runtime", "open_vino"])
def test_weights_changed_in_place_are_compiled_again(name):
    x, w = integers((3, 5)), integers((4, 5))
    before = adapter(name).linear(x, w)
    w *= 2
    np.testing.assert_array_equal(adapter(name).linear(x, w), 2 * before)


@pytest.mark.parametrize("name", LIBRARIES)
def test_an_invalid_problem_is_an_error_and_not_a_skip(name):
    with pytest.raises(ProblemError, match="groups"):
        adapter(name).conv(integers((1, 3, 4)), integers((2, 1, 1)), groups=2)


def test_torch_gets_strides_and_thread_counts_unchanged(monkeypatch):
    backend = adapter("pytorch")
    torch, seen = sys.modules["torch"], []
    monkeypatch.setattr(
        torch.nn.functional, "linear", lambda x, w, _: seen.append((x.stride(), torch.get_num_threads())) or x
    )
    x, default = integers((6, 10))[::2, 1::3], torch.get_num_threads()
    backend.linear(x, x, threads=3)
    backend.linear(x, x)
    assert seen == [((20, 3), 3), ((20, 3), default)]
    assert "self" not in inspect.signature(backend.linear).parameters


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"padding": ((0, 1),)}, "unequal"), ({"padding": -1}, "negative"), ({"padding": 2}, "half the kernel")],
)
def test_torch_skips_what_it_cannot_express(options, reason):
    with pytest.raises(NotImplementedError, match=reason):
        adapter("pytorch").max_pool(integers((1, 1, 8)), kernel_size=2, **options)


def test_only_listed_messages_become_skips():
    with pytest.raises(RuntimeError, match="internal assertion"), refusals({"too wide": "a wide one"}):
        raise RuntimeError("internal assertion")


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("name", "library"), [*LIBRARIES.items(), ("pytorch_cuda", "torch")])
def test_a_missing_extra_gives_its_install_command(name, library):
    result = python(f"import sys; sys.modules['{library}'] = None; import kernelgate.oracle.adapters.{name}")
    assert f'pip install ".[{library}]"' in result.stderr


def test_openvino_loads_no_telemetry():
    adapter("open_vino")
    code = "import sys, kernelgate.oracle.adapters.open_vino; print('telemetry' in str([*sys.modules]))"
    assert python(code).stdout == "False\n"
