"""Cases that other libraries get wrong, with their right values."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelgate
from kernelgate import Force


def test_bf16_weight_gradient_counts_past_256(isa):
    ones = np.ones((400, 1, 1, 1), bfloat16)
    assert kernelgate.conv_backward_weights(ones, ones, kernel_size=1, force=Force(isa=isa)).item() == 400


def test_bf16_backward_data_counts_past_256(isa):
    ones = np.ones((1, 1, 20, 20), bfloat16)
    dx = kernelgate.conv_backward_data(ones, ones, input_shape=(1, 1, 39, 39), force=Force(isa=isa))
    assert dx[0, 0, 19, 19] == 400


@pytest.mark.parametrize("strategy", ["window", "scatter"])
def test_an_empty_window_passes_no_gradient(isa, strategy):
    x = np.ones((1, 3, 1, 1), np.float32)
    window = {"kernel_size": (2, 1), "stride": 1, "padding": (1, 0), "dilation": (2, 1)}
    assert not kernelgate.max_pool_backward(x, x, **window, force=Force(strategy, isa)).any()


@pytest.mark.parametrize("strategy", ["window", "planes", "scatter"])
def test_a_window_that_hangs_over_cropped_inputs_gives_them_no_gradient(isa, strategy):
    dy, x = np.ones((1, 1, 8, 8), np.float32), np.ones((1, 1, 16, 16), np.float32)
    window = {"kernel_size": 2, "padding": [(0, -1)] * 2, "ceil_mode": True, "force": Force(strategy, isa)}
    dx = kernelgate.max_pool_backward(dy, x, indices=np.full(dy.shape, 3, np.uint8), **window)
    assert dx.sum() == 49
    if strategy != "scatter":
        dx = kernelgate.avg_pool_backward(dy, input_shape=x.shape, **window)
        assert dx[..., :15, :15].sum() == dx.sum() == 64


def test_int8_pairs_do_not_saturate(isa):
    x, w = np.full((1, 2, 1, 1), 255, np.uint8), np.full((1, 2, 1, 1), 127, np.int8)
    assert kernelgate.conv_int8(x, w, scale=1 / 512, force=Force(isa=isa)).item() == 127
    assert kernelgate.plan("conv_int8", x, w, force=Force(isa=isa))(x).item() == 64770


def test_int8_weights_of_neighbouring_taps_do_not_saturate(isa):
    x, w = np.full((1, 1, 2), 255, np.uint8), np.full((1, 1, 2), 127, np.int8)
    assert kernelgate.plan("conv_int8", x, w, force=Force("byte_quads", isa))(x).item() == 64770


@pytest.mark.parametrize("values", [[np.nan, 1], [1, np.nan]])
def test_nan_wins_a_maximum(isa, values):
    assert np.isnan(kernelgate.max_pool(np.float32([[values]]), kernel_size=2, force=Force(isa=isa)).item())


def test_counted_padding_stops_at_the_padded_edge(isa):
    x = np.ones((1, 1, 4, 4), np.float32)
    y = kernelgate.avg_pool(x, kernel_size=3, stride=2, padding=1, ceil_mode=True, force=Force(isa=isa))
    assert y[0, 0, 2].tolist() == np.float32([2 / 6, 3 / 6, 1 / 4]).tolist()


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_every_16_bit_value_and_every_tie_converts_exactly(isa, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(1, 1, -1)
    convert = {"kernel_size": 1, "force": Force(isa=isa)}
    wide = kernelgate.max_pool(values, out_dtype="f32", **convert)
    np.testing.assert_array_equal(wide, values.astype(np.float32))
    with np.errstate(all="ignore"):
        ties = wide[..., :-1] / 2 + wide[..., 1:] / 2
        low_nan = np.uint32([[[0x7F800001, 0xFFFFFFFF]]]).view(np.float32)
        x = np.concatenate(
            [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), wide * 1.001, low_nan], 2
        )
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(
        kernelgate.max_pool(x, out_dtype=dtype, **convert).astype(np.float32), expected
    )


@pytest.mark.parametrize("accuracy", ["strict", "fast"])
def test_sigmoid_over_its_whole_range(isa, accuracy):
    z = np.concatenate([np.linspace(-110, 110, 200_001), [np.nan, np.inf, -np.inf, 1e30, -1e30]])
    z = z.astype(np.float32).reshape(-1, 1)
    options = {"activation": "sigmoid", "accuracy": accuracy}
    y = kernelgate.linear(z, np.ones((1, 1), np.float32), **options, force=Force(isa=isa))
    with np.errstate(all="ignore"):
        true = 1 / (1 + np.exp(-z.astype(np.float64)))
    allowed = 4 * np.spacing(true.astype(np.float32)) if accuracy == "strict" else 5e-5
    assert np.array_equal(np.isnan(y), np.isnan(z))
    assert np.all((np.abs(y - true) <= allowed) | np.isnan(z))


@pytest.mark.parametrize("strategy", ["winograd_2", "winograd_4"])
def test_winograd_keeps_a_nan_to_the_outputs_that_depend_on_it(rng, strategy):
    x, w = rng.standard_normal((1, 8, 12, 12), np.float32), rng.standard_normal((8, 8, 3, 3), np.float32)
    x[0, 3, 5, 6] = np.nan
    options = {"padding": 1, "accuracy": "fast", "force": Force(strategy)}
    expected = np.zeros(x.shape, bool)
    expected[:, :, 4:7, 5:8] = True
    assert np.array_equal(np.isnan(kernelgate.conv(x, w, **options)), expected)
    assert np.array_equal(np.isnan(kernelgate.plan("conv", x, w, **options)(x)), expected)
    dw = kernelgate.conv_backward_weights(x, np.ones_like(x), kernel_size=3, **options)
    assert np.flatnonzero(np.isnan(dw).any(axis=(0, 2, 3))).tolist() == [3]
