"""The reference against SciPy, PyTorch in float64, and the node cases that ONNX ships."""

import functools
import importlib
import math
import warnings

import numpy as np
import pytest
from scipy import signal, special

from kernelgate import reference


def integers(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(np.float64)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_scipy_correlates_forward_and_convolves_backward(rank):
    x, w = integers(1, 3, *(7, 6, 5)[:rank]), integers(1, 3, *(3, 2, 4)[:rank])
    y = reference.conv(x, w)
    np.testing.assert_array_equal(y[0], signal.correlate(x[0], w[0], "valid", "direct"))
    dx = reference.conv_backward_data(y, w, input_shape=x.shape)
    np.testing.assert_array_equal(dx[0], signal.convolve(y[0], w[0], "full", "direct"))
    dw = reference.conv_backward_weights(x, y, kernel_size=w.shape[2:])
    np.testing.assert_array_equal(dw[0], signal.correlate(x[0], y[0], "valid", "direct"))


def test_scipy_agrees_on_the_sigmoid():
    x = np.concatenate([np.linspace(-700, 700, 1001), [-np.inf, np.inf]])
    np.testing.assert_array_max_ulp(reference.activate(x, "sigmoid"), special.expit(x), 4)


@pytest.mark.parametrize("seed", range(60))
def test_pytorch_convolution(seed):
    torch = pytest.importorskip("torch")
    random, rank, groups = np.random.default_rng(seed), seed % 3 + 1, seed % 4 + 1
    kernel, stride, padding, dilation = (
        tuple(map(int, random.integers(low, 4, rank))) for low in (1, 1, 0, 1)
    )
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    arrays = (
        integers(2, 2 * groups, *(9, 8, 7)[:rank]),
        integers(3 * groups, 2, *kernel),
        integers(3 * groups),
    )
    x, w, bias = arrays
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = getattr(torch, f"conv{rank}d")(*tensors, **options)
    dy = integers(*y.shape)
    dx, dw, db = torch.autograd.grad(y, tensors, torch.tensor(dy))
    np.testing.assert_array_equal(reference.conv(x, w, bias, **options), y.detach())
    np.testing.assert_array_equal(reference.conv_backward_data(dy, w, input_shape=x.shape, **options), dx)
    np.testing.assert_array_equal(reference.conv_backward_weights(x, dy, kernel_size=kernel, **options), dw)
    np.testing.assert_array_equal(reference.conv_backward_bias(dy), db)


@pytest.mark.parametrize("op", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("seed", range(60))
def test_pytorch_pooling(op, seed):
    torch = pytest.importorskip("torch")
    random, rank = np.random.default_rng(seed), seed % 3 + 1
    kernel, stride = (tuple(map(int, random.integers(1, 5, rank))) for _ in range(2))
    padding = tuple(int(random.integers(size // 2 + 1)) for size in kernel)
    options = {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": bool(seed & 1)}
    options |= {"dilation": 1 + seed // 2 % 2} if op == "max_pool" else {"count_include_pad": bool(seed & 2)}
    x = integers(2, 3, *(9, 8, 7)[:rank]) * 12**3  # a multiple of every divisor
    tensor = torch.tensor(x, requires_grad=True)
    y = getattr(torch.nn.functional, f"{op}{rank}d")(tensor, **options)
    dy = integers(*y.shape) * 12**3
    (dx,) = torch.autograd.grad(y, tensor, torch.tensor(dy))
    np.testing.assert_array_equal(getattr(reference, op)(x, **options), y.detach())
    if op == "max_pool":
        np.testing.assert_array_equal(reference.max_pool_backward(dy, x, **options), dx)
    else:  # PyTorch's 3-D kernel may multiply by a reciprocal
        result = reference.avg_pool_backward(dy, input_shape=x.shape, **options)
        np.testing.assert_array_equal(result, dx.round())


@functools.cache
def onnx_cases():
    """Importing a case module runs its exporters; collecting every operator's would take a minute."""
    pytest.importorskip("onnx")
    state = np.random.get_state()
    with warnings.catch_warnings(action="ignore"):
        for module in ("conv", "convinteger", "qlinearconv", "maxpool", "averagepool", "gemm"):
            importlib.import_module(f"onnx.backend.test.case.node.{module}")
    np.random.set_state(state)
    return importlib.import_module("onnx.backend.test.case.node")._NodeTestCases


def onnx_window(attributes, x, kernel):
    rank = x.ndim - 2
    stride, dilation = attributes.get("strides", [1] * rank), attributes.get("dilations", [1] * rank)
    pads = attributes.get("pads", [0] * 2 * rank)
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if attributes.get("auto_pad") == b"SAME_UPPER":
        padding = "same"
    if attributes.get("auto_pad") == b"SAME_LOWER":
        totals = [max(k - (n % s or s), 0) for n, k, s in zip(x.shape[2:], kernel, stride, strict=True)]
        padding = [(total - total // 2, total // 2) for total in totals]
    return {"stride": stride, "padding": padding, "dilation": dilation}


def signed_weights(w, zero_point):
    shifted = w.astype(int) - np.reshape(zero_point, (-1, 1, 1, 1))
    return shifted.astype(np.int8) if -128 <= shifted.min() <= shifted.max() < 128 else None


def run_onnx_node(kind, attributes, x, *rest):
    """None where the node does something that no primitive does."""
    if kind == "Gemm":
        x, w = x.mT if attributes.get("transA") else x, rest[0] if attributes.get("transB") else rest[0].T
        shape, rows = (*x.shape[:-1], len(w)), math.prod(x.shape[:-1])
        add = np.broadcast_to(rest[1] * attributes.get("beta", 1) if rest[1:] else 0, shape)
        post_ops = {"multiply": np.full(len(w), attributes.get("alpha", 1)), "add": add.reshape(rows, len(w))}
        return reference.linear(x.reshape(rows, x.shape[-1]), w, **post_ops).reshape(shape)
    w = rest[2 if kind == "QLinearConv" else 0] if rest else None
    kernel = attributes["kernel_shape"] if w is None else w.shape[2:]
    window = onnx_window(attributes, x, kernel)
    if kind == "Conv":
        return reference.conv(x, *rest, groups=attributes.get("group", 1), **window)
    if kind == "ConvInteger":
        return reference.conv_int8(
            x, signed_weights(w, rest[2] if rest[2:] else 0), x_zero_point=rest[1], **window
        )
    if kind == "QLinearConv":
        x_scale, x_zero, _, w_scale, w_zero, y_scale, y_zero = rest
        # Its one weight is -255 after the shift, outside s8: a third of it, at three times the scale.
        third = signed_weights((w.astype(int) - w_zero) // 3, 0)
        scale = 3 * x_scale * w_scale / y_scale
        return reference.conv_int8(x, third, x_zero_point=x_zero, scale=scale, y_zero_point=y_zero, **window)
    window |= {"kernel_size": kernel, "ceil_mode": attributes.get("ceil_mode", False)}
    if kind == "MaxPool":
        return reference.max_pool(x, **window)
    if max(window.pop("dilation")) > 1:
        return None
    return reference.avg_pool(x, count_include_pad=attributes.get("count_include_pad", False), **window)


@pytest.mark.parametrize(
    ("kind", "at_least"),
    [("Conv", 6), ("ConvInteger", 2), ("QLinearConv", 1), ("MaxPool", 15), ("AveragePool", 12), ("Gemm", 10)],
)
def test_onnx_node_cases(kind, at_least):
    helper, checked = pytest.importorskip("onnx.helper"), 0
    for case in onnx_cases():
        (node, *others), (inputs, (expected, *_)) = case.model.graph.node, case.data_sets[0]
        if node.op_type != kind or others:
            continue
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if (result := run_onnx_node(kind, attributes, *inputs)) is not None:
            # ONNX's expected values are float32, and a few are typed to four places: use its own tolerance.
            np.testing.assert_allclose(result, expected, case.rtol, max(case.atol, 1e-6), err_msg=case.name)
            checked += 1
    assert checked >= at_least
