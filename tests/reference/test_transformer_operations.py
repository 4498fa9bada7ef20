"""The transformer operations against PyTorch in float64 and ONNX's reference evaluator."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from kernelgate import reference
from kernelgate.problems import ProblemError
from kernelgate.reference import dot_product_attention


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def assert_same(ours, theirs):
    theirs = theirs.detach().numpy() if hasattr(theirs, "detach") else theirs
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-11, strict=True)


def check_with_gradient(torch, op, theirs, inputs, *rest, **options):
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    y = theirs(*tensors)
    assert_same(getattr(reference, op)(*inputs, *rest, **options), y)
    dy = normal(*y.shape, seed=9)
    ours = getattr(reference, f"{op}_backward")(dy, *inputs, *rest, **options)
    gradients = torch.autograd.grad(y, tensors, torch.tensor(dy))
    for got, wanted in zip(ours if isinstance(ours, tuple) else [ours], gradients, strict=True):
        assert_same(got, wanted)


def run_onnx(op, inputs, **attributes):
    helper = pytest.importorskip("onnx.helper")
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator
    names = [name if value is not None else "" for name, value in inputs.items()]
    node = helper.make_node(op, names, ["y"], **attributes)
    return evaluator(node).run(None, {name: x for name, x in inputs.items() if x is not None})[0]


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "gelu", "gelu_tanh", "silu"])
def test_matmul(torch, activation):
    a, b, bias, add = normal(2, 1, 3, 5), normal(4, 5, 6), normal(6), normal(3, 1)
    z = torch.tensor(-1.5 * a) @ torch.tensor(b) + torch.tensor(bias + 0.25 * add)
    options = {"approximate": "tanh"} if activation == "gelu_tanh" else {}
    y = getattr(torch.nn.functional, activation.removesuffix("_tanh"))(z, **options).clamp(-0.1, 0.9)
    ours = reference.matmul(
        a, b, bias, alpha=-1.5, add=add, beta=0.25, activation=activation, clamp=(-0.1, 0.9)
    )
    assert_same(ours, y)


def test_matmul_does_not_read_add_when_beta_is_zero():
    a, b = normal(3, 5), normal(5, 2)
    assert_same(reference.matmul(a, b, add=np.full((3, 2), np.nan), beta=0), a @ b)


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_linear_gradients(torch, batch):
    x, w, dy = normal(*batch, 5), normal(4, 5), normal(*batch, 4)
    tensors = [torch.tensor(operand, requires_grad=True) for operand in (x, w)]
    dx, dw = torch.autograd.grad(torch.nn.functional.linear(*tensors), tensors, torch.tensor(dy))
    assert_same(reference.linear_backward_data(dy, w), dx)
    assert_same(reference.linear_backward_weights(x, dy), dw)


@pytest.mark.parametrize(
    ("element", "scale", "block"),
    [
        ("float8_e4m3fn", "float32", "tensor"),
        ("float8_e5m2", "float32", "row"),
        ("float8_e4m3fn", "float8_e8m0fnu", 32),
        ("float4_e2m1fn", "float8_e8m0fnu", 32),
        ("float4_e2m1fn", "float8_e4m3fn", 16),
    ],
)
def test_scaled_matmul(element, scale, block):
    def decoded(x, scales, axis):
        size = 70 if isinstance(block, str) else block
        scales = np.broadcast_to(scales, (5, 1) if axis else (1, 3)) if block == "tensor" else scales
        inputs = {"x": x, "x_scale": scales.astype(np.float32)}
        return run_onnx("DequantizeLinear", inputs, axis=axis, block_size=size).astype(np.float64)

    blocks = 1 if isinstance(block, str) else -(-70 // block)
    shapes = [(1, 1)] * 2 if block == "tensor" else [(5, blocks), (blocks, 3)]
    a, b = (normal(*shape).astype(getattr(ml_dtypes, element)) for shape in [(5, 70), (70, 3)])
    sa, sb = (np.exp(normal(*shape)).astype(np.float16).astype(scale) for shape in shapes)
    assert_same(reference.scaled_matmul(a, b, sa, sb, block=block), decoded(a, sa, 1) @ decoded(b, sb, 0))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("symmetric", [False, True])
def test_quantized_linear(bits, symmetric):
    to_tensor = pytest.importorskip("onnx.numpy_helper").from_array
    random, kind = np.random.default_rng(bits), ml_dtypes.uint4 if bits == 4 else np.uint8
    code = random.integers(0, 2**bits, (3, 37)).astype(kind)
    zero = np.full((3, 3), 2 ** (bits - 1)) if symmetric else random.integers(0, 2**bits, (3, 3))
    x, bias, scales = normal(2, 4, 37), normal(3), normal(3, 3).astype(np.float16).astype(np.float32)
    inputs = {"x": code, "x_scale": scales, "x_zero_point": zero.astype(kind)}
    w = run_onnx("DequantizeLinear", inputs, axis=1, block_size=16)
    codes = np.stack([np.frombuffer(to_tensor(row).raw_data, np.uint8) for row in code])
    y = reference.quantized_linear(
        x, codes, scales, None if symmetric else zero, bias, bits=bits, group_size=16
    )
    assert_same(y, x @ w.T + bias)


@pytest.mark.parametrize("shape", [(7,), (3, 1), (0, 4), (2, 3, 33)])
@pytest.mark.parametrize("offset", [0, 1e3])
def test_row_operations(torch, shape, offset):
    functional, width = torch.nn.functional, shape[-1:]
    x, w, bias = 3 * normal(*shape) + offset, normal(*width, seed=1), normal(*width, seed=2)
    labels = np.random.default_rng(0).integers(0, shape[-1], shape[:-1])

    def loss(x):
        flat = functional.cross_entropy(
            x.reshape(-1, *width), torch.tensor(labels).flatten(), reduction="none"
        )
        return flat.reshape(shape[:-1])

    check_with_gradient(torch, "softmax", lambda x: x.softmax(-1), [x])
    check_with_gradient(torch, "log_softmax", lambda x: x.log_softmax(-1), [x])
    check_with_gradient(torch, "cross_entropy", loss, [x], labels)
    check_with_gradient(
        torch, "rms_norm", lambda x, w: functional.rms_norm(x, width, w, 0.1), [x, w], eps=0.1
    )
    check_with_gradient(
        torch, "layer_norm", lambda x, *wb: functional.layer_norm(x, width, *wb, 0.1), [x, w, bias], eps=0.1
    )


def test_saved_results(torch):
    x, w = normal(3, 9), normal(9)
    _, mean, rstd = torch.native_layer_norm(torch.tensor(x), (9,), None, None, 0.1)
    assert_same(reference.saved_results("layer_norm", x, w, eps=0.1)["mean"], mean[:, 0])
    assert_same(reference.saved_results("layer_norm", x, w, eps=0.1)["rstd"], rstd[:, 0])
    assert_same(reference.saved_results("softmax", x)["lse"], torch.tensor(x).logsumexp(-1))
    for op, names in reference.SAVED_RESULTS.items():
        saved = reference.saved_results(op, *[x[None, None]] * 3, **({"eps": 0.1} if "norm" in op else {}))
        assert tuple(saved) == names


@pytest.mark.parametrize("seed", range(40))
def test_attention(torch, monkeypatch, seed):
    monkeypatch.setattr(dot_product_attention, "SCORES_AT_ONCE", 200)
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    queries, keys, kv_heads = pick(1, 5, 9), pick(1, 5, 12), pick(1, 2, 6)
    q, k, v = normal(2, 6, queries, 4), normal(2, kv_heads, keys, 4, seed=1), normal(2, kv_heads, keys, 3)
    noise = normal(6, queries, keys)
    scale, causal, align = pick(None, 0.9), pick(False, True), pick("top_left", "bottom_right")
    window, lengths = pick(None, (2, 1), (0, None)), pick(None, random.integers(0, keys + 1, 2))
    mask, softcap = pick(None, noise > -0.5, np.where(noise > -1, noise, -np.inf)), pick(None, 1.5)

    added = np.zeros((2, 6, queries, keys))
    if mask is not None:
        added += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    left, right = (99 if side is None else side for side in window or (None, None))
    for b, i, j in np.ndindex(2, queries, keys):
        length = keys if lengths is None else lengths[b]
        ahead = j - i - (length - queries if align == "bottom_right" else 0)
        if j >= length or not -left <= ahead <= (0 if causal else right):
            added[b, :, i, j] = -np.inf

    def scores(q, k):
        s = q @ k.repeat_interleave(6 // kv_heads, 1).mT * (scale or 0.5)
        return (softcap * torch.tanh(s / softcap) if softcap else s) + torch.tensor(added)

    def theirs(q, k, v):
        attend = torch.nn.functional.scaled_dot_product_attention
        if softcap:  # PyTorch has no cap, so the scores go in as its mask
            return attend(0 * q, k, v, scores(q, k), enable_gqa=True)
        return attend(q, k, v, torch.tensor(added), scale=scale, enable_gqa=True)

    options = {"scale": scale, "causal": causal, "align": align, "mask": mask, "window": window}
    options |= {"softcap": softcap, "lengths": lengths}
    check_with_gradient(torch, "attention", theirs, [q, k, v], **options)
    _, lse = reference.attention(q, k, v, return_lse=True, **options)
    assert_same(lse, scores(torch.tensor(q), torch.tensor(k)).logsumexp(-1))


def test_causal_attention_is_aligned_as_in_pytorch(torch):
    q, k, v = normal(1, 2, 3, 4), normal(1, 2, 7, 4), normal(1, 2, 7, 5)
    y = torch.nn.functional.scaled_dot_product_attention(*map(torch.tensor, (q, k, v)), is_causal=True)
    assert_same(reference.attention(q, k, v, causal=True), y)


def test_attention_does_not_read_past_a_length():
    q, k = normal(1, 2, 3, 4), normal(1, 1, 7, 4)
    padded, lengths = np.where(np.arange(7)[:, None] < 5, k, np.nan), np.array([5], np.uint8)
    short = k[:, :, :5]
    assert_same(reference.attention(q, padded, padded, lengths=lengths), reference.attention(q, short, short))
    dq, dk, _ = reference.attention_backward(q, q, padded, padded, lengths=lengths)
    assert_same(dq, reference.attention_backward(q, q, short, short)[0])
    assert not dk[:, :, 5:].any()


@pytest.mark.parametrize("empty", range(5))
def test_attention_with_an_empty_axis(empty):
    batch, heads, queries, keys, size = (0 if axis == empty else 2 for axis in range(5))
    q, k = normal(batch, heads, queries, size), normal(batch, heads, keys, size)
    assert_same(reference.attention(q, k, k), np.zeros(q.shape))
    assert [x.shape for x in reference.attention_backward(q, q, k, k)] == [q.shape, k.shape, k.shape]


def test_attention_never_holds_all_its_scores(monkeypatch):
    monkeypatch.setattr(dot_product_attention, "SCORES_AT_ONCE", 1 << 15)
    x = normal(1, 1, 1024, 2)
    tracemalloc.start()
    reference.attention_backward(x, x, x, x, causal=True, mask=np.zeros(1024, np.float32))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1024**2 * 8 / 2


X, HEADS, CODES = normal(2, 4), normal(1, 3, 2, 4), np.zeros((3, 2), np.uint8)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("matmul", [X, X], {}, r"b has shape \(2, 4\)"),
        ("matmul", [X[0], X.T], {}, r"reshape it to \(\.\.\., M, K\)"),
        ("matmul", [normal(2, 1, 1), normal(3, 1, 1)], {}, "batch axes"),
        ("matmul", [X, X.T], {"add": X}, "broadcasts to"),
        ("matmul", [X, X.T], {"clamp": (1, 0)}, "lower limit first"),
        ("matmul", [X, X.T], {"clamp": 6}, r"give \(low, high\)"),
        ("matmul", [X, X.T], {"activation": "tanh"}, "use one of"),
        ("scaled_matmul", [X, X.T, X, X], {"block": 2}, r"a_scale .* \(2, 2\)"),
        ("scaled_matmul", [X, X.T, X, X], {"block": "column"}, "use 'tensor'"),
        ("quantized_linear", [X, CODES, X], {"bits": 3, "group_size": 2}, "use 4 or 8"),
        ("quantized_linear", [X, CODES, X], {"bits": 8, "group_size": 2}, r"codes .* \(3, 4\)"),
        ("quantized_linear", [X, CODES, X], {"bits": 4, "group_size": 0}, "at least 1"),
        ("softmax", [X + 1j], {}, "use a real type"),
        ("softmax", [[1.0]], {}, "give a NumPy array"),
        ("cross_entropy", [X, np.array([0, 4])], {}, "from 0 to 3"),
        ("cross_entropy", [X, X[:, 0]], {}, "integer type"),
        ("layer_norm", [X, X[:, 0]], {"eps": 0}, "w has shape"),
        ("rms_norm", [X, X[0]], {"eps": -1}, "0 or more"),
        ("attention", [HEADS, HEADS[:, :2], HEADS[:, :2]], {}, "a multiple"),
        ("attention", [HEADS] * 3, {"window": (-1, 0)}, "None for an open side"),
        ("attention", [HEADS] * 3, {"lengths": np.array([3])}, "from 0 to 2"),
        ("attention", [HEADS] * 3, {"softcap": 0}, "None for no cap"),
    ],
)
def test_a_bad_call_names_its_remedy(op, inputs, options, message):
    with pytest.raises(ProblemError, match=message):
        getattr(reference, op)(*inputs, **options)
