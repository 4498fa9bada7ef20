"""Each model of a rival passes right kernels, and sees and misses what its rule implies."""

import numpy as np
import pytest

from corpus.calls import Call
from corpus.faults import FAULTS
from corpus.kernels import Kernel
from corpus.rivals import RIVALS
from corpus.rivals.benchdnn import ranges_and_density
from kernelgate.problems import parse_descriptor

EVERYONE = {rule.name for rule in RIVALS}


@pytest.mark.parametrize(
    ("name", "catchers"),
    [
        ("negative_padding_clamped", EVERYONE),
        ("broadcast_axis_visited_once", EVERYONE),
        ("tail_store_runs_past_output", {"ggml"}),
        ("weights_flipped_in_place", {"assert_close", "allclose 1e-2"}),
        ("old_output_times_zero", {"assert_close", "allclose 1e-2", "benchdnn"}),
        ("maximum_ignores_nan", {"TOSA"}),
        ("depthwise_reads_unsigned_as_signed", EVERYONE - {"benchdnn"}),
        ("weights_packed_as_brain_float", EVERYONE - {"benchdnn", "ggml"}),
    ],
)
def test_who_catches(name, catchers):
    fault, caught = FAULTS[name], set()
    for rule in RIVALS:
        with np.errstate(all="ignore"):
            tests = list(rule.tests(fault, seed=0))
            if rule.name != "assert_close":  # which may reject a right f32 sum
                assert rule.passes(getattr(Kernel(), fault.witness.op), tests), rule.name
            if not rule.passes(getattr(fault.kernel(), fault.witness.op), tests):
                caught.add(rule.name)
    assert caught == catchers


@pytest.mark.parametrize(("dtype", "safe_terms"), [("f32", 16384), ("f16", 256), ("bf16", 16)])
def test_benchdnn_thins_data_to_the_terms_that_fit(dtype, safe_terms):
    call = Call("conv", parse_descriptor("mb1ic4096oc1_ih3kh3")[0], dtype)
    assert ranges_and_density(call)[1] == safe_terms / (4096 * 9)
