"""Each primitive on a tensor above 2^31 elements. Needs about 7 GB: set KERNELGATE_HUGE=1."""

import os

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelgate
from kernelgate import reference

pytestmark = pytest.mark.skipif(not os.environ.get("KERNELGATE_HUGE"), reason="set KERNELGATE_HUGE=1")

SHAPE = (2**11 + 8, 16, 256, 256)
SAMPLED = [0, 2**10 + 1, 2**11 - 1, 2**11, SHAPE[0] - 1]  # images on either side of 2^31 bytes and elements


def sparse(dtype, seed, last):
    """Zero but for the sampled images, so that sums over the batch need only those."""
    n, c, h, w = SHAPE
    array = np.zeros((n, h, w, c), dtype).transpose(0, 3, 1, 2) if last else np.zeros(SHAPE, dtype)
    array[SAMPLED] = np.random.default_rng(seed).integers(-2, 3, (len(SAMPLED), c, h, w))
    return array


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("op", kernelgate.problems.PRIMITIVES)
def test_sampled_outputs(rng, op, last):
    dtype = np.int8 if op == "conv_int8" else bfloat16
    x, w = sparse(dtype, 1, last), rng.integers(-2, 3, (16, 16, 1, 2)).astype(dtype)
    window = {"stride": 1, "padding": ((0, 0), (1, 0))}
    pool = window | {"kernel_size": (1, 2)}
    rows = x.transpose(0, 2, 3, 1).reshape(len(x), -1) if last else x.reshape(len(x), -1)
    data, fixed, options = {
        "conv": lambda: ([x], [w], window),
        "conv_int8": lambda: ([x], [w], window | {"scale": 1.0}),
        "conv_backward_data": lambda: ([x], [w], window | {"input_shape": SHAPE}),
        "conv_backward_weights": lambda: ([x, sparse(dtype, 2, last)], [], pool),
        "conv_backward_bias": lambda: ([x], [], {}),
        "max_pool": lambda: ([x], [], pool),
        "max_pool_backward": lambda: ([sparse(dtype, 2, last), x], [], pool),
        "avg_pool": lambda: ([x], [], pool),
        "avg_pool_backward": lambda: ([x], [], pool | {"input_shape": SHAPE}),
        "linear": lambda: ([rows], [rows[SAMPLED]], {}),
    }[op]()
    result = getattr(kernelgate, op)(*data, *fixed, **options)
    if "input_shape" in options:
        options["input_shape"] = (len(SAMPLED), *SHAPE[1:])
    expected = getattr(reference, op)(*(array[SAMPLED] for array in data), *fixed, **options)
    sampled = result if op in ("conv_backward_weights", "conv_backward_bias") else result[SAMPLED]
    assert np.array_equal(sampled, expected.astype(dtype))
