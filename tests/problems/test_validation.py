import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from kernelgate.problems import (
    Conv,
    DTypeError,
    Linear,
    Pool,
    ProblemError,
    limits,
    resolve_dtype,
    spread_over_output,
)

X, W = (2, 4, 7, 8), (6, 4, 3, 2)


@pytest.mark.parametrize(
    ("options", "pads", "output"),
    [
        ({"padding": 1}, ((1, 1), (1, 1)), (7, 9)),
        ({"padding": np.array([1, 0])}, ((1, 1), (0, 0)), (7, 7)),
        ({"padding": [(0, 2), (-1, 0)]}, ((0, 2), (-1, 0)), (7, 6)),
        ({"padding": "valid", "dilation": 2}, ((0, 0), (0, 0)), (3, 6)),
        ({"padding": "same"}, ((1, 1), (0, 1)), (7, 8)),
        ({"padding": "same", "stride": (2, 4)}, ((1, 1), (0, 0)), (4, 2)),
    ],
)
def test_every_form_of_padding(options, pads, output):
    problem = Conv.forward(X, W, **options)
    assert (problem.padding, problem.output_size) == (pads, output)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "pad", "output"),
    [(4, 3, 2, 1, 3), (5, 2, 2, 0, 3), (5, 2, 2, 1, 3), (4, 1, 2, 0, 2), (2, 3, 2, 0, 1)],
)
def test_ceil_mode_drops_a_window_that_starts_past_the_input(size, kernel, stride, pad, output):
    assert Pool.forward((1, 1, size), kernel, stride, pad, ceil_mode=True).output_size == (output,)


def test_problems_are_frozen_and_equal_whatever_the_spelling():
    problem = Conv.forward(X, W, stride=2, padding=1)
    assert {problem, Conv.forward(list(X), W, stride=[np.int64(2), 2], padding=((1, 1), 1))} == {problem}
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.batch = 3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Conv.forward((4, 7), W), r"x is of shape \(4, 7\); give the whole shape"),
        (lambda: Conv.forward(X, (6, 4, 3)), "w has 3 axes and x has 4"),
        (lambda: Conv.forward(X, W, groups=2), r"give w the shape \(6, 2, 3, 2\), or change groups"),
        (lambda: Conv.forward(X, W, groups=4), "groups=4 does not divide the 6 output channels"),
        (lambda: Conv.forward(X, W, stride=0), "stride is 0; it must be at least 1"),
        (lambda: Conv.forward(X, W, stride=1.5), "stride is 1.5; give a whole number"),
        (lambda: Conv.forward(X, W, dilation=(1, 1, 1)), "dilation has 3 entries for 2 spatial axes"),
        (lambda: Conv.forward(X, W, padding="full"), "padding is 'full'"),
        (lambda: Conv.forward(X, W, padding=[(1, 2, 3), 0]), r"\(before, after\) pair"),
        (lambda: Conv.forward(X, W, dilation=4), "output would be empty.*add padding"),
        (lambda: Conv.backward_data(X, W, X), r"dy has shape.*give it the shape \(2, 6, 5, 7\)"),
        (lambda: Conv.backward_data(X, W, (7, 8)), "input_shape is of shape"),
        (lambda: Conv.backward_weights(X, X, 3), "dy has shape"),
        (lambda: Pool.forward(X, 0), "kernel_size is 0; it must be at least 1"),
        (lambda: Linear.forward(X, (3, 4)), r"reshape it to \(N, C\)"),
        (lambda: Linear.forward((2, 5), (3, 4)), r"w has shape.*\(3, 5\)"),
        (lambda: spread_over_output("add", np.ones(8), X), "add has shape.*one value per channel"),
    ],
)
def test_an_error_names_the_argument_and_the_remedy(build, message):
    with pytest.raises(ProblemError, match=message):
        build()


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda n: Linear(n, 1, 1), limits.MAX_EXTENT),
        (lambda n: Linear(2**20, n, 0), limits.MAX_ELEMENTS // 2**20),
        (lambda n: Pool.forward((1, 1, n), n), limits.MAX_TAPS),
        (lambda n: Conv.forward((1, 1, 1), (1, 1, 1), stride=n), limits.MAX_EXTENT),
    ],
)
def test_a_limit_is_allowed_and_one_more_is_refused(build, limit):
    build(limit)
    with pytest.raises(ProblemError, match="above the limit"):
        build(limit + 1)


def test_dtypes_by_short_name_or_numpy_type():
    assert resolve_dtype("x", "u8", ["u8"]) == resolve_dtype("x", np.uint8, ["u8"]) == np.uint8
    with pytest.raises(DTypeError, match="x has dtype float64; use float32 or bfloat16"):
        resolve_dtype("x", float, ["f32", "bf16"])


@pytest.mark.parametrize("name", ["huge.log", "huge.onnx"])
def test_a_refusal_does_not_wait_for_slow_imports(name, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**31 + 1)
    script = (
        "import sys, kernelgate\n"
        "try: kernelgate.verify(shapes=sys.argv[1])\n"
        "except ValueError as error: print(error, {'ml_dtypes', 'onnx', 'hypothesis'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / name], text=True)
    assert "above the limit" in printed
    assert printed.endswith(" set()\n")
