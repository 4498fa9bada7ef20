"""What cannot be bounded is an error that names the user's line."""

import math

import numpy as np
import pytest
from derived_harness import F32, derive

from kernelgate.oracle.errors import GateError

X = np.array([[1, 1], [2, 3]], F32)
REFUSED = {
    "no rule bounds the error of fft": lambda x: np.fft.fft(x),
    "no rule bounds the error of .view": lambda x: x.view(np.int32),
    "sum with these arguments": lambda x: x.sum(initial=3),
    "would drop its error; keep": lambda x: np.asarray(x),
    "would drop its": lambda x: np.array([x[0], x[1]]),
    "would drop": lambda x: x * math.exp(x[0, 0]),
    "plain array or number": lambda x: x * x[0, 0].item(),
    "becomes a plain array": lambda x: np.zeros((2, 2)).__setitem__(0, x[0]),
    "becomes a plain": lambda x: np.zeros((2, 2)).__setitem__((0, 0), x[0, 0]),
    "writes into a plain array": lambda x: np.zeros((2, 2)).__iadd__(x),
    "a branch depends on a near-tie": lambda x: x if x[0, 0] * 0.1 > x[0, 1] * 0.1 else -x,
    "an index depends on a near-tie": lambda x: x[(x * 0.1).argmax(-1)],
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_error_names_the_line(message):
    reference = REFUSED[message]
    with pytest.raises(GateError, match=f"test_refusals.py:{reference.__code__.co_firstlineno}: .*{message}"):
        derive(reference, (X,), X).admissible(frozenset())


def test_a_result_of_another_shape_is_refused():
    with pytest.raises(GateError, match=r"test_refusals.py:\d+: .*shape \(2,\), but its signature says"):
        derive(lambda x: x.sum(0), (X,), X).admissible(frozenset())


def test_a_clear_comparison_may_steer_the_reference():
    allowed = derive(lambda x: x if (x * 0.1).max() > 0 else -x, (X,), X).admissible(frozenset())[0]
    assert allowed.admits(X).all()
