"""Right kernels of different designs pass, and kernels that lose precision do not."""

import tracemalloc

import numpy as np
import pytest
from derived_harness import BF16, F16, F32, KINDS, admits, derive, draw, passes

from kernelgate.oracle.bounds.contracts import STRICT, TELLING
from kernelgate.oracle.bounds.derived import stored

LOG2E = np.float32(np.log2(np.e))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.T * q.shape[-1] ** -0.5) @ v


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def rounded(x, dtype):
    return x.astype(dtype).astype(F32)


def flash(q, k, v, block=64, folded=False, splits=1, scores=F32, accumulator=F32):
    dtype, scale, parts = q.dtype, np.float32(q.shape[-1] ** -0.5), []
    q, k, v = (each.astype(F32) for each in (q, k, v))

    def power(s, peak):
        return np.exp2(s * (scale * LOG2E) - peak * (scale * LOG2E)) if folded else np.exp((s - peak) * scale)

    for keys in np.array_split(np.arange(len(k)), splits):
        peak, total, out = np.float32(-np.inf), 0, 0
        for some in np.split(keys, range(block, len(keys), block)):
            s = rounded(q @ k[some].T, scores)
            before, peak = peak, np.maximum(peak, s.max(-1, keepdims=True))
            p, decay = power(s, peak), np.exp((before - peak) * scale)
            total = total * decay + p.sum(-1, keepdims=True)
            out = rounded(out * decay + rounded(p, dtype) @ v[some], accumulator)
        parts.append((out * (1 / total), peak * scale + np.log(total)))
    outs, logs = map(np.stack, zip(*parts, strict=True))
    return (softmax(logs.T).T * outs).sum(0).astype(dtype)


def welford(x):
    mean, squares = np.zeros(len(x), F32), 0
    for count, column in enumerate(x.astype(F32).T, 1):
        step = column - mean
        mean = mean + step / count
        squares = squares + step * (column - mean)
    inverse = (1 / np.sqrt(squares / x.shape[1] + 1e-5))[:, None]
    return (x.astype(F32) * inverse - mean[:, None] * inverse).astype(x.dtype)


def online_softmax(x):
    peak, total = np.float32(-np.inf), 0
    for column in x.astype(F32).T:
        before, peak = peak, np.maximum(peak, column)
        total = total * np.exp(before - peak) + np.exp(column - peak)
    return (np.exp2(x.astype(F32) * LOG2E - (peak * LOG2E)[:, None]) * (1 / total)[:, None]).astype(x.dtype)


@pytest.mark.parametrize("dtype", [F32, BF16, F16])
@pytest.mark.parametrize("kind", KINDS)
def test_right_designs_pass(kind, dtype):
    rng = np.random.default_rng(0)
    x = draw(rng, (4, 700), kind, dtype)
    assert passes(softmax, (x,), online_softmax(x))
    assert passes(layer_norm, (x,), welford(x))
    for kinds in ((kind, "normal", "normal"), ("small", "normal", kind), (kind, kind, kind)):
        operands = [draw(rng, (n, 32), each, dtype) for n, each in zip((8, 300, 300), kinds, strict=True)]
        bound = derive(attention, operands, operands[0])
        for design in ({"block": 300}, {"block": 16}, {"folded": True}, {"splits": 3}):
            assert admits(bound, flash(*operands, **design)), (kinds, design)


@pytest.mark.parametrize("dtype", [F32, BF16, F16])
def test_faulty_attention_fails(dtype):
    rng = np.random.default_rng(0)
    q, k, v = (draw(rng, (n, 64), dtype=dtype) for n in (32, 1500, 1500))
    assert not passes(attention, (q, k, v), flash(q, k[:-1], v[:-1]))
    sharp, flat = (draw(rng, (32, 64), kind, dtype) for kind in ("sharp", "small"))
    assert not passes(attention, (sharp, k, v), flash(sharp, k, v, scores=BF16))
    raised = (v.astype(F32) + 3).astype(dtype)
    assert not passes(attention, (flat, k, raised), flash(flat, k, raised, accumulator=BF16))


@pytest.mark.parametrize("width", [64, 1024])
def test_a_variance_that_loses_its_digits_fails(width):
    x = draw(np.random.default_rng(0), (16, width)) + np.float32(1000)
    mean = x.mean(-1, keepdims=True)
    assert not passes(layer_norm, (x,), (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean))
    assert passes(layer_norm, (x,), welford(x))


def test_masked_keys_and_empty_rows_are_certain():
    def masked(x, is_visible):
        return np.where(is_visible.any(-1, keepdims=True), softmax(np.where(is_visible, x * 0.3, -np.inf)), 0)

    x, is_visible = draw(np.random.default_rng(0), (5, 5)), np.tri(5, k=-1, dtype=bool)
    allowed = derive(masked, (x, is_visible), x).admissible(STRICT)[0]
    assert not allowed.low[~is_visible].any()
    assert not allowed.high[~is_visible].any()
    assert (allowed.low[is_visible] > 0).all()


def chopped(x, bits):
    return (x.view(np.uint32) >> bits << bits).view(F32)


def narrow_sum(a, b):
    out = np.zeros((len(a), b.shape[1]), a.dtype)
    for column, row in zip(a.T, b, strict=True):
        out = out + column[:, None] * row
    return out


def product(a, b):
    return a.astype(F32) @ b.astype(F32)


CONTRACTS = {
    "tf32": (F32, lambda a, b: chopped(a, 13) @ chopped(b, 13) * np.float32(0.3)),
    "bf16_inputs": (F32, lambda a, b: rounded(a, BF16) @ rounded(b, BF16) * np.float32(0.3)),
    "truncate": (BF16, lambda a, b: chopped(product(a, b) * np.float32(0.3), 16)),
    "round_twice": (BF16, lambda a, b: rounded(product(a, b), BF16) * 0.3),
    "bf16_accumulate": (BF16, lambda a, b: narrow_sum(a, b).astype(F32) * 0.3),
    "f16_accumulate": (F16, lambda a, b: narrow_sum(a, b).astype(F32) * 0.3),
}


@pytest.mark.parametrize("contract", CONTRACTS)
def test_a_contract_admits_what_it_names(contract):
    rng, (dtype, kernel) = np.random.default_rng(0), CONTRACTS[contract]
    a, b = draw(rng, (20, 100), dtype=dtype), draw(rng, (100, 20), dtype=dtype)
    result = kernel(a, b).astype(dtype)
    bound = derive(lambda a, b: a @ b * 0.3, (a, b), result)
    assert contract in bound.allowances()
    assert admits(bound, result, contract)
    assert not admits(bound, result)


def test_flushing_and_approximate_functions_need_their_contracts():
    x = np.array([1e-40, 0.5, 2], F32)
    for contract, reference, result in (
        ("flush_subnormals", lambda x: x * 1e10, np.where(x < 1e-38, 0, x) * np.float32(1e10)),
        ("approximate_exp", np.exp, np.exp(x) * np.float32(1 + 9e-5)),
        ("approximate_tanh", np.tanh, np.tanh(x) * np.float32(1 - 4e-4)),
    ):
        assert passes(reference, (x,), result, contract)
        assert not passes(reference, (x,), result)


def test_stored_admits_a_narrow_intermediate():
    x = draw(np.random.default_rng(0), (99,), dtype=BF16)
    assert stored(x) is x
    result = (rounded(np.exp(x.astype(F32)), BF16) - 1).astype(BF16)
    assert passes(lambda x: stored(np.exp(x)) - 1, (x,), result)
    assert not passes(lambda x: np.exp(x) - 1, (x,), result)


def test_a_bound_says_when_it_cannot_fail():
    x = draw(np.random.default_rng(0), (99,))
    bound = derive(lambda x: (x + 1e8) - 1e8, (x,), x)
    assert bound.is_too_wide(STRICT)
    assert admits(bound, 0 * x)
    assert not bound.admissible(TELLING)[0].admits(0 * x).all()


def test_a_reference_that_loops_over_blocks_stays_linear_in_memory():
    def blocked(q, k, v):
        return np.concatenate([attention(q[start : start + 16], k, v) for start in range(0, len(q), 16)])

    x = draw(np.random.default_rng(0), (1024, 4))
    tracemalloc.start()
    derive(blocked, (x, x, x), x).admissible(STRICT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1024 * 1024 * 4
