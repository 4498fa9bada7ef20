"""The cases of an operation that has a signature."""

import hashlib
from random import Random

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelgate
from kernelgate import Input, Output, operation
from kernelgate.oracle import Case, Inconclusive, build
from kernelgate.oracle.cases.grammar import draw_case, large_kinds
from kernelgate.oracle.cases.signature import capability_of
from kernelgate.oracle.cases.strategies import cases
from kernelgate.oracle.generic import bound
from kernelgate.oracle.generic.geometry import MOST_DRAWN
from kernelgate.oracle.generic.values import CHANGES
from kernelgate.oracle.model.capability import Capability
from kernelgate.oracle.model.choices import Choices


def drawn(op, count, function=None, large=None):
    capability = capability_of(op, function) if function else Capability.complete(op)
    choose = Choices(Random(0).randrange)
    return [draw_case(choose, capability, capability.dtypes, large=large) for _ in range(count)]


@operation(
    "... m k1, ... k1 n, bias: n -> y: ... m n, total: ... m",
    options={
        "alpha": st.floats(0.25, 4),
        "clamp": [None, (-1.0, 1.5)],
        "mode": ["a b", "1"],
        "totals": [False, True],
    },
    inputs={
        "a": Input(broadcast="..."),
        "b": Input(broadcast="..."),
        "bias": Input(dtype="f32", broadcast=True),
    },
    outputs={"total": Output(dtype="f32", option="totals")},
    independent="m",
)
def product(a, b, bias=None, *, alpha=1.0, clamp=None, mode="1", totals=False):
    y = alpha * (a @ b) + (0 if bias is None else bias)
    y = np.clip(y, *clamp) if clamp else y
    return (y, y.sum(-1)) if totals else y


@np.errstate(all="ignore")
def kernel(a, b, bias=None, *, alpha=1.0, clamp=None, mode="1", totals=False):
    result = product(a.astype("f"), b.astype("f"), bias, alpha=np.float32(alpha), clamp=clamp, totals=totals)
    return (result[0].astype(a.dtype), result[1]) if totals else result.astype(a.dtype)


def test_a_case_survives_its_text_and_a_right_kernel_passes():
    every = drawn(product, 120, kernel)
    for case in every:
        assert len(str(case).split()) == 1
        assert Case.parse(str(case), product) == case
        trial = build(str(case), op=product)
        assert trial.judge(kernel(*trial.arrays, **trial.options)) is None, case
    assert any(case.call().arrays["a"].shape[:-2] != case.call().arrays["b"].shape[:-2] for case in every)
    options = [case.call().options for case in every]
    assert {each["mode"] for each in options} == {"a b", "1"}
    assert {each["clamp"] for each in options} == {None, (-1.0, 1.5)}
    assert len({each["alpha"] for each in options}) > 40
    assert {case.call().arrays["a"].ndim for case in every} == {2, 3, 4, 5}


@settings(max_examples=5, derandomize=True, database=None, deadline=None)
@given(cases(product, function=kernel))
def test_hypothesis_draws_cases(case):
    trial = build(case)
    assert trial.judge(kernel(*trial.arrays, **trial.options)) is None


def test_supports_narrows_sizes_and_options():
    @kernelgate.supports(
        k1=[3, 50], n=range(10, 2**31, 3), multiple_of={"n": 4}, batch_axes=1, alpha=2.0, extreme=False
    )
    def narrow(a, b, *, alpha): ...

    for case in drawn(product, 100, narrow):
        a, b = (call := case.call()).arrays.values()
        assert (a.ndim, b.shape[2] % 12, call.options["alpha"], call.options["clamp"]) == (3, 4, 2.0, None)
        assert a.shape[2] in (3, 50)
        assert case["special"] or np.abs(a).max() < 600


def test_sizes_lie_at_the_edges_of_tiles():
    assert {1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129} <= {
        each.sizes["n"] for each in drawn(product, 1500)
    }


def test_large_problems_are_long_but_fit_in_memory():
    geometry, kinds = product.operation.geometry, large_kinds(Capability.complete(product))
    large = [case for kind in kinds for case in drawn(product, 6, large=kind)]
    assert all(geometry.held(case.sizes) <= MOST_DRAWN for case in large)
    assert all(max(case.sizes[name] for case in large) == 131_072 for name in ("m", "k1", "n"))
    assert any(min(case.sizes[name] for name in ("m", "k1", "n")) >= 128 for case in large)


def test_bits_are_the_same_everywhere():
    digest = hashlib.sha256()
    for dtype in ("f32", "bf16", "f16"):
        for change in CHANGES:
            text = f"kg1:product:{dtype}:m=5,k1=9,n=2:a.values={change}:seed=7"
            digest.update(b"".join(each.tobytes() for each in build(text, op=product).arrays))
    assert digest.hexdigest()[:16] == "81ab5cbd923e43d5"


def test_inputs_hold_what_they_declare():
    @operation(
        "n, n, n, rows, rows, rows n, rows -> n",
        inputs={
            "x": "positive",
            "unit": Input(between=(0.1, 0.7)),
            "wide": Input(dtype="f32", finite=True),
            "labels": Input(index="n", sometimes=(-100,), dtype="s64"),
            "lengths": Input(length="n 2"),
            "mask": "bool",
            "total": Input(dtype="f32", saved=lambda draw: draw.arrays["mask"].sum(-1)),
        },
    )
    def held(x, unit, wide, labels, lengths, mask, total=None):
        return x

    calls = [case.call() for case in drawn(held, 150)]
    for arrays in (call.arrays for call in calls):
        x, unit, labels = arrays["x"].astype("f"), arrays["unit"].astype("d"), arrays["labels"]
        assert ((x > 0) & np.isfinite(x) & (unit >= 0.1) & (unit <= 0.7) & np.isfinite(arrays["wide"])).all()
        assert ((labels == -100) | (labels >= 0) & (labels < len(x))).all()
        assert ((arrays["lengths"] >= 1) & (arrays["lengths"] <= 2 * len(x))).all()
        assert (arrays["wide"].dtype, labels.dtype, arrays["mask"].dtype) == (np.float32, np.int64, bool)
        assert "total" not in arrays or (arrays["total"] == arrays["mask"].sum(-1)).all()
    assert any((call.arrays["labels"] == -100).any() for call in calls)
    assert any("total" in call.arrays for call in calls)
    unnamed = drawn(held, 20, lambda x, unit, wide, labels, lengths, mask, **options: x)
    assert not any("total" in case.call().arrays for case in unnamed)


def test_formats_and_shapes_may_follow_options():
    def ones(draw):
        draw.arrays["scales"] = 1

    @operation(
        "n, blocks -> n",
        options={"block": ["tensor", 16, 32]},
        variants={"format": ["float8_e4m3fn", "float4_e2m1fn"]},
        sizes={"blocks": lambda n, block: 1 if block == "tensor" else -(-n // block)},
        inputs={"codes": Input(dtype=lambda options: options["format"]), "scales": "float8_e8m0fnu"},
        outputs={"output": "f32"},
        data={"ones": ones},
    )
    def unpack(codes, scales, *, block):
        return codes * scales[np.arange(len(codes)) // (len(codes) if block == "tensor" else block)]

    seen = set()
    for case in drawn(unpack, 60, unpack.reference):
        trial = build(case)
        assert trial.judge(unpack(*(each.astype("f") for each in trial.arrays), **trial.options)) is None
        assert case["data"] != "ones" or (trial.arrays[1] == 1).all()
        seen |= {trial.options["block"], trial.arrays[0].dtype.type, case["data"]}
    assert seen > {"tensor", 16, 32, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn, "ones"}
    narrow = kernelgate.supports(block=32, format="float4_e2m1fn")(lambda codes, scales, *, block: None)
    assert {(case["block"], case["format"]) for case in drawn(unpack, 20, narrow)} == {
        ("32", "float4_e2m1fn")
    }


def test_a_call_that_is_cut_into_pieces_is_judged_the_same(monkeypatch):
    monkeypatch.setattr(bound, "MOST_HELD", 200)
    trial = build("kg1:product:f32:axis0=3,m=11,k1=7,n=5,bias.ones=1:bias=1:totals=True", op=product)
    y, total = kernel(*trial.arrays, **trial.options)
    assert trial.judge((y, total)) is None
    total[2, 9] += 0.01
    assert "1 of 33 values wrong: total[2, 9]" in trial.judge((y, total))


def test_assert_correct_solves_the_sizes():
    a, b = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((2, 5, 70), (2, 70, 3)))
    kernelgate.assert_correct(kernel(a, b, b[0, 0, :1], alpha=9.0), product, a, b, b[0, 0, :1], alpha=9.0)
    with pytest.raises(AssertionError, match="product: 30 of 30 values wrong"):
        kernelgate.assert_correct(kernel(a[..., 1:], b[:, 1:]), product, a, b)
    with pytest.raises(ValueError, match=r'b has shape \(2, 69, 3\), which is not "\.\.\. k1 n"'):
        kernelgate.assert_correct(a, product, a, b[:, 1:])


def test_assert_kernel_brings_its_own_data():
    a, b = np.zeros((5, 300), np.float16), np.zeros((300, 3), np.float16)
    kernelgate.assert_kernel(kernel, product, a, b, clamp=(-9, 9))
    with pytest.raises(AssertionError, match="case: kg1:product:f16:m=5,k1=300,n=3"):
        kernelgate.assert_kernel(lambda a, b: kernel(a[:, 1:], b[1:]), product, a, b)


def test_a_bound_that_admits_anything_proves_nothing():
    cancels, x = operation("n -> n", name="cancels")(lambda x: x * 1.1 + 1e30 - 1e30), np.ones(9, np.float32)
    with pytest.raises(Inconclusive):
        kernelgate.assert_correct(0 * x, cancels, x)
    with pytest.raises(Inconclusive):
        kernelgate.assert_kernel(np.zeros_like, cancels, x)
