import pytest

from kernelgate.oracle.isolation.pace import Pace


@pytest.mark.parametrize(("slow_calls", "scales_down"), [(1, False), (10, True)])
def test_only_a_kernel_that_is_often_slow_gets_smaller_problems(slow_calls, scales_down):
    pace = Pace()
    for seconds in [1e-4] * 2 + [0.1] * slow_calls + [5e-4] * 15:
        pace.record(1000, seconds)
    assert (pace.effort < 1) == scales_down
