"""A call's result depends on its arguments' values of the moment, and not on the calls before it."""

import numpy as np
import pytest

import kernelgate
from kernelgate import Force, reference
from kernelgate.problems import ProblemError


class Number:
    """Changes in place and hashes by identity."""

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value

    def fill(self, value):
        self.value = value


def tensor(value):
    made = pytest.importorskip("torch").tensor(value)
    made.fill = made.fill_
    return made


@pytest.fixture
def operands(rng):
    return rng.integers(0, 256, (2, 4, 7, 7), np.uint8), rng.integers(-128, 128, (2, 4, 3, 3), np.int8)


@pytest.mark.parametrize("make", [Number, np.array, tensor])
@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("x_zero_point", lambda value: value),
        ("stride", lambda value: (1, value)),
        ("padding", lambda value: [0, (value, 0)]),
    ],
)
def test_an_option_that_changes_in_place(operands, make, name, wrap):
    x, w = operands
    number = make(1)
    options = {name: wrap(number)}
    plan = kernelgate.plan("conv_int8", x, w, **options)
    for value in (1, 2):
        number.fill(value)
        expected = reference.conv_int8(x, w, **{name: wrap(value)})
        assert np.array_equal(kernelgate.conv_int8(x, w, **options), expected)
        assert np.array_equal(plan(x, **options), expected)
    assert np.array_equal(plan(x[:1]), reference.conv_int8(x[:1], w, **{name: wrap(1)}))


def test_a_force_keeps_its_own_counts():
    count = Number(1)
    force = Force(teams=count, cache=count)
    count.fill(3)
    assert force == Force(teams=1, cache=1)


def test_a_plan_keeps_its_own_lists(operands):
    x, w = operands
    scale = [0.001, 0.002]
    expected = kernelgate.conv_int8(x[:1], w, scale=scale)
    plan = kernelgate.plan("conv_int8", x, w, scale=scale)
    scale.reverse()
    assert np.array_equal(plan(x[:1]), expected)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (3, 3.0),
        (np.int64(3), np.float64(3)),
        (1, np.True_),
        ((3, 1), (3, 1.0)),
        ([3, 1], np.array([3.0, 1.0])),
    ],
)
def test_an_option_is_refused_after_an_equal_one_was_taken(good, bad):
    x = np.ones((1, 1, 6, 6), np.float32)
    for call in (kernelgate.max_pool, kernelgate.plan("max_pool", x, kernel_size=2)):
        call(x, kernel_size=good)
        with pytest.raises(ProblemError, match="give a whole number"):
            call(x, kernel_size=bad)


def test_a_scale_of_zero_keeps_its_sign():
    x, w = np.ones((1, 1, 1), np.uint8), np.ones((1, 1, 1), np.int8)
    for scale in (0.0, -0.0):
        given, array = (
            kernelgate.conv_int8(x, w, scale=each, out_dtype="f32") for each in (scale, np.float32([scale]))
        )
        assert given.tobytes() == array.tobytes()


def test_the_list_of_builds_is_the_callers_own():
    kernelgate.instruction_sets().clear()
    assert kernelgate.instruction_sets()
