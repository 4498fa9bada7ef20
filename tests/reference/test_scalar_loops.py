"""The reference against scalar loops over a padded copy, which share none of its index arithmetic."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate import reference

SEEDED = settings(max_examples=150, deadline=None, derandomize=True)
PADDING, BEYOND = "padding", "beyond the padding"


def windows_along(size, kernel, stride, before, after, dilation, ceil_mode):
    """For each output, what each tap sees: an input position, or one of the two markers."""
    line = [PADDING] * max(before, 0) + list(range(size)) + [PADDING] * max(after, 0)
    line = line[max(-before, 0) : len(line) - max(-after, 0)]
    extent = (kernel - 1) * dilation + 1
    count = (math.ceil if ceil_mode else math.floor)((len(line) - extent) / stride) + 1
    if ceil_mode and (count - 1) * stride >= size + before + min(after, 0):
        count -= 1
    line += [BEYOND] * (extent + stride)
    return [line[o * stride : o * stride + extent : dilation] for o in range(count)]


@st.composite
def geometries(draw, ceil_mode=False, dilated=True):
    axes = []
    for _ in range(rank := draw(st.integers(1, 3))):
        kernel, stride = draw(st.integers(1, 5 - rank)), draw(st.integers(1, 3))
        dilation = draw(st.integers(1, 3 if dilated else 1))
        size, before = draw(st.integers(1, 8 - 2 * rank)), draw(st.integers(-2, 3))
        size -= min(before, 0)
        least = max((kernel - 1) * dilation + 1 - size - before, 1 - size - min(before, 0), -2)
        axes.append((size, kernel, stride, before, draw(st.integers(least, least + 3)), dilation))
    sizes, kernel, stride, before, after, dilation = zip(*axes, strict=True)
    options = {"stride": stride, "padding": tuple(zip(before, after, strict=True))}
    along = [windows_along(*axis, ceil_mode) for axis in axes]
    return sizes, kernel, options | ({"dilation": dilation} if dilated else {}), along


def each_window(along):
    """(output position, [(tap, what it sees)])."""
    for output in np.ndindex(*map(len, along)):
        lines = [list(enumerate(windows[o])) for windows, o in zip(along, output, strict=True)]
        yield output, [tuple(zip(*tap, strict=True)) for tap in itertools.product(*lines)]


def is_input(seen):
    return PADDING not in seen and BEYOND not in seen


def values(seed, shape, special=False):
    choices = [-3.0, -1, 0, 1, 2, 2, 5] * 3 + [np.nan, np.inf, -np.inf, -np.inf] * special
    return np.random.default_rng([seed, *shape]).choice(choices, shape)


@SEEDED
@given(geometries(), st.tuples(*[st.integers(1, 2)] * 4), st.integers(0, 99), st.booleans())
def test_convolution_and_its_gradients(geometry, counts, seed, special):
    (sizes, kernel, options, along), (batch, groups, inputs, outputs) = geometry, counts
    x = values(seed, (batch, groups * inputs, *sizes), special)
    w = values(seed + 1, (groups * outputs, inputs, *kernel), special)
    dy = values(seed + 2, (batch, groups * outputs, *map(len, along)), special)
    y, dx, dw, db = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w), np.zeros(len(w))
    with np.errstate(invalid="ignore"):
        for (o, window), n, k in itertools.product(each_window(along), range(batch), range(len(w))):
            db[k] += dy[n, k, *o]
            for (tap, seen), c in itertools.product(window, range(inputs)):
                if is_input(seen):
                    at = (n, k // outputs * inputs + c, *seen)
                    y[n, k, *o] += x[at] * w[k, c, *tap]
                    dx[at] += dy[n, k, *o] * w[k, c, *tap]
                    dw[k, c, *tap] += dy[n, k, *o] * x[at]
    options["groups"] = groups
    np.testing.assert_array_equal(reference.conv(x, w, **options), y, strict=True)
    np.testing.assert_array_equal(reference.conv_backward_data(dy, w, input_shape=x.shape, **options), dx)
    np.testing.assert_array_equal(reference.conv_backward_weights(x, dy, kernel_size=kernel, **options), dw)
    np.testing.assert_array_equal(reference.conv_backward_bias(dy), db)


@SEEDED
@given(geometries(), st.integers(0, 255), st.integers(0, 99))
def test_integer_convolution_pads_with_the_zero_point(geometry, zero_point, seed):
    sizes, kernel, options, along = geometry
    random = np.random.default_rng(seed)
    x, w = random.integers(0, 256, (1, 2, *sizes)), random.integers(-128, 128, (1, 2, *kernel))
    y = np.full((1, 1, *map(len, along)), 2**30 + 1, np.int32)
    for (o, window), c in itertools.product(each_window(along), range(2)):
        for tap, seen in window:
            y[0, 0, *o] += ((x[0, c, *seen] if is_input(seen) else zero_point) - zero_point) * w[0, c, *tap]
    operands = x.astype(np.uint8), w.astype(np.int8), np.int32([2**30 + 1])
    np.testing.assert_array_equal(
        reference.conv_int8(*operands, x_zero_point=zero_point, **options), y, strict=True
    )


@pytest.mark.parametrize("ceil_mode", [False, True])
@SEEDED
@given(data=st.data(), seed=st.integers(0, 99))
def test_max_pooling_and_its_gradient(ceil_mode, data, seed):
    sizes, kernel, options, along = data.draw(geometries(ceil_mode))
    x, dy = values(seed, (2, 2, *sizes), special=True), values(seed + 1, (2, 2, *map(len, along)))
    y, indices, dx = np.full_like(dy, -np.inf), np.zeros(dy.shape, np.uint8), np.zeros_like(x)
    for (o, window), n, c in itertools.product(each_window(along), range(2), range(2)):
        found = [(x[n, c, *seen], offset, seen) for offset, (_, seen) in enumerate(window) if is_input(seen)]
        if found:
            y[n, c, *o], indices[n, c, *o], seen = max(
                found, key=lambda f: (1, 0) if np.isnan(f[0]) else (0, f[0])
            )
            dx[n, c, *seen] += dy[n, c, *o]
    options |= {"kernel_size": kernel, "ceil_mode": ceil_mode}
    result = reference.max_pool(x, return_indices=True, **options)
    np.testing.assert_array_equal(result[0], y, strict=True)
    np.testing.assert_array_equal(result[1], indices, strict=True)
    np.testing.assert_array_equal(reference.max_pool_backward(dy, x, **options), dx)
    np.testing.assert_array_equal(reference.max_pool_backward(dy, -x, indices=indices, **options), dx)


@pytest.mark.parametrize("ceil_mode", [False, True])
@SEEDED
@given(data=st.data(), include_pad=st.booleans(), seed=st.integers(0, 99))
def test_average_pooling_and_its_gradient(ceil_mode, data, include_pad, seed):
    sizes, kernel, options, along = data.draw(geometries(ceil_mode, dilated=False))
    # Multiples of every possible divisor keep the arithmetic exact.
    x, dy = values(seed, (1, 2, *sizes)) * 72, values(seed + 1, (1, 2, *map(len, along))) * 72
    y, dx = np.zeros_like(dy), np.zeros_like(x)
    for (o, window), c in itertools.product(each_window(along), range(2)):
        inputs = [seen for _, seen in window if is_input(seen)]
        divisor = sum(BEYOND not in seen for _, seen in window) if include_pad else len(inputs)
        for seen in inputs:
            y[0, c, *o] += x[0, c, *seen] / divisor
            dx[0, c, *seen] += dy[0, c, *o] / divisor
    options |= {"kernel_size": kernel, "ceil_mode": ceil_mode, "count_include_pad": include_pad}
    np.testing.assert_array_equal(reference.avg_pool(x, **options), y, strict=True)
    np.testing.assert_array_equal(reference.avg_pool_backward(dy, input_shape=x.shape, **options), dx)


@SEEDED
@given(geometries(), st.integers(0, 99))
def test_each_gradient_is_the_adjoint_of_its_forward_pass(geometry, seed):
    sizes, kernel, options, _ = geometry
    x, w = values(seed, (3, 6, *sizes)), values(seed + 1, (9, 2, *kernel))
    y = reference.conv(x, w, groups=3, **options)
    dy = values(seed + 2, y.shape)
    dx = reference.conv_backward_data(dy, w, input_shape=x.shape, groups=3, **options)
    dw = reference.conv_backward_weights(x, dy, kernel_size=kernel, groups=3, **options)
    assert np.vdot(y, dy) == np.vdot(x, dx) == np.vdot(w, dw)


def test_linear_with_every_post_op():
    x, w, bias, factor, residual = (
        values(s, shape) for s, shape in enumerate([(3, 5), (4, 5), (4,), (4,), (3, 4)])
    )
    y, mask = reference.linear(x, w, bias, multiply=factor, add=residual, activation="relu", return_mask=True)
    for n, k in np.ndindex(3, 4):
        before = (sum(x[n, c] * w[k, c] for c in range(5)) + bias[k]) * factor[k] + residual[n, k]
        assert (y[n, k], mask[n, k]) == (max(before, 0), before > 0)
