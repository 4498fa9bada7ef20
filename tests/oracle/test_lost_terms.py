"""Whatever its contract, a listed problem gets data on which one lost term fails."""

from types import SimpleNamespace

import numpy as np
import pytest

import kernelgate
from kernelgate import reference
from kernelgate.oracle.bounds.contracts import ALLOWANCES


def backend(op, dtype, contract, loses_a_term):
    def linear(x, w):
        kept = x.shape[1] - loses_a_term
        return (x[:, :kept].astype(np.float32) @ w[:, :kept].astype(np.float32).T).astype(x.dtype)

    def conv(x, w):
        w = w.copy()
        w[:, -1, -1, -1] *= not loses_a_term
        return reference.conv(x, w).astype(x.dtype) if op == "conv" else reference.conv_int8(x, w)

    def avg_pool(x, kernel_size, stride):
        x = x.copy()
        x[:, :, -1, -1] *= not loses_a_term
        return reference.avg_pool(x, kernel_size=kernel_size, stride=stride).astype(x.dtype)

    function = {"linear": linear, "avg_pool": avg_pool}.get(op, conv)
    return SimpleNamespace(**{op: kernelgate.supports(dtypes=[dtype], contract=contract)(function)})


PROBLEMS = {
    "linear": "mb16ic4096oc16",
    "conv": "mb2ic256oc8_ih8kh3ph0",
    "conv_int8": "mb2ic256oc8_ih8kh3ph0",
    "avg_pool": "mb2ic16_ih32kh32ph0",
}
# Each contract, on an operation whose bound it widens.
CONTRACTS = dict.fromkeys(ALLOWANCES, "linear") | {
    "winograd": "conv", "fft": "conv", "fast": "conv", "prescale": "avg_pool",
    "float_accumulate": "conv_int8", "saturate_pairs": "conv_int8", "fixed_point": "conv_int8",
}  # fmt: skip
NARROW = {"f16_accumulate": "f16", "bf16_accumulate": "bf16", "truncate": "bf16", "round_twice": "bf16"}
NARROW |= {"ties_up": "bf16", "ties_away": "bf16"}


@pytest.mark.parametrize("contract", CONTRACTS)
def test_a_lost_term_fails_under_every_contract(search, contract):
    op = CONTRACTS[contract]
    dtype = "u8" if op == "conv_int8" else NARROW.get(contract, "f32")
    report = search(backend(op, dtype, contract, True), shapes=PROBLEMS[op], shrink=False, max_findings=1)
    assert [finding.kind for finding in report.findings] == ["wrong"]


@pytest.mark.parametrize("op", PROBLEMS)
def test_the_same_kernels_pass_with_all_their_terms(search, op):
    dtype, contract = ("u8", "saturate_pairs") if op == "conv_int8" else ("f32", "bf16_accumulate")
    assert search(backend(op, dtype, contract, False), shapes=PROBLEMS[op]).passed


@pytest.mark.parametrize("contract", ["strict", "bf16_accumulate"])
def test_a_term_lost_only_in_long_sums_is_not_put_down_to_bf16(search, kernel, contract):
    lines = "if c >= 1024: y = x[:, :-1].astype('f') @ w[:, :-1].astype('f').T"
    report = search(
        kernel(lines, dtypes=["bf16"], contract=contract), shapes="mb16ic14336oc64", max_findings=1
    )
    assert [(finding.kind, finding.cause) for finding in report.findings] == [("wrong", None)]
    assert "contract=" not in report.findings[0].message


@pytest.mark.parametrize("seed", range(3))
def test_a_few_outputs_hide_no_term_by_luck(search, seed):
    assert search(
        backend("linear", "f32", "bf16_accumulate", True), shapes="mb1ic16384oc2", seed=seed
    ).findings


def test_a_search_under_a_loose_contract_sees_a_term_of_a_long_sum(first, kernel):
    lines = "if c > 2048: y -= x[:, -1:].astype('f') @ w[:, -1:].astype('f').T"
    assert first(kernel(lines, dtypes=["bf16"], contract="bf16_accumulate"), cases=1000).kind == "wrong"


@pytest.mark.parametrize(
    "wrong",
    [
        lambda taps: taps[..., :-1].max(2),
        lambda taps: taps[..., 1:].max(2),
        lambda taps: taps.max(2, initial=0),
    ],
)
def test_a_listed_maximum_needs_every_tap_and_no_other_value(search, wrong):
    @kernelgate.supports(dtypes=["f32"])
    def max_pool(x, kernel_size, stride):
        return wrong(x.reshape(*x.shape[:2], -1))[..., None, None]

    assert search(SimpleNamespace(max_pool=max_pool), shapes="mb1ic2ih14kh14sh14").findings
