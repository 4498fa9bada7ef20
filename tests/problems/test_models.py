import sys

import numpy as np
import pytest

from kernelgate.problems import Conv, Linear, Pool, ProblemError
from kernelgate.problems.formats import read_workloads, workloads_from_torch


def layers(found):
    return [(entry.op, entry.problem, dict(entry.options)) for entry in found.workloads]


@pytest.fixture
def save_model(tmp_path):
    onnx, parser = pytest.importorskip("onnx"), pytest.importorskip("onnx.parser")

    def save(x, body, **constants):
        model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> net ({x} x) => () {{{body}}}')
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(array, name) for name, array in constants.items()
        )
        onnx.save(model, tmp_path / "net.onnx")
        return tmp_path / "net.onnx"

    return save


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def test_onnx_layers_with_a_dynamic_batch(save_model):
    path = save_model(
        "float[N, 4, 9, 8]",
        """a = Conv <group = 2, strides = [2, 1], pads = [1, 0, 2, 0], dilations = [1, 2]> (x, w, bias)
        b = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (a)
        c = AveragePool <kernel_shape = [2, 3], auto_pad = "SAME_LOWER"> (b)
        d = GlobalAveragePool (c)
        e = Flatten (d)
        f = Gemm <transB = 1> (e, u, bias)
        g = Gemm (f, v)
        h = Gemm <alpha = 2.0> (f, v)
        i = ConvTranspose (a, w)""",
        w=zeros(6, 2, 3, 2),
        bias=zeros(6),
        u=zeros(6, 6),
        v=zeros(6, 7),
    )
    found, uncounted = read_workloads(path, batch_size=3), {"count_include_pad": False}
    assert layers(found) == [
        ("conv", Conv.forward((3, 4, 9, 8), (6, 2, 3, 2), (2, 1), ((1, 2), 0), (1, 2), 2), {"bias": True}),
        ("max_pool", Pool.forward((3, 6, 5, 6), 2, ceil_mode=True), {}),
        ("avg_pool", Pool.forward((3, 6, 3, 3), (2, 3), 1, ((1, 0), 1)), uncounted),
        ("avg_pool", Pool.forward((3, 6, 3, 3), 3, 1), uncounted),
        ("linear", Linear(3, 6, 6), {"bias": True}),
        ("linear", Linear(3, 6, 7), {"bias": False}),
    ]
    assert found.skipped == {"Gemm with alpha or beta other than 1": 1, "ONNX ConvTranspose": 1}


def test_onnx_quantized_conv(save_model):
    path = save_model(
        "uint8[1, 2, 5]",
        "y = QLinearConv (x, one, zero, w, scales, w_zero, one, zero)",
        one=np.float32(1),
        zero=np.uint8(128),
        w=zeros(3, 2, 2, dtype=np.int8),
        scales=zeros(3) + 1,
        w_zero=zeros(3, dtype=np.int8),
    )
    options = {
        "bias": False,
        "scale": "per_channel",
        "x_zero_point": 128,
        "y_zero_point": 128,
        "out_dtype": "u8",
    }
    assert layers(read_workloads(path)) == [("conv_int8", Conv.forward((1, 2, 5), (3, 2, 2)), options)]


def test_onnx_layer_of_unknown_size_is_a_named_skip(save_model):
    (reason,) = read_workloads(save_model("float[N, 2, W]", "y = Conv (x, w)", w=zeros(1, 2, 1))).skipped
    assert "fixed input sizes" in reason


def test_onnx_errors(save_model, monkeypatch):
    path = save_model("float[1, 2, 5]", "y = Conv (x, w)", w=zeros(1, 3, 1))
    with pytest.raises(ProblemError, match=r"net\.onnx, Conv node 0: w has 3 channels per group"):
        read_workloads(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ProblemError, match="not a valid ONNX model"):
        read_workloads(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ProblemError, match=r'pip install ".\[onnx\]"'):
        read_workloads(path)


def test_torch_modules_and_functional_calls():
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6))
            self.up, self.head = nn.ConvTranspose2d(6, 6, 1), nn.Linear(6, 5, bias=False)

        def forward(self, x):
            x = nn.functional.max_pool2d(self.up(self.stem(x)), 2, ceil_mode=True)
            return self.head(nn.AdaptiveAvgPool2d(1)(x).flatten(1))

    net, x = Net(), torch.ones(3, 4, 9, 8).to(memory_format=torch.channels_last)
    found = workloads_from_torch(net, x)
    assert layers(found) == [
        ("conv", Conv.forward((3, 4, 9, 8), (6, 2, 3, 3), 2, 1, groups=2), {"bias": True}),
        ("max_pool", Pool.forward((3, 6, 5, 4), 2, ceil_mode=True), {}),
        ("avg_pool", Pool.forward((3, 6, 3, 2), (3, 2)), {"count_include_pad": True}),
        ("linear", Linear(3, 6, 5), {"bias": False}),
    ]
    assert (found.workloads[0].layout, found.skipped) == ("channels_last", {"torch's conv_transpose2d": 1})
    assert (net.stem[1].training, net.stem[1].num_batches_tracked) == (True, 0)
    assert len(workloads_from_torch(net, x, backward=True).workloads) == 4 + 3 + 2
