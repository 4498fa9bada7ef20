"""Each planted fault is real: on its witness, it differs from a kernel on which all right ones agree."""

from collections import Counter

import numpy as np
import pytest

from corpus.faults import FAULTS
from corpus.kernels import RIGHT_KERNELS
from corpus.trials import KernelDied, isolated, poison, run
from kernelgate.problems import PRIMITIVES

REPEATS = 2000  # a race of one in 50 is then missed once in 10^17 runs


def agree(a, b):
    """Up to the few float32 roundings by which averages and sigmoids may differ."""
    if a.inputs_changed or a.overrun or a.underrun:
        return False
    for left, right in zip(a.results, b.results, strict=True):
        if (left.shape, left.dtype) != (right.shape, right.dtype):
            return False
        slack = 1e-6 * np.abs(right[np.isfinite(right)]).max(initial=0) if right.dtype == np.float32 else 0
        if not np.allclose(left.astype(float), right.astype(float), rtol=0, atol=slack, equal_nan=True):
            return False
    return True


def outcome(kernel, fault, operands):
    return run(getattr(kernel, fault.witness.op), fault.witness, operands, poison(fault.witness))


@pytest.mark.parametrize("name", FAULTS)
def test_fault_differs_from_its_origin(name):
    fault = FAULTS[name]
    operands = fault.witness_operands()
    # A second set of values shows state that outlives a call.
    draws = [operands, {role: np.flip(array) for role, array in operands.items()}]
    expected = [outcome(RIGHT_KERNELS[fault.origin](), fault, draw) for draw in draws]
    assert all(agree(right, right) for right in expected)

    def differs():
        kernel = fault.kernel()
        return any(not agree(outcome(kernel, fault, draws[i % 2]), expected[i % 2]) for i in range(REPEATS))

    if name in DEATHS:
        with pytest.raises(KernelDied, match=DEATHS[name]):
            isolated(differs, timeout=1 if DEATHS[name] == "hang" else 60)
    else:
        assert isolated(differs, timeout=60)


DEATHS = {
    "extra_window": "broadcast",
    "drop_rule_forgets_padding": "broadcast",
    "empty_batch_divides_by_zero": "ZeroDivisionError",
    "aligned_load_on_any_pointer": "crash",
    "tail_load_reads_past_weights": "crash",
    "border_load_reads_before_input": "crash",
    "batch_list_overflows": "crash",
    "scratch_underrun_aborts_later": "crash",
    "idle_threads_skip_barrier": "hang",
}


@pytest.mark.parametrize("name", FAULTS)
def test_right_kernels_agree_on_the_witness(name):
    fault = FAULTS[name]
    operands = fault.witness_operands()
    expected = outcome(RIGHT_KERNELS[fault.origin](), fault, operands)
    for right, kernel in RIGHT_KERNELS.items():
        assert agree(outcome(kernel(), fault, operands), expected), right


def test_faults_cover_every_primitive_and_class():
    assert {fault.witness.op for fault in FAULTS.values()} == set(PRIMITIVES)
    assert min(Counter(fault.category for fault in FAULTS.values()).values()) >= 4
    assert len({fault.description for fault in FAULTS.values()}) == len(FAULTS) >= 70
