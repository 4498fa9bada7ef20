"""torch references, and their gradients from autograd, admit torch's own results."""

import numpy as np
import pytest
from derived_harness import BF16, F16, F32, admits, derive, draw

from kernelgate.oracle.bounds.derived import gradient_of, stored
from kernelgate.oracle.errors import GateError

torch = pytest.importorskip("torch")
F = torch.nn.functional
DTYPES = {F32: torch.float32, F16: torch.float16, BF16: torch.bfloat16}
ORDER = torch.arange(40).flip(0) % 7


def run(function, operands):
    dtype = operands[0].dtype
    result = function(*(torch.from_numpy(x.astype(F32)).to(DTYPES[dtype]) for x in operands))
    outputs = result if isinstance(result, tuple) else (result,)
    return tuple(
        y.detach().float().numpy().astype(dtype) if y.is_floating_point() else y.numpy() for y in outputs
    )


def with_gradient(function, operands, rng):
    yield function, operands
    gradients = [rng.standard_normal(y.shape).astype(y.dtype) for y in run(function, operands)]
    yield gradient_of(function, range(len(operands))), [*gradients, *operands]


def in_place(x, y):
    out = torch.zeros(6, 40)
    out[1] += x[0] * y[0]
    out[2:, ::2] = x[2:, 1::2] / 3
    out.T[5].add_(y[:, 0], alpha=0.3)
    out[:, [1, 2]] = y[:, :2]
    return out.masked_fill_(y > 1, 0.1)


def rotary(x, y):
    angles = torch.arange(6)[:, None] * 100.0 ** (-torch.arange(20) / 20)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1) * y


def by_hand(x, y):
    scores = stored(x @ y.T * 0.1)
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True) @ y


UNARY = (
    *(
        torch.exp,
        torch.exp2,
        torch.expm1,
        torch.tanh,
        torch.sin,
        torch.cos,
        torch.erf,
        torch.sigmoid,
        torch.abs,
    ),
    *(torch.relu, torch.atan, torch.square, torch.triu, F.elu, F.softplus, F.mish, F.logsigmoid, F.hardswish),
    *(F.leaky_relu, F.glu, F.normalize, F.relu6),
)
POSITIVE = (torch.log, torch.log2, torch.log1p, torch.sqrt, torch.rsqrt, torch.reciprocal)
FOLDS = (
    torch.sum,
    torch.mean,
    torch.var,
    torch.std,
    torch.amax,
    torch.logsumexp,
    torch.cumsum,
    torch.var_mean,
)
STEPS = {
    **{each.__name__: lambda x, y, f=each: f(x * y) for each in UNARY},
    **{each.__name__: lambda x, y, f=each: f(x * x + y.abs()) for each in POSITIVE},
    **{each.__name__: lambda x, y, f=each: f(x * y, -1) for each in FOLDS},
    "arithmetic": lambda x, y: (1 - x) / (2 + y**2) + x**3 - torch.lerp(x, y, 0.3) + torch.logaddexp(x, y),
    "choices": lambda x, y: torch.where(x * 0.1 > y, x, 0.0) + torch.maximum(x, y).clamp(-0.3, 1),
    "max": lambda x, y: (x * y).max(-1).values + (x * y).topk(3).values.sum(-1) + (x + y).norm(dim=-1),
    "products": lambda x, y: F.linear(x, y, y[:, 0]) + x @ y[0] + y[1] @ x.T + torch.outer(x[:, 0], y[:, 0]),
    "vector": lambda x, y: x[0] @ y.T,
    "einsum": lambda x, y: torch.einsum("ihd,jhd->hij", x.view(6, 4, 10), y.view(6, 4, 10)),
    "indexing": lambda x, y: x[:, ORDER] * y.gather(1, ORDER.expand(6, 40)) + y.index_select(1, ORDER),
    "moves": lambda x, y: F.pad(torch.stack((x * y).unbind(0)).roll(2, 1).flip(0), (1, -2)).repeat(2, 1),
    "heads": lambda x, y: (x * y).repeat_interleave(2, 0).unsqueeze(0).permute(2, 0, 1).flatten(1),
    "embedding": lambda x, y: F.embedding(ORDER % 6, x * y),
    "group_norm": lambda x, y: F.group_norm((x * y).view(3, 4, 20), 2),
    "losses": lambda x, y: F.mse_loss(x, y) + F.cross_entropy(x, ORDER[:6], label_smoothing=0.1),
    "in place": in_place,
    "rotary": rotary,
    "softmax by hand": by_hand,
}


@pytest.mark.parametrize("name", STEPS)
def test_each_step_and_its_gradient(name):
    rng = np.random.default_rng(0)
    for function, operands in with_gradient(STEPS[name], [draw(rng, (6, 40)) for _ in range(2)], rng):
        result = run(function, operands)
        bound = derive(function, operands, result, "torch")
        assert admits(bound, result)
        assert not admits(bound, [y * np.float32(1.001) for y in result])


HEADS = [(1, 4, 30, 16), (1, 2, 50, 16), (1, 2, 50, 16)]
FUSED = {
    "softmax": (lambda x: x.softmax(-1), [(6, 300)]),
    "log_softmax": (lambda x: x.log_softmax(-1), [(6, 300)]),
    "cross_entropy": (lambda x: F.cross_entropy(x, ORDER[:6], reduction="none", ignore_index=3), [(6, 300)]),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (300,), w, b), [(6, 300), (300,), (300,)]),
    "rms_norm": (lambda x, w: F.rms_norm(x, (300,), w, 1e-6), [(6, 300), (300,)]),
    "gelu": (lambda x: F.gelu(x), [(6, 300)]),
    "tanh gelu": (lambda x: F.gelu(x, approximate="tanh"), [(6, 300)]),
    "silu": (lambda x: F.silu(x), [(6, 300)]),
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(1, 2, 30, 16)] * 3,
    ),
    "grouped attention": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True), HEADS),
}
# On a CPU, torch sums these gradients across rows or blocks in the input's type.
NARROW_SUMS = ("layer_norm", "grouped attention")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUSED)
def test_fused_operators_and_their_gradients(name, dtype):
    rng, (forward, shapes) = np.random.default_rng(0), FUSED[name]
    for kind in ("normal", "sharp", "offset", "equal", "nearly equal", "spike"):
        inputs = [draw(rng, shape, "normal" if place else kind, dtype) for place, shape in enumerate(shapes)]
        for function, operands in with_gradient(forward, inputs, rng):
            is_narrow = name in NARROW_SUMS and function is not forward and dtype != F32
            contract = {BF16: "bf16_accumulate", F16: "f16_accumulate"}[dtype] if is_narrow else "strict"
            result = run(function, operands)
            bound = derive(function, operands, result, "torch")
            assert admits(bound, result, contract), kind
            assert kind != "normal" or not bound.is_too_wide(frozenset())


REFUSED = {
    "aten._fft_r2c": lambda x: torch.fft.rfft(x),
    "would drop its error": lambda x: x * x.max().item(),
    "would drop": lambda x: torch.from_numpy(x.numpy()),
    "would": lambda x: torch.tensor([x[0, 0], x[0, 1]]),
    "random": lambda x: x + torch.rand(2, 2),
    "near-tie": lambda x: x[(x * 0.1).argmax(-1)],
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_error_names_the_line(message):
    reference, x = REFUSED[message], np.ones((2, 2), F32)
    with pytest.raises(GateError, match=f"test_torch.py:{reference.__code__.co_firstlineno}: .*{message}"):
        derive(reference, (x,), x, "torch").admissible(frozenset())
