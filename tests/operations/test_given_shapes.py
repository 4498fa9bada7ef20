"""At one shape, a user's operation still gets the data that shows a careless formula."""

import numpy as np
import pytest

import kernelgate
from kernelgate import Input, assert_correct, assert_kernel
from kernelgate.oracle import Inconclusive

X = np.zeros((4, 300), np.float32)


def shifted(x, top):
    with np.errstate(all="ignore"):
        weights = np.exp(x - top)
        return weights / weights.sum(-1, keepdims=True)


@kernelgate.operation("rows n -> rows n", inputs={"x": Input(finite=True)})
def stable(x):
    return shifted(x, x.max(-1, keepdims=True))


@pytest.mark.parametrize(
    "top", [lambda x: 0, lambda x: x.max(-1, keepdims=True, initial=0)], ids=["none", "from 0"]
)
def test_a_softmax_needs_its_true_maximum(top):
    with pytest.raises(AssertionError, match="values wrong"):
        assert_kernel(lambda x: shifted(x, top(x)), stable, X)


def test_what_is_declared_is_left_out():
    assert_kernel(lambda x: shifted(np.nan_to_num(x), np.nan_to_num(x).max(-1, keepdims=True)), stable, X)
    assert_kernel(kernelgate.supports(extreme=False)(lambda x: shifted(x, 0)), stable, X)


def test_a_reference_that_overflows_vouches_for_nothing():
    naive = kernelgate.operation("rows n -> rows n", name="naive")(lambda x: shifted(x, 0))
    x = X + np.float32([[100], [0], [0], [0]])
    y = np.full(X.shape, 1 / 300, np.float32)
    assert_correct(y, naive, X)
    y[0] = -7
    with pytest.raises(Inconclusive):
        assert_correct(y, naive, x)


def test_integer_sums_outgrow_float32():
    @kernelgate.operation("k, k ->", inputs={"a": "s8", "b": "s8"}, outputs={"output": "s32"}, dtypes=["f32"])
    def dot(a, b):
        return (a.astype(np.int32) * b).sum(dtype=np.int32)

    a = np.zeros(8192, np.int8)
    assert_kernel(lambda a, b: np.int32(a.astype(int) @ b), dot, a, a)
    with pytest.raises(AssertionError, match="values wrong"):
        assert_kernel(lambda a, b: np.int32((a.astype("f") * b).cumsum()[-1]), dot, a, a)


def test_a_norms_weight_gradient_needs_every_row():
    torch = pytest.importorskip("torch")

    @kernelgate.operation("r n, n -> r n", dtypes=["bf16"])
    def norm(x, w):
        return torch.nn.functional.layer_norm(x, w.shape, w)

    def gradients(dy, x, w):
        x, w = x.float().requires_grad_(), w.float().requires_grad_()
        y = torch.nn.functional.layer_norm(x, w.shape, w)
        return [each.bfloat16() for each in torch.autograd.grad(y, (x, w), dy.float())]

    seeded = torch.Generator().manual_seed(0)
    dy, x, w = (torch.randn(shape, generator=seeded).bfloat16() for shape in ((4097, 8), (4097, 8), (8,)))
    dx, dw = gradients(dy, x, w)
    assert_correct((dx, dw), norm.backward, dy, x, w)
    with pytest.raises(AssertionError, match="values wrong"):
        assert_correct((dx, gradients(dy[:-1], x[:-1], w)[1]), norm.backward, dy, x, w)
