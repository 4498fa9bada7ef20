"""Values worked out from the definitions, at the edges where libraries disagree."""

import tracemalloc

import numpy as np
import pytest

from kernelgate import reference
from kernelgate.problems import DTYPES, ProblemError

pytestmark = pytest.mark.filterwarnings("error")
NAN, INF = np.nan, np.inf


def row(*values, dtype=np.float32):
    return np.array([[values]], dtype)


@pytest.mark.parametrize("dtype", [*DTYPES.values(), np.float64, np.int64])
def test_long_sums_are_wide_whatever_goes_in(dtype):
    ones, square = np.ones((400, 1, 1, 1), dtype), np.ones((1, 1, 20, 20), dtype)
    dw = reference.conv_backward_weights(ones, ones, kernel_size=1)
    assert (dw.dtype, dw.item(), reference.conv_backward_bias(ones).item()) == (np.float64, 400, 400)
    assert reference.conv_backward_data(square, square, input_shape=(1, 1, 39, 39))[0, 0, 19, 19] == 400


def test_a_tap_in_the_padding_is_not_multiplied():
    assert reference.conv(row(2), row(INF, 3, NAN), padding=1).item() == 6
    dw = reference.conv_backward_weights(row(2), row(INF), kernel_size=3, padding=1)
    assert dw.tolist() == [[[0, INF, 0]]]


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 40), (40, 1), (40, 40)])
def test_zero_times_infinity_is_nan_in_every_blas_routine(rows, columns):
    assert np.isnan(reference.linear(np.zeros((rows, 9)), np.full((columns, 9), INF))).all()
    assert np.isnan(reference.linear(np.full((rows, 9), INF), np.zeros((columns, 9)))).all()


def test_signalling_nan_raises_no_warning():
    x = np.array([[[0x7F81]]], np.uint16).view(DTYPES["bf16"])
    assert np.isnan(reference.conv(x, x, x[0, 0], activation="sigmoid"))


def test_huge_padding_costs_no_memory():
    tracemalloc.start()
    window = {"stride": 2**30, "padding": 2**30}
    results = [
        reference.conv(row(5), row(2), **window),
        reference.max_pool(row(5), kernel_size=1, **window),
        reference.avg_pool(row(5), kernel_size=2, count_include_pad=False, **window),
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [result[0, 0].tolist() for result in results] == [[0, 10, 0], [-INF, 5, -INF], [0, 5]]
    assert peak < 2**20


@pytest.mark.parametrize(("batch", "inputs", "outputs", "size"), 2 - 2 * np.eye(4, dtype=int))
def test_empty_axes(batch, inputs, outputs, size):
    x, w = np.ones((batch, inputs, size)), np.ones((outputs, inputs, 1))
    y = reference.conv(x, w, np.ones(outputs), padding=1)
    assert y.shape == (batch, outputs, size + 2)
    assert y.sum() == y.size + batch * inputs * outputs * size
    assert reference.conv_backward_data(y, w, input_shape=x.shape, padding=1).shape == x.shape
    dw = reference.conv_backward_weights(x, y, kernel_size=1, padding=1)
    np.testing.assert_array_equal(dw, np.zeros_like(w), strict=True)
    assert reference.max_pool(x, kernel_size=1, padding=1).shape == (batch, inputs, size + 2)


def test_nan_wins_a_maximum_from_either_side_and_relu_keeps_it():
    y, indices = reference.max_pool(
        row(NAN, 1, 1, NAN), kernel_size=2, activation="relu", return_indices=True
    )
    assert np.isnan(y).all()
    assert indices.tolist() == [[[0, 1]]]


def test_a_window_with_no_input_has_no_gradient():
    x, window = (
        np.ones((1, 3, 1, 1)),
        {"kernel_size": (2, 1), "stride": 1, "padding": (1, 0), "dilation": (2, 1)},
    )
    assert (reference.max_pool(x, **window) == -INF).all()
    assert not reference.max_pool_backward(x, x, **window).any()


@pytest.mark.parametrize(("taps", "dtype"), [(255, np.uint8), (256, np.int32), (300, np.int32)])
def test_indices_widen_above_255_taps(taps, dtype):
    _, indices = reference.max_pool(row(*range(taps)), kernel_size=taps, return_indices=True)
    assert (indices.item(), indices.dtype) == (taps - 1, dtype)


def test_counted_padding_stops_at_the_padded_edge():
    y = reference.avg_pool(np.ones((1, 1, 4, 4)), kernel_size=3, stride=2, padding=1, ceil_mode=True)
    assert y[0, 0, 2].tolist() == [2 / 6, 3 / 6, 1 / 4]


@pytest.mark.parametrize("op", ["conv", "max_pool", "avg_pool"])
def test_post_ops_multiply_then_add_then_activate_and_leave_operands_alone(op):
    x = row(1, 2, dtype=np.float64)
    given = {"w": row(1)} if op == "conv" else {"kernel_size": 1}
    y = getattr(reference, op)(x, multiply=np.array([-2]), add=row(5, 3), activation="relu", **given)
    assert (y.tolist(), x.tolist()) == ([[[3, 0]]], [[[1, 2]]])


def test_requantisation_rounds_ties_to_even_and_saturates():
    x, w = row(1, 3, 5, 255, dtype=np.uint8), np.int8([1, -127]).reshape(2, 1, 1)
    assert reference.conv_int8(x, w, scale=0.5)[0].tolist() == [[0, 2, 2, 128], [0, 0, 0, 0]]
    signed = reference.conv_int8(x, w, scale=np.float32([0.5, 1]), y_zero_point=1, out_dtype=np.int8)
    assert (signed.dtype, signed[0].tolist()) == (np.int8, [[2, 2, 4, 127], [-126, -128, -128, -128]])
    unrounded = reference.conv_int8(x, w, scale=0.5, y_zero_point=1, out_dtype="f32", activation="relu")
    assert unrounded[0].tolist() == [[1.5, 2.5, 3.5, 128.5], [1, 1, 1, 1]]


def test_pairs_of_products_do_not_saturate():
    x, w = np.full((1, 2, 1), 255, np.uint8), np.full((1, 2, 1), 127, np.int8)
    assert (reference.conv_int8(x, w).item(), reference.conv_int8(x, w, scale=1 / 512).item()) == (64770, 127)


U8, S8 = row(255, dtype=np.uint8), row(127, dtype=np.int8)


@pytest.mark.parametrize(
    ("op", "arrays", "options", "message"),
    [
        ("conv", (row(1j, dtype=complex), row(1)), {}, "x has dtype complex128"),
        ("conv", (row(1), row(1), np.ones(2)), {}, r"bias has shape \(2,\)"),
        ("conv", (row(1), row(1)), {"activation": "tanh"}, "activation is 'tanh'"),
        ("conv", (row(1), row(1)), {"add": np.ones(3)}, r"add has shape \(3,\)"),
        (
            "max_pool_backward",
            (row(1), row(1)),
            {"kernel_size": 1, "indices": U8},
            "offsets inside the window",
        ),
        ("avg_pool_backward", (row(1),), {"kernel_size": 1, "input_shape": (1, 1, 2)}, "dy has shape"),
        ("conv_int8", (U8, U8), {}, "w has dtype uint8"),
        ("conv_int8", (U8, S8, np.int32([2**31 - 1])), {}, "overflows int32"),
        ("conv_int8", (U8, S8), {"x_zero_point": -1}, "x_zero_point is -1"),
        ("conv_int8", (U8, S8), {"activation": "relu"}, "give a scale"),
        ("conv_int8", (U8, S8), {"out_dtype": "u8"}, "without a scale"),
    ],
)
def test_a_bad_call_names_the_argument(op, arrays, options, message):
    with pytest.raises(ProblemError, match=message):
        getattr(reference, op)(*arrays, **options)
