"""The model against kernels whose arithmetic is spelled out, one rounding at a time."""

import tracemalloc

import numpy as np
import pytest

from kernelgate import assert_correct, reference
from kernelgate.oracle import Case, build, check_function
from kernelgate.oracle.bounds.activations import pade_sigmoid
from kernelgate.oracle.bounds.contracts import STRICT
from kernelgate.oracle.bounds.judge import Judge
from kernelgate.oracle.bounds.products import Products
from kernelgate.oracle.model import call as call_module
from kernelgate.problems import DTYPES, Linear, Workload

F32, BF16 = DTYPES["f32"], DTYPES["bf16"]
LENGTHS = (1, 2, 27, 576, 4096, 200_000)


def products(x, w):
    return x.astype(F32)[:, None] * w.astype(F32)


def serial(terms):
    return terms.cumsum(-1)[..., -1] if terms.dtype == F32 else np.add.accumulate(terms, -1)[..., -1]


def lanes(terms):
    return serial(np.stack([serial(terms[..., lane::16]) for lane in range(min(16, terms.shape[-1]))], -1))


def chopped(values, bits):
    return (values.astype(F32).view(np.uint32) & np.uint32(2**32 - 2**bits)).view(F32)


ORDERS = {
    "serial": serial,
    "reversed": lambda terms: serial(terms[..., ::-1]),
    "pairwise": lambda terms: terms.sum(-1),
    "lanes": lanes,
    "wide": lambda terms: terms.sum(-1, np.float64),
}


def linear_trial(dtype, length, data, seed=0, side=None, contract="strict", more=""):
    side = side or (3 if length > 4096 else 12)
    return build(f"kg1:linear:{dtype}:mb{side}ic{length}oc{side}:data={data}:seed={seed}{more}", contract)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("length", LENGTHS)
def test_any_order_of_summation_passes(dtype, length):
    for data in ("exact", "small", "positive", "wide", "subnormal", "random", "range"):
        trial = linear_trial(dtype, length, data, seed=length)
        terms = products(*trial.arrays)
        for name, total in ORDERS.items():
            assert trial.judge(total(terms).astype(DTYPES[dtype])) is None, (data, name)


FAULTS = {
    "lost term": lambda terms, dtype: terms[..., :-1].sum(-1).astype(dtype),
    "truncation": lambda terms, dtype: chopped(terms.sum(-1), 16).astype(dtype),
    "bf16 accumulator": lambda terms, dtype: serial(terms.astype(BF16)).astype(dtype),
}


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_wherever_it_changes_an_exact_result(fault, length, dtype):
    changed = 0
    for data in ("small", "exact"):
        trial = linear_trial(dtype, length, data, side=5 if length > 4096 else 12)
        terms = products(*trial.arrays)
        right, result = terms.sum(-1).astype(DTYPES[dtype]), FAULTS[fault](terms, DTYPES[dtype])
        is_changed = not np.array_equal(right, result)
        assert (trial.judge(result) is not None) == is_changed
        changed += is_changed
    assert changed or (fault, length, dtype) == ("bf16 accumulator", 1, "bf16")


def test_a_large_problem_passes_in_the_worst_order():
    trial = linear_trial("f32", 64, "random", side=400)
    assert trial.judge(serial(products(*trial.arrays))) is None
    assert trial.judge(products(chopped(trial.arrays[0], 8), trial.arrays[1]).sum(-1)) is not None


def test_most_bf16_outputs_have_one_admissible_value():
    call = Case.parse("kg1:linear:bf16:mb64ic576oc64:data=random").call()
    allowed = Products(call, 64 * 64).admissible(STRICT)[0]
    assert np.mean(allowed.low == allowed.high) >= 0.95


def test_a_bias_inside_the_radius_is_found():
    trial = linear_trial("f32", 576, "random", side=32)
    true = reference.linear(*trial.arrays)
    radius = Products(trial.call, true.size).admissible(STRICT)[0].radius
    assert "lean toward zero" in trial.judge((true - 0.2 * radius * np.sign(true)).astype(F32))
    assert "lean up" in trial.judge((true + 0.2 * radius).astype(F32))


def tensor_core(x, w):
    """Each step's exact sum is cut toward zero."""
    total = np.zeros((len(x), len(w)), F32)
    for step in range(x.shape[1]):
        exact = total + np.outer(x[:, step].astype(float), w[:, step].astype(float))
        total = exact.astype(F32)
        total = np.where(np.abs(total) > np.abs(exact), np.nextafter(total, F32.type(0)), total)
    return total


def flushed(array):
    return np.where(np.abs(array) < 2.0**-126, 0, array)


@pytest.mark.parametrize(
    ("contract", "dtype", "data", "kernel"),
    [
        ("tensor_core", "f32", "random", tensor_core),
        ("tf32", "f32", "wide", lambda x, w: tensor_core(chopped(x, 13), chopped(w, 13))),
        ("tf32", "f32", "random", lambda x, w: tensor_core(chopped(x, 13), chopped(w, 13))),
        ("bf16_inputs", "f32", "random", lambda x, w: products(x.astype(BF16), w.astype(BF16)).sum(-1)),
        ("truncate", "bf16", "exact", lambda x, w: FAULTS["truncation"](products(x, w), BF16)),
        ("bf16_accumulate", "bf16", "positive", lambda x, w: serial(products(x, w).astype(BF16))),
        ("flush_subnormals", "f32", "subnormal", lambda x, w: products(flushed(x), flushed(w)).sum(-1)),
    ],
)
def test_a_contract_accepts_its_kernel_and_is_inferred(contract, dtype, data, kernel):
    length = 4 if contract == "bf16_inputs" else 1000  # in a long sum, TF32's bound covers it too
    strict = linear_trial(dtype, length, data)
    result = kernel(*strict.arrays)
    assert strict.judge(result) is not None
    assert next(Judge(strict.call).excuses(result, STRICT)) == contract
    assert linear_trial(dtype, length, data, contract=contract).judge(result) is None
    sparse = linear_trial(dtype, 1000, "sparse", contract=contract)
    assert sparse.judge(FAULTS["lost term"](products(*sparse.arrays), DTYPES[dtype])) is not None


def test_rounding_before_the_bias_is_named():
    trial = linear_trial("bf16", 64, "exact", more=":bias=same")
    result = products(*trial.arrays).sum(-1).astype(BF16) + trial.options["bias"]
    assert next(Judge(trial.call).excuses(result, STRICT)) == "round_twice"


def test_the_pade_sigmoid_needs_the_fast_contract():
    x, w = np.linspace(-30, 30, 4001, dtype=F32)[:, None], np.ones((1, 1), F32)
    result = pade_sigmoid(x).astype(F32)
    assert_correct(result, "linear", x, w, activation="sigmoid", accuracy="fast")
    with pytest.raises(AssertionError, match="approximates the sigmoid"):
        assert_correct(result, "linear", x, w, activation="sigmoid")
    with pytest.raises(AssertionError):
        assert_correct(result + F32.type(1e-5), "linear", x, w, activation="sigmoid", accuracy="fast")


def winograd_tile(x, w):
    """F(4x4, 3x3) on one 6x6 tile, in float32, with the channels summed in order."""

    def evaluation(degree):
        return np.vstack([np.vander([0, 1, -1, 2, -2], degree, increasing=True), np.eye(degree)[-1]])

    a, g, b = (m.astype(F32) for m in (evaluation(4).T, evaluation(3), np.linalg.inv(evaluation(6)).T))
    return a @ ((g @ w @ g.T)[None] * (b @ x @ b.T)[:, None]).cumsum(2)[:, :, -1] @ a.T


@pytest.mark.parametrize("channels", [1, 64, 2048])
def test_the_winograd_bound_holds_and_still_catches_one_lost_term(channels):
    text = f"kg1:conv:f32:mb2ic{channels}oc4_ih6kh3:accuracy=fast:data="
    for data in ("exact", "small", "positive", "subnormal", "huge", "range", "random"):
        trial = build(text + data)
        assert trial.judge(winograd_tile(*trial.arrays)) is None, data
    assert build(text.replace("fast", "strict") + "exact").judge(winograd_tile(*build(text + "exact").arrays))
    trial = build(text + "small")
    x, w = trial.arrays
    w[0, -1, 2, 2] = 0
    assert trial.judge(winograd_tile(x, w)) is not None


def test_non_finite_values_reach_only_their_outputs():
    x, w = np.array([[[1, np.nan, 2, 3]]], F32), np.ones((1, 1, 2), F32)
    assert_correct(np.array([[[np.nan, np.nan, 5]]], F32), "conv", x, w)
    for wrong in ([np.nan, np.nan, np.nan], [np.nan, 2, 5], [np.inf, np.nan, 5]):
        with pytest.raises(AssertionError):
            assert_correct(np.array([[wrong]], F32), "conv", x, w)


def test_padding_times_infinity_may_go_either_way():
    x, w = np.array([[[1, 2]]], F32), np.array([[[np.inf, 1]]], F32)
    for first in (1, np.nan):
        assert_correct(np.array([[[first, np.inf]]], F32), "conv", x, w, padding=[(1, 0)])
    with pytest.raises(AssertionError):
        assert_correct(np.array([[[1, np.nan]]], F32), "conv", x, w, padding=[(1, 0)])


def test_the_first_tie_wins_but_any_nan_may():
    dy = np.ones((1, 1, 1), F32)
    first, last = np.array([[[1, 0, 0]]], F32), np.array([[[0, 0, 1]]], F32)
    for dx in (first, last):
        assert_correct(dx, "max_pool_backward", dy, np.array([[[np.nan, 5, np.nan]]], F32), kernel_size=3)
    with pytest.raises(AssertionError, match="any_tie"):
        assert_correct(last, "max_pool_backward", dy, np.array([[[5, 1, 5]]], F32), kernel_size=3)


def test_the_zero_point_may_come_before_or_after_rounding():
    x, w, options = (
        np.full((1, 1, 1), 5, np.uint8),
        np.ones((1, 1, 1), np.int8),
        {"scale": 0.5, "y_zero_point": 1},
    )
    for value in (3, 4):
        assert_correct(np.full((1, 1, 1), value, np.uint8), "conv_int8", x, w, **options)
    with pytest.raises(AssertionError, match="ties_away"):
        assert_correct(np.full((1, 1, 1), 3, np.uint8), "conv_int8", x, w, scale=0.5)


def test_ordered_data_gets_the_sound_bound():
    x = np.abs(np.random.default_rng(0).standard_normal((4, 20_000))).astype(F32)
    x[:, 10_000:] *= -1
    w = np.ones((1, 20_000), F32)
    assert_correct(serial(products(x, w)), "linear", x, w)


def test_torch_tensors_are_taken_as_they_are():
    torch = pytest.importorskip("torch")
    x, w = (torch.arange(12.0).reshape(3, 4).bfloat16().requires_grad_() for _ in range(2))
    assert_correct((x.float() @ w.float().T).bfloat16(), "linear", x, w)
    with pytest.raises(AssertionError, match=r"y\[0, 0\]"):
        assert_correct((x.float() @ w.float().T + 1).bfloat16(), "linear", x, w)


def test_only_the_reference_may_return_float64():
    workload = Workload(Linear(2, 3, 4), "linear", "f32")
    assert check_function(reference.linear, workload) is None
    assert "must be f32" in check_function(lambda x, w: reference.linear(x, w), workload)


@pytest.mark.parametrize("op", ["conv", "conv_backward_weights"])
def test_a_large_batch_is_judged_in_slices(op, monkeypatch):
    monkeypatch.setattr(call_module, "_PIECE_ELEMENTS", 2**14)
    trial = build(f"kg1:{op}:f32:mb256ic8oc8_ih16kh3ph1:data=exact")
    result = getattr(reference, op)(*trial.arrays, **trial.options).astype(F32)
    tracemalloc.start()
    assert trial.judge(result) is None
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < trial.arrays[0].nbytes
    result[-1, 1, 2, 0] += 1
    assert f"[{len(result) - 1}, 1, 2, 0]" in trial.judge(result)


@pytest.mark.parametrize("gradient", [np.nan, np.inf, -np.inf])
def test_either_nan_of_a_window_may_take_a_gradient_that_is_not_finite(gradient):
    x, dy = np.float32([[[np.nan, np.nan, 1, 2]]]), np.float32([[[gradient, gradient]]])
    for dx in ([gradient, 0, 0, gradient], [0, gradient, 0, gradient]):
        assert_correct(np.float32([[dx]]), "max_pool_backward", dy, x, kernel_size=2)
    with pytest.raises(AssertionError):  # the second window leaves no choice
        assert_correct(np.float32([[[gradient, 0, gradient, 0]]]), "max_pool_backward", dy, x, kernel_size=2)
