"""`assert_correct` on given data: long sums hide no plain mistake, and right ones raise no alarm."""

import numpy as np
import pytest

from kernelgate import assert_correct, reference
from kernelgate.oracle import Inconclusive
from kernelgate.oracle.bounds.contracts import ALLOWANCES
from kernelgate.problems import DTYPES

F32, BF16 = DTYPES["f32"], DTYPES["bf16"]


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, F32) for shape in shapes]


def product(x, w):
    return x.astype(F32) @ w.astype(F32).T


@pytest.mark.parametrize("mistake", ["zeros", "negated", "lost image"])
@pytest.mark.parametrize("op", ["conv_backward_weights", "conv_backward_bias"])
def test_a_gradient_over_a_large_batch_must_be_right(op, mistake):
    x, dy = normal((64, 2, 56, 56), (64, 3, 56, 56))
    arrays, options = (
        ((dy,), {}) if op == "conv_backward_bias" else ((x, dy), {"kernel_size": 3, "padding": 1})
    )
    right = getattr(reference, op)(*arrays, **options).astype(F32)
    short = getattr(reference, op)(*(each[1:] for each in arrays), **options).astype(F32)
    assert_correct(right, op, *arrays, **options)
    with pytest.raises(AssertionError, match="values wrong"):
        assert_correct(
            {"zeros": 0 * right, "negated": -right, "lost image": short}[mistake], op, *arrays, **options
        )


def lost_term(x, w):
    return product(x[:, 1:], w[:, 1:])


def narrowed_inputs(x, w):
    return product(x.astype(BF16), w.astype(BF16))


def split_in_bf16(x, w):
    half = x.shape[1] // 2
    return product(x[:, :half], w[:, :half]).astype(BF16).astype(F32) + product(x[:, half:], w[:, half:])


@pytest.mark.parametrize(
    ("kernel", "dtype", "depth"),
    [
        (lost_term, "f32", 14336),
        (lost_term, "bf16", 256),
        (lost_term, "bf16", 14336),
        (narrowed_inputs, "f32", 4096),
        (split_in_bf16, "bf16", 4096),
    ],
)
def test_a_deep_product_must_be_right_and_no_wide_contract_is_offered(kernel, dtype, depth):
    x, w = normal((16, depth), (64, depth))
    x, w = x.astype(DTYPES[dtype]), (w / depth**0.5).astype(DTYPES[dtype])
    assert_correct(product(x, w).astype(x.dtype), "linear", x, w)
    with pytest.raises(AssertionError, match="values wrong") as error:
        assert_correct(kernel(x, w).astype(x.dtype), "linear", x, w)
    wide = [text for name, each in ALLOWANCES.items() if each.widens_sums for text in (name, each.says)]
    assert [text for text in wide if text in str(error.value)] == []


DATA = {
    "ascending": np.sort,
    "descending": lambda values: -np.sort(values),
    "positive": np.abs,
    "constant": lambda values: np.ones_like(values) * np.float32([[0.1], [1 / 3], [0.7], [1.0001]]),
    "alternating": lambda values: np.resize(np.float32([0.7, -0.3]), values.shape),
    "cancelling": lambda values: (100 + np.abs(values)) * np.resize(np.float32([1, -1]), values.shape),
}
ORDERS = {
    "serial": lambda terms: terms.cumsum(-1)[:, -1],
    "reversed": lambda terms: terms[:, ::-1].cumsum(-1)[:, -1],
    "pairwise": lambda terms: terms.sum(-1),
    "lanes": lambda terms: terms.reshape(4, -1, 16).cumsum(1)[:, -1].cumsum(-1)[:, -1],
    "blocks": lambda terms: terms.reshape(4, -1, 64).cumsum(-1)[..., -1].cumsum(-1)[:, -1],
}


@pytest.mark.parametrize("depth", [256, 14336, 200_704])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("data", DATA)
def test_a_right_sum_of_patterned_data_passes(data, order, depth):
    x = DATA[data](*normal((4, depth)))
    assert_correct(ORDERS[order](x)[:, None], "linear", x, np.ones((1, depth), F32))


def test_a_contract_that_admits_zeros_says_what_to_call_instead():
    x, w = (each.astype(BF16) for each in normal((16, 1024), (64, 1024)))
    right = product(x, w).astype(BF16)
    assert_correct(right, "linear", x, w, contract="bf16_accumulate")
    for wrong in (np.zeros_like(right), -right):
        with pytest.raises(Inconclusive, match="assert_kernel"):
            assert_correct(wrong, "linear", x, w, contract="bf16_accumulate")


@pytest.mark.parametrize(("channels", "offset"), [(64, 1), (256, 30), (512, None)])
def test_fast_accuracy_admits_no_plain_mistake(channels, offset):
    x, w = normal((1, channels, 10, 10), (4, channels, 3, 3))
    right = reference.conv(x, w).astype(F32)
    assert_correct(right, "conv", x, w, accuracy="fast")
    with pytest.raises(AssertionError):
        assert_correct(right + offset if offset else 0 * right, "conv", x, w, accuracy="fast")


@pytest.mark.parametrize("depth", [1024, 8192, 65536, 2**19])
def test_one_lost_term_never_passes_on_positive_data(depth):
    x, w = np.random.default_rng(0).random((2, 8, depth), F32)
    assert_correct(product(x, w), "linear", x, w)
    with pytest.raises(AssertionError):
        assert_correct(product(x[:, 1:], w[:, 1:]), "linear", x, w)


def test_out_is_judged_too():
    x, w = normal((4, 8), (5, 8))
    with pytest.raises(AssertionError, match="in out"):
        assert_correct(product(x, w), "linear", x, w, out=np.zeros((4, 5), F32))


def test_a_wrong_mask_is_reported():
    x, w = normal((4, 8), (5, 8))
    y = np.maximum(product(x, w), 0)
    with pytest.raises(AssertionError, match="values wrong: mask"):
        assert_correct((y, y == 0), "linear", x, w, activation="relu", return_mask=True)
