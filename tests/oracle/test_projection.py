"""A large sum of products is checked through a random projection, which must miss no wrong output."""

import numpy as np
import pytest

from kernelgate import reference
from kernelgate.oracle import build

LAYER = "mb2ic48oc80_ih18kh3ph1"
PROBLEMS = dict.fromkeys(("conv", "conv_backward_data", "conv_backward_weights"), LAYER)
PROBLEMS["linear"] = "mb200ic400oc300"


@pytest.mark.parametrize("data", ["exact", "small", "random"])
@pytest.mark.parametrize("op", PROBLEMS)
def test_one_wrong_output_fails_wherever_it_is(op, data):
    trial = build(f"kg1:{op}:f32:{PROBLEMS[op]}:data={data}")
    right = getattr(reference, op)(*trial.arrays, **trial.options).astype(np.float32)
    bound = trial.call.operation.bound(trial.call, right.size)
    assert bound.shortcut(right) is not None
    assert trial.judge(right) is None
    errors = [bound.typical_term, np.nan, np.inf] + [trial.call.quantum] * (data != "random")
    random = np.random.default_rng(0)
    for number, position in enumerate([0, right.size - 1, *random.integers(right.size, size=10)]):
        wrong = right.copy()
        wrong.flat[position] += errors[number % len(errors)]
        index = ", ".join(map(str, np.unravel_index(position, right.shape)))
        message = trial.judge(wrong) or ""
        assert message.startswith("1 of")
        assert f"[{index}]" in message


@pytest.mark.parametrize("data", ["exact", "random"])
def test_errors_that_cancel_in_a_plain_sum_fail(data):
    trial = build(f"kg1:linear:f32:{PROBLEMS['linear']}:data={data}")
    result = reference.linear(*trial.arrays).astype(np.float32)
    result[77, [101, 102]] = result[77, [102, 101]]
    assert trial.judge(result).startswith("2 of")


def test_an_error_of_one_ulp_fails_on_exact_data():
    trial = build(f"kg1:linear:f32:{PROBLEMS['linear']}:data=small")
    result = reference.linear(*trial.arrays).astype(np.float32)
    result.flat[np.abs(result).argmin()] += np.spacing(np.abs(result).min())
    assert trial.judge(result).startswith("1 of")
