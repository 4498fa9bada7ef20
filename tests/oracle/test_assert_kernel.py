"""`assert_kernel`: a function, checked in this process at the shapes of some example operands."""

import numpy as np
import pytest

from kernelgate import assert_kernel
from kernelgate.oracle import Inconclusive
from kernelgate.problems import DTYPES

F32, BF16 = DTYPES["f32"], DTYPES["bf16"]


def linear(x, w, bias=0):
    return (x.astype(F32) @ w.astype(F32).T + bias).astype(x.dtype)


def examples(depth=40, dtype=F32):
    """Zeros, on which any kernel would be right."""
    return np.zeros((6, depth), dtype), np.zeros((9, depth), dtype)


def test_the_examples_give_only_shapes_and_stay_as_they_are():
    x, w = examples()
    assert_kernel(linear, "linear", x, w)
    with pytest.raises(AssertionError, match="only the last of 9 output channels"):
        assert_kernel(lambda x, w: linear(x, w) * (np.arange(9) < 8), "linear", x, w)
    assert not x.any()


def test_the_function_gets_the_examples_strides():
    x, w, seen = np.zeros((6, 80), F32)[:, ::2], np.zeros((40, 9), F32).T, set()
    assert_kernel(lambda x, w: seen.add((x.strides, w.strides)) or linear(x, w), "linear", x, w)
    assert seen == {(x.strides, w.strides)}
    with pytest.raises(AssertionError, match="values wrong"):
        assert_kernel(lambda x, w: linear(x, w.ravel("K").reshape(w.shape)), "linear", x, w)


def test_a_bias_gets_data_by_position_and_by_name():
    bias = np.zeros(9, F32)
    for arrays, options in (((*examples(), bias), {}), (examples(), {"bias": bias})):
        assert_kernel(linear, "linear", *arrays, **options)
        with pytest.raises(AssertionError, match="values wrong"):
            assert_kernel(lambda x, w, bias: linear(x, w), "linear", *arrays, **options)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x, w, out: linear(x, w),
        lambda x, w, out: np.add(out, linear(x, w), out=out),
        lambda x, w, out: -np.matmul(x, w.T, out=out),
    ],
    ids=["not written", "added to", "another array returned"],
)
def test_both_out_and_what_is_returned_must_be_right(wrong):
    out = np.zeros((6, 9), F32)
    assert_kernel(lambda x, w, out: np.matmul(x, w.T, out=out), "linear", *examples(), out=out)
    assert_kernel(lambda x, w, out: np.copyto(out, linear(x, w)), "linear", *examples(), out=out)
    with pytest.raises(AssertionError, match="values wrong"):
        assert_kernel(wrong, "linear", *examples(), out=out)


def test_a_write_to_an_input_fails():
    with pytest.raises(AssertionError, match="wrote to its input x"):
        assert_kernel(lambda x, w: (linear(x, w), x.fill(0))[0], "linear", *examples())


@pytest.mark.parametrize(
    ("dtype", "contract"), [(F32, "strict"), (BF16, "strict"), (F32, "tf32"), (BF16, "bf16_accumulate")]
)
def test_one_lost_term_of_14336_fails_and_gets_no_excuse(dtype, contract):
    x, w = examples(14336, dtype)
    assert_kernel(linear, "linear", x, w, contract=contract)
    with pytest.raises(AssertionError, match="values wrong") as error:
        assert_kernel(lambda x, w: linear(x[:, :-1], w[:, :-1]), "linear", x, w, contract=contract)
    assert "contract=" not in str(error.value)


def test_a_true_cause_is_named_and_its_contract_accepts_the_kernel():
    def narrowed(x, w):
        return linear(x.astype(BF16).astype(F32), w.astype(BF16))

    with pytest.raises(AssertionError, match='contract="bf16_inputs"'):
        assert_kernel(narrowed, "linear", *examples(512))
    assert_kernel(narrowed, "linear", *examples(512), contract="bf16_inputs")


def test_torch_examples_give_tensors_of_their_type_and_strides():
    torch = pytest.importorskip("torch")
    x = torch.zeros(2, 5, 7, 7, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
    w = torch.zeros(4, 5, 3, 3, dtype=torch.bfloat16)

    def conv(given, w, padding, mode="constant"):
        assert (given.dtype, given.stride()) == (x.dtype, x.stride())
        padded = torch.nn.functional.pad(given.double(), [padding] * 4, mode)
        return torch.nn.functional.conv2d(padded, w.double()).bfloat16()

    assert_kernel(conv, "conv", x, w, padding=1)
    with pytest.raises(AssertionError, match="values wrong"):
        assert_kernel(lambda x, w, padding: conv(x, w, padding, "replicate"), "conv", x, w, padding=1)


def test_a_broadcast_example_still_gets_data_that_tells():
    dy = np.broadcast_to(F32.type(1), (8, 4, 6, 6))
    assert_kernel(lambda dy: dy.sum((0, 2, 3)), "conv_backward_bias", dy)
    with pytest.raises(AssertionError, match="values wrong"):
        assert_kernel(lambda dy: 8 * dy[0].sum((1, 2)), "conv_backward_bias", dy)


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        (lambda x, w: linear(np.nan_to_num(x), w), "values wrong"),
        (lambda x, w: linear(np.clip(x, -65504, 65504), np.clip(w, -65504, 65504)), "values wrong"),
        (lambda x, w, y=np.empty((6, 9), F32): np.matmul(x, w.T, out=y), "overwrote the result"),  # noqa: B008
    ],
    ids=["NaN", "range", "shared result"],
)
@np.errstate(all="ignore")
def test_faults_that_ordinary_values_and_one_call_hide(wrong, says):
    with pytest.raises(AssertionError, match=says):
        assert_kernel(wrong, "linear", *examples())


def test_an_empty_example_checks_nothing():
    with pytest.raises(Inconclusive, match="empty"):
        assert_kernel(linear, "linear", *examples(depth=0))
