"""The transformer corpus: its right kernels are right, its faults are real, and its rivals are fair."""

import inspect
from collections import Counter

import numpy as np
import pytest

from corpus import faults, kernels
from corpus.transformers import FAULTS, OPERATIONS, RIGHT_KERNELS
from corpus.transformers.calls import SCALED_FORMATS, Call
from corpus.transformers.comparison import ask_rivals
from corpus.transformers.rivals import RIVALS, Sample, distance, magnitude
from kernelgate import reference
from kernelgate.problems import DTYPES


def draw_call(op, rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def some(**options):
        return {name: value for name, value in options.items() if rng.random() < 0.4}

    dtype, depth = pick("f32", "bf16", "f16"), pick(0, 1, 33, 300)
    if "attention" in op:
        sizes = (
            pick(0, 1, 2, 2),
            *pick((1, 1), (6, 2)),
            pick(0, 1, 9, 140),
            pick(0, 1, 70, 300),
            pick(1, 16),
        )
        options = some(scale=-0.3, causal=True, align="bottom_right", softcap=2.0, lengths=True)
        options |= some(window=pick((3, 0), (70, None), (None, 2)), **{pick("mask", "boolean_mask"): True})
        return Call(op, sizes, dtype, options | (some(return_lse=True) if op == "attention" else {}))
    if op == "scaled_matmul":
        return Call(
            op, (pick(0, 3, 5), depth, 7), pick(*SCALED_FORMATS), {"block": pick("tensor", "row", 16, 32)}
        )
    if "matmul" in op or "linear" in op:
        options = {}
        if op == "matmul":
            activation = pick("relu", "sigmoid", "gelu", "gelu_tanh", "silu")
            options = some(
                bias=True, alpha=0.3, add=True, beta=pick(0, -2), activation=activation, clamp=(0, 2)
            )
        if op == "quantized_linear":
            options = some(bias=True, zero_points=True) | {"bits": pick(4, 8), "group_size": pick(16, 128)}
        return Call(op, (*pick((), (2,)), pick(0, 3, 5), depth, 7), dtype, options)
    options = {"eps": 1e-3} | (some(bias=True) if "layer" in op else {}) if "norm" in op else {}
    return Call(op, (*pick((), (0,), (3,), (2, 35)), pick(1, 17, 1100)), dtype, options)


def draw_sample(op, rng):
    call = draw_call(op, rng)
    return Sample(call, call.operands(lambda role, shape, _: call.ordinary(rng, role, shape)))


def errors(kernel, sample):
    """The largest in each output."""
    pairs = zip(sample.run(kernel), sample.exact, strict=True)
    return np.array([distance(got, exact).max(initial=0) for got, exact in pairs])


@pytest.mark.parametrize("op", OPERATIONS)
def test_right_kernels_match_the_reference(op):
    rng = np.random.default_rng(0)
    for _ in range(40 if "attention" in op else 20):
        sample = draw_sample(op, rng)
        call = sample.call
        dtype, tolerance = (
            DTYPES.get(call.dtype, np.float32),
            {"bf16": 3e-2, "f16": 4e-3}.get(call.dtype, 5e-5),
        )
        for name, kernel in RIGHT_KERNELS.items():
            for index, (got, exact) in enumerate(zip(sample.run(kernel()), sample.exact, strict=True)):
                is_lse = op == "attention" and index == 1
                assert (got.shape, got.dtype) == (exact.shape, np.float32 if is_lse else dtype), (name, call)
                limit = tolerance * magnitude(exact).max(initial=1)
                assert distance(got, exact).max(initial=0) <= limit, (name, call)


@pytest.mark.parametrize("op", OPERATIONS)
def test_kernels_have_the_signatures_of_the_reference(op):
    def parameters(owner):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(getattr(owner, op)).parameters.values()
        ]

    assert parameters(RIGHT_KERNELS["two_pass"]()) == parameters(reference)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_errs_more_than_any_right_kernel(name):
    fault = FAULTS[name]
    sample, kernel = Sample(fault.witness, fault.witness_operands()), fault.kernel()
    right = {label: errors(kind(), sample) for label, kind in RIGHT_KERNELS.items()}
    worst = np.max(list(right.values()), axis=0)
    assert (worst <= [0.05 * magnitude(exact).max(initial=1) for exact in sample.exact]).all()
    sample.run(kernel)  # state that outlives a call shows in the second
    wrong = errors(kernel, sample)
    assert ((wrong > 1.5 * right[fault.origin]) & (wrong > worst)).any()


def test_faults_cover_every_operation_and_class():
    assert {fault.witness.op for fault in FAULTS.values()} == set(OPERATIONS)
    assert min(Counter(fault.category for fault in FAULTS.values()).values()) >= 4
    assert len({fault.description for fault in FAULTS.values()}) == len(FAULTS) >= 64
    assert not any("\n" in fault.description for fault in FAULTS.values())


def test_names_are_not_those_of_the_other_corpus():
    assert not {*FAULTS, *RIGHT_KERNELS} & {*faults.FAULTS, *kernels.RIGHT_KERNELS}


@pytest.mark.parametrize("name", ["high_nibble_first", "zero_limit_means_none", "norm_weight_assumed_dense"])
def test_rivals_catch_a_gross_fault_and_pass_right_kernels(name):
    verdicts = ask_rivals(name, seed=0, draws=2)
    assert len(verdicts) == 4 * len(RIVALS)
    assert [verdict for verdict in verdicts if verdict.rejected != (verdict.kernel == name)] == []


@pytest.mark.parametrize("name", FAULTS)
def test_fault_gives_results_of_the_right_shape_on_any_call(name):
    """A fault that raised by accident would be caught for the wrong reason."""
    fault, rng = FAULTS[name], np.random.default_rng(1)
    for _ in range(12):
        sample = draw_sample(fault.witness.op, rng)
        assert [(y.shape, y.dtype) for y in sample.run(fault.kernel())] == [
            (y.shape, y.dtype) for y in sample.run(RIGHT_KERNELS[fault.origin]())
        ]
