"""Each rule holds float32 evaluations of its step, and not much else."""

import numpy as np
import pytest
from derived_harness import BF16, F16, F32, KINDS, admits, derive, draw, passes

special = pytest.importorskip("scipy.special")


def in_place(x, y):
    out = np.zeros_like(x)
    row = out[1]
    row += x[0] * y[0]
    out[2:, ::2] = x[2:, 1::2] / 3
    out *= y
    np.multiply(out, 0.3, out=out, where=y > 0)
    out[out < -0.5] = 0.25
    return out


def scattered(x, y):
    out = np.zeros_like(x, shape=(3, x.shape[1]))
    np.add.at(out, np.arange(len(x)) % 3, x * y)
    return out


ORDER = np.arange(40)[::-1] % 7
UNARY = (
    *(np.exp, np.exp2, np.expm1, np.tanh, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.arctan, np.arcsinh),
    *(np.cbrt, np.abs, np.sign, np.floor, np.ceil, np.rint, np.trunc, np.square, np.reciprocal, np.negative),
    *(np.log, np.log2, np.log10, np.log1p, np.sqrt, np.nan_to_num, np.flip, np.triu, np.sort, np.diff),
    *(special.erf, special.erfc, special.expit, special.ndtr),
)
BINARY = (np.add, np.subtract, np.multiply, np.divide, np.maximum, np.fmin, np.hypot, np.logaddexp, np.power)
FOLDS = (np.sum, np.mean, np.var, np.std, np.max, np.min, np.argmax, np.argmin, np.cumsum, np.linalg.norm)
STEPS = {
    **{each.__name__: lambda x, y, f=each: f(x * y * 0.3) for each in UNARY},
    **{each.__name__: lambda x, y, f=each: f(x * 0.3, y * 0.7) for each in BINARY},
    **{each.__name__: lambda x, y, f=each: f(x * y, axis=-1) for each in FOLDS},
    "powers": lambda x, y: x**3 + abs(y) ** 0.3 + (1 + x**2) ** -0.5 + 2.0**y,
    "where": lambda x, y: np.where((x * 0.1 > y * 0.1) & ~(y == 1), x, -y),
    "comparison": lambda x, y: x * 0.1 <= y * 0.1,
    "mask": lambda x, y: (x * 0.1 > y * 0.1) * x,
    "clip": lambda x, y: np.clip(x * y, -0.3, 0.7).clip(min=0),
    "prod": lambda x, y: (1 + x / 9)[:, :9].prod(1),
    "cumprod": lambda x, y: np.cumprod(np.cos(x)[:, :9], 1),
    "scans": lambda x, y: np.maximum.accumulate(x * y, 1) + np.logaddexp.accumulate(np.tanh(y), 1),
    "all axes": lambda x, y: (x * y).sum() + np.add.reduce(x).max(),
    "matmul": lambda x, y: x @ y.T,
    "vectors": lambda x, y: x @ y[0] + y[1] @ x.T + np.dot(x, y[2]) + np.vdot(x, y),
    "einsum": lambda x, y: np.einsum(
        "...hd,khd,kk->...k", x.reshape(6, 4, 10), y.reshape(6, 4, 10), y[:, :6]
    ),
    "tensordot": lambda x, y: np.tensordot(x.reshape(6, 4, 10), y.reshape(6, 10, 4), ((1, 2), (2, 1))),
    "outer": lambda x, y: np.outer(x[0], y[0]) - np.multiply.outer(y[1], x[2]),
    "indexing": lambda x, y: (x * y)[::-1, ORDER] + np.take_along_axis(x / 3, ORDER[None], 1),
    "joins": lambda x, y: np.stack(np.split(np.concatenate([x * y, np.ones((6, 2), F32)], 1), 3, 1)),
    "pad": lambda x, y: np.roll(np.pad(x * y, 2, constant_values=0.1), 3, 0).repeat(2, 1),
    "in place": in_place,
    "add.at": scattered,
    "cast": lambda x, y: (x * y).astype(BF16).astype(F32) + (x / 3).astype(F16),
    "to integers": lambda x, y: np.rint(x * 0.7).astype(np.int32),
}


@pytest.mark.parametrize("name", STEPS)
@np.errstate(all="ignore")
def test_float32_stays_inside(name):
    rng, step = np.random.default_rng(0), STEPS[name]
    for kind in KINDS:
        operands = draw(rng, (6, 40), kind), draw(rng, (6, 40), rng.choice([kind, "normal"]))
        assert passes(step, operands, step(*operands)), kind


@pytest.mark.parametrize("name", sorted(STEPS.keys() - {"cast"}))
@np.errstate(all="ignore")
def test_a_slightly_wrong_result_falls_outside(name):
    rng, step = np.random.default_rng(1), STEPS[name]
    operands = draw(rng, (6, 40)), draw(rng, (6, 40))
    right = step(*operands)
    wrong = right * np.float32(1 + 2**-12) if right.dtype.kind == "f" else right ^ right.dtype.type(1)
    bound = derive(step, operands, right)
    assert not admits(bound, wrong)
    assert not bound.is_too_wide(frozenset())


# A cast of NaN to an integer is undefined. With three factors, their order decides between inf and NaN.
@pytest.mark.parametrize("name", sorted(STEPS.keys() - {"to integers", "einsum"}))
@np.errstate(all="ignore")
def test_extreme_values_stay_inside(name):
    rng, step = np.random.default_rng(2), STEPS[name]
    extremes = [0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e20, 1e-20, 1e-44, 100, -100, 300]
    for _ in range(8):
        operands = [
            np.where(rng.random((6, 40)) < 0.02, rng.choice(extremes, (6, 40)), draw(rng, (6, 40))).astype(
                F32
            )
            for _ in range(2)
        ]
        assert passes(step, operands, step(*operands))


def in_orders(rng, terms):
    """Float32 sums along the last axis."""
    shuffled = terms[..., rng.permutation(terms.shape[-1])]
    for each in (terms, terms[..., ::-1], shuffled, np.sort(terms), -np.sort(-terms)):
        yield each.cumsum(-1)[..., -1]
    yield shuffled.sum(-1)
    yield terms.reshape(*terms.shape[:-1], -1, 8).cumsum(-2)[..., -1, :].sum(-1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [8, 32, 1000, 2**15])
def test_sums_in_any_order_stay_inside(kind, length):
    rng = np.random.default_rng(length)
    for dtype in (F32, BF16):
        x, y = draw(rng, (3, length), kind, dtype), draw(rng, (3, length), kind, dtype)
        a, b = x.astype(F32), y.astype(F32)
        powers = np.exp(a - a.max(-1, keepdims=True))
        for reference, terms in (
            (lambda x, y: x.sum(-1), a),
            (lambda x, y: (x * x).sum(-1), a * a),
            (lambda x, y: np.exp(x - x.max(-1, keepdims=True)).sum(-1), powers),
            (lambda x, y: x @ y.T, a[:, None] * b),
        ):
            bound = derive(reference, (x, y), terms.sum(-1))
            assert all(admits(bound, each) for each in in_orders(rng, terms))


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_exact_data_admits_one_value(dtype):
    rng = np.random.default_rng(0)
    a, b, c = (draw(rng, shape, "whole", dtype) for shape in ((5, 9000), (9000, 4), (4,)))
    bound = derive(lambda a, b, c: np.maximum(0.5 * (a @ b) + c, 0), (a, b, c), np.zeros((5, 4), F32))
    for contract in (frozenset(), frozenset({"tensor_core"})):
        allowed = bound.admissible(contract)[0]
        assert np.array_equal(allowed.low, allowed.high)


def test_a_factor_may_move_inside_an_exact_sum():
    rng = np.random.default_rng(0)
    a, b = draw(rng, (50, 64), "whole"), draw(rng, (64, 50), "whole")
    assert passes(lambda a, b: (a @ b) * 0.3, (a, b), (a * np.float32(0.3)) @ b)


def test_only_a_near_tie_may_go_either_way():
    x = np.array([[3, 1, 3.0000002], [3, 1, 4]], F32)
    bound = derive(lambda x: (x * 0.1).argmax(-1), (x,), np.zeros(2, np.int64))
    assert [admits(bound, np.array([first, 2])) for first in range(4)] == [True, False, True, False]
    assert not admits(bound, np.array([0, 0]))


def test_an_overflow_that_the_formula_survives_is_still_checked():
    x = np.array([-1000, -100, 0, 100], F32)
    bound = derive(lambda x: x / (1 + np.exp(-x)), (x,), x)
    assert admits(bound, np.array([0, 0, 0, 100], F32))
    assert not admits(bound, np.array([np.nan, 0, 0, 100], F32))
    assert not admits(bound, np.array([0, 1e-30, 0, 100], F32))
