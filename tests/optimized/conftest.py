from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import kernelgate
from kernelgate.oracle import check_function
from kernelgate.problems import PRIMITIVES, Workload, parse_descriptor


@pytest.fixture(params=kernelgate.instruction_sets())
def isa(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def workload():
    def make(op, descriptor, dtype="f32", layout="channels_last", **options):
        return Workload(
            parse_descriptor(descriptor, PRIMITIVES[op])[0], op, dtype, layout, tuple(options.items())
        )

    return make


@pytest.fixture
def gate():
    """Checks a workload on exact and random data, with poisoned scratch."""

    def check(workload, threads=3, force=None, contract="strict"):
        force = replace(force or kernelgate.Force(), poison=True)
        function = partial(getattr(kernelgate, workload.op), threads=threads, force=force)
        assert check_function(function, workload, contract=contract) is None

    return check
