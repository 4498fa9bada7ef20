"""Each primitive, optimized against reference, as a plain Hypothesis test. Copy one for a kernel of your own.

Hypothesis draws the sizes and the options, and shrinks them when a test fails. `assert_correct` runs the
reference, and allows only the error that rounding can explain.
"""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kernelgate
from kernelgate import assert_correct, reference

quick = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)

batches = st.integers(1, 3)
channels = st.integers(1, 40)
images = st.tuples(st.integers(7, 16), st.integers(7, 16))
filters = st.tuples(st.integers(1, 4), st.integers(1, 4))
activations = st.sampled_from([None, "relu", "sigmoid"])
randoms = st.integers(0, 2**32).map(np.random.default_rng)
conv_options = st.fixed_dictionaries(
    {"stride": st.integers(1, 3), "padding": st.integers(0, 2), "dilation": st.integers(1, 2)}
)
pool_options = st.fixed_dictionaries(
    {
        "kernel_size": st.integers(2, 4),
        "stride": st.integers(1, 3),
        "padding": st.integers(0, 1),
        "ceil_mode": st.booleans(),
    }
)


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


@quick
@given(randoms, st.integers(1, 40), st.integers(1, 300), channels, activations)
def test_linear(random, batch, inputs, outputs, activation):
    x, w, bias = normal(random, batch, inputs), normal(random, outputs, inputs), normal(random, outputs)
    y = kernelgate.linear(x, w, bias, activation=activation)
    assert_correct(y, "linear", x, w, bias, activation=activation)


@quick
@given(randoms, batches, channels, channels, st.integers(1, 3), images, filters, conv_options)
def test_conv(random, batch, inputs, outputs, groups, image, kernel, options):
    x, w = normal(random, batch, groups * inputs, *image), normal(random, groups * outputs, inputs, *kernel)
    y = kernelgate.conv(x, w, groups=groups, **options)
    assert_correct(y, "conv", x, w, groups=groups, **options)


@quick
@given(randoms, batches, channels, channels, images, filters, conv_options)
def test_conv_backward_data(random, batch, inputs, outputs, image, kernel, options):
    x, w = normal(random, batch, inputs, *image), normal(random, outputs, inputs, *kernel)
    dy = normal(random, *reference.conv(x, w, **options).shape)
    dx = kernelgate.conv_backward_data(dy, w, input_shape=x.shape, **options)
    assert_correct(dx, "conv_backward_data", dy, w, input_shape=x.shape, **options)


@quick
@given(randoms, batches, channels, channels, images, filters, conv_options)
def test_conv_backward_weights(random, batch, inputs, outputs, image, kernel, options):
    x, w = normal(random, batch, inputs, *image), normal(random, outputs, inputs, *kernel)
    dy = normal(random, *reference.conv(x, w, **options).shape)
    dw = kernelgate.conv_backward_weights(x, dy, kernel_size=kernel, **options)
    assert_correct(dw, "conv_backward_weights", x, dy, kernel_size=kernel, **options)


@quick
@given(randoms, batches, channels, images)
def test_conv_backward_bias(random, batch, outputs, image):
    dy = normal(random, batch, outputs, *image)
    assert_correct(kernelgate.conv_backward_bias(dy), "conv_backward_bias", dy)


@quick
@given(randoms, batches, channels, channels, images, filters, st.integers(0, 255), conv_options)
def test_conv_int8(random, batch, inputs, outputs, image, kernel, zero_point, options):
    x = random.integers(0, 256, (batch, inputs, *image), np.uint8)
    w = random.integers(-128, 128, (outputs, inputs, *kernel), np.int8)
    y = kernelgate.conv_int8(x, w, x_zero_point=zero_point, **options)
    np.testing.assert_array_equal(y, reference.conv_int8(x, w, x_zero_point=zero_point, **options))


@quick
@given(randoms, batches, channels, images, pool_options)
def test_max_pool(random, batch, planes, image, options):
    x = normal(random, batch, planes, *image)
    np.testing.assert_array_equal(kernelgate.max_pool(x, **options), reference.max_pool(x, **options))


@quick
@given(randoms, batches, channels, images, pool_options)
def test_max_pool_backward(random, batch, planes, image, options):
    x = normal(random, batch, planes, *image)
    dy = normal(random, *reference.max_pool(x, **options).shape)
    assert_correct(kernelgate.max_pool_backward(dy, x, **options), "max_pool_backward", dy, x, **options)


@quick
@given(randoms, batches, channels, images, st.booleans(), pool_options)
def test_avg_pool(random, batch, planes, image, counts_padding, options):
    x = normal(random, batch, planes, *image)
    y = kernelgate.avg_pool(x, count_include_pad=counts_padding, **options)
    assert_correct(y, "avg_pool", x, count_include_pad=counts_padding, **options)


@quick
@given(randoms, batches, channels, images, pool_options)
def test_avg_pool_backward(random, batch, planes, image, options):
    x = normal(random, batch, planes, *image)
    dy = normal(random, *reference.avg_pool(x, **options).shape)
    dx = kernelgate.avg_pool_backward(dy, input_shape=x.shape, **options)
    assert_correct(dx, "avg_pool_backward", dy, input_shape=x.shape, **options)
