"""The contracts for tensor cores, against a model of Hopper's."""

import ml_dtypes
import numpy as np
import pytest

from corpus import tensor_cores
from corpus.tensor_cores import Hopper
from kernelgate import assert_correct, verify
from kernelgate.oracle import build


def test_right_kernels_pass_under_one_contract_each():
    report = verify(tensor_cores, seed=0, cases=96, jobs=1, saved=None)
    assert report.passed
    assert {row.contract for row in report.rows} == {"tf32", "tensor_core", "hopper_fp8_128"}


def fp8_verdict(kernel, contract, settings):
    trial = build(f"kg1:scaled_matmul:f32:m=4,k=8192,n=4:{settings}", contract)
    return trial.judge(kernel(*trial.arrays, **trial.options))


def test_the_interval_of_fp8_sums_is_part_of_the_contract():
    promoting, never = Hopper(128).scaled_matmul, Hopper(2**20).scaled_matmul
    assert fp8_verdict(promoting, "strict", "data=positive")
    assert fp8_verdict(promoting, "hopper_fp8_128", "data=positive") is None
    assert fp8_verdict(never, "hopper_fp8_128", "data=positive")
    assert fp8_verdict(never, "hopper_fp8", "data=positive") is None


@pytest.mark.parametrize("contract", ["hopper_fp8_128", "hopper_fp8"])
def test_a_lost_fp8_term_still_fails(contract):
    def short(a, b, *scales, block):
        return Hopper().scaled_matmul(a[:, 1:], b[1:], *scales, block=block)

    assert fp8_verdict(Hopper().scaled_matmul, contract, "data=unit") is None
    assert fp8_verdict(short, contract, "data=unit")


def test_a_subnormal_factor_is_aligned_as_the_least_normal():
    a, b = np.full((1, 32), 0.017, np.float32), np.full((32, 1), 0.017, np.float32)
    a[0, 0], b[0, 0] = 2.0**-9, 448
    operands = *(x.astype(ml_dtypes.float8_e4m3fn) for x in (a, b)), *[np.ones((1, 1), np.float32)] * 2
    y = Hopper().scaled_matmul(*operands, block="tensor")
    assert y[0, 0] == 0.875  # every other product is cut away
    assert_correct(y, "scaled_matmul", *operands, block="tensor", contract="hopper_fp8_128")
