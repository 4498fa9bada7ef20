import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelgate
from kernelgate import pack, reference


def integers(rng, *shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def test_results_follow_the_input(rng):
    x, w = integers(rng, 2, 5, 6, 7), integers(rng, 4, 5, 3, 3)
    assert kernelgate.conv(x, w).flags.c_contiguous
    for y in (kernelgate.conv(channels_last(x), w), kernelgate.avg_pool(channels_last(x), kernel_size=2)):
        assert np.moveaxis(y, 1, -1).flags.c_contiguous


def test_stored_orders(rng):
    image, matrix = integers(rng, 2, 19, 3, 4), integers(rng, 8, 12)
    assert pack(image, "nChw16c").data[1, 1, 2, 3, 2] == image[1, 18, 2, 3]
    assert np.array_equal(pack(matrix, "NCNC", (4, 6)).data[1, 1], matrix[4:, 6:])
    assert np.array_equal(pack(matrix, "KCCK", (4, 6)).data[1, 1], matrix[4:, 6:].T)
    assert np.array_equal(pack(matrix.astype(bfloat16), "KCCK", (4, 6)).data[1, 1, 2], matrix[4:, 10:])
    assert np.array_equal(pack(image, "KCRSck", (2, 8)).data[0, 1, 2, 3], image[:, 8:16, 2, 3].T)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_padded_channels_end_as_zero(rng, isa, dtype):
    x = integers(rng, 2, 19, 6, 6, dtype=dtype)
    out = pack(np.zeros((2, 19, 3, 3), dtype), "nChw16c")
    out.data[...] = np.nan
    options = {"kernel_size": 2, "activation": "sigmoid"}
    y = kernelgate.max_pool(pack(x, "nChw16c"), **options, out=out, force=kernelgate.Force(isa=isa))
    assert not out.data[:, 1, ..., 3:].any()
    kernelgate.assert_correct(y.unpack(), "max_pool", x, **options)


@pytest.mark.parametrize(
    ("layout", "order"), [("RSCK", (2, 3, 1, 0)), ("KRSC", (0, 2, 3, 1)), ("KCRSck", None)]
)
def test_weight_gradient_layouts(rng, layout, order):
    x, dy = integers(rng, 2, 35, 6, 6), integers(rng, 2, 40, 4, 4)
    dw = kernelgate.conv_backward_weights(x, dy, kernel_size=3, weight_layout=layout)
    assert dw.transpose(order).flags.c_contiguous if order else dw.data.shape == (2, 2, 3, 3, 32, 32)
    assert np.array_equal(dw if order else dw.unpack(), reference.conv_backward_weights(x, dy, kernel_size=3))


def test_blocked_linear_with_a_bit_mask(rng):
    x, w = integers(rng, 9, 20, dtype=bfloat16), integers(rng, 35, 20, dtype=bfloat16)
    y, bits = kernelgate.linear(
        pack(x, "NCNC", 4), pack(w, "KCCK", (16, 4)), activation="relu", return_mask="bits"
    )
    expected, mask = reference.linear(x, w, activation="relu", return_mask=True)
    assert y.data.shape == (3, 3, 4, 16)
    assert np.array_equal(y.unpack().astype(float), expected)
    assert [[bits[n, k // 8] >> k % 8 & 1 for k in range(35)] for n in range(9)] == mask.tolist()


@pytest.mark.parametrize("op", [op for op in kernelgate.problems.PRIMITIVES if op.startswith("conv")])
@pytest.mark.parametrize("sizes", ["mb0ic3oc4iw5", "mb2ic0oc4iw5", "mb2ic3oc0iw5", "mb2ic3oc4iw0"])
def test_empty_axes(gate, workload, op, sizes):
    gate(workload(op, sizes + "kw2pw1", "u8" if op == "conv_int8" else "f32"))


@pytest.mark.parametrize("op", ["conv", "conv_backward_data", "conv_backward_weights"])
def test_a_huge_dilation_needs_no_huge_scratch(op, workload):
    arrays, options = kernelgate.oracle.make_call(workload(op, "g8mb1ic8oc8ih3kh3dh99999ph100000"))
    plan = kernelgate.plan(op, *arrays, **options)
    kernelgate.assert_correct(plan(*arrays[: 2 if op.endswith("weights") else 1]), op, *arrays, **options)
    assert plan.scratch_bytes < 2**20
