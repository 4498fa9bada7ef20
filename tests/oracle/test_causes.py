"""Arithmetic that real libraries use gets a contract that states its true cause, and admits no lost term."""

from types import SimpleNamespace

import numpy as np
import pytest

from kernelgate import assert_kernel, reference, supports

F32 = np.float32


def requantised(rounding):
    def conv_int8(x, w, scale):
        mantissa, exponent = np.frexp(np.asarray(scale, F32).astype(float).reshape(-1, 1, 1))
        product = reference.conv_int8(x, w).astype(np.int64) * np.rint(mantissa * 2**31).astype(np.int64)
        return rounding(product, -exponent.astype(np.int64)).clip(-128, 127).astype(np.int8)

    return conv_int8


def half_up(product, shift):
    return (product + (1 << 30 + shift)) >> 31 + shift


def as_gemmlowp(product, shift):
    """A rounding high multiply, then a shift that rounds ties away from zero."""
    high = (product + 2**30) >> 31
    return np.sign(high) * ((np.abs(high) + (1 << shift >> 1)) >> shift)


def prescaled(x, kernel_size):
    rows, columns = np.broadcast_to(kernel_size, 2)
    windows = np.lib.stride_tricks.sliding_window_view(x * F32(1 / (rows * columns)), (rows, columns), (2, 3))
    return windows[:, :, ::rows, ::columns].sum((4, 5))


def by_fft(dtype):
    def conv(x, w):
        image = x.shape[2:]
        spectra = np.fft.rfft2(x.astype(dtype))[:, None] * np.fft.rfft2(w.astype(dtype), image).conj()
        rows, columns = np.subtract(image, w.shape[2:]) + 1
        return np.fft.irfft2(spectra.sum(2), image)[:, :, :rows, :columns].astype(F32)

    return conv


def strassen(x, w):
    (a, b), (c, d), (e, f), (g, h) = (np.hsplit(half, 2) for each in (x, w.T) for half in np.vsplit(each, 2))
    diagonal, left, right = (a + d) @ (e + h), (c + d) @ e, a @ (f - h)
    low, high = d @ (g - e), (a + b) @ h
    top = [diagonal + low - high + (b - d) @ (g + h), right + high]
    return np.block([top, [left + low, diagonal - left + right + (c - a) @ (e + f)]])


def sigmoid_by(formula):
    def linear(x, w, activation):
        with np.errstate(over="ignore"):
            return formula(x @ w.T) if activation else x @ w.T

    return linear


def zeros(*shapes):
    return [np.zeros(shape, F32) for shape in shapes]


QUANTISED = [np.zeros((2, 3, 12, 12), np.int8), np.zeros((16, 3, 2, 2), np.int8)]
SCALES = {"scale": np.ones(16, F32)}
SIGMOID = zeros((64, 24), (64, 24)), {"activation": "sigmoid"}
KERNELS = {
    "ties_up": ("conv_int8", requantised(half_up), QUANTISED, SCALES),
    "fixed_point": ("conv_int8", requantised(as_gemmlowp), QUANTISED, SCALES),
    "prescale": ("avg_pool", prescaled, zeros((2, 8, 12, 12)), {"kernel_size": 3}),
    "fft in f32": ("conv", by_fft(F32), zeros((2, 4, 14, 14), (4, 4, 3, 3)), {}),
    "fft in f64": ("conv", by_fft(float), zeros((2, 4, 14, 14), (4, 4, 5, 5)), {}),
    "strassen": ("linear", strassen, zeros((32, 64), (32, 64)), {}),
    "tanh_sigmoid": ("linear", sigmoid_by(lambda y: 0.5 + 0.5 * np.tanh(0.5 * y)), *SIGMOID),
}


def backend(op, function, contract="strict"):
    """A copy of the function, declared for what these kernels can do."""

    def conv_int8(x, w, scale):
        if scale is None or not np.all((np.asarray(scale) > 2**-30) & (np.asarray(scale) < 1)):
            raise NotImplementedError("no such multiplier")
        return function(x, w, scale)

    def linear(x, w, activation):
        return function(x, w, activation)

    plain = {"conv_int8": conv_int8, "avg_pool": lambda x, kernel_size: function(x, kernel_size)}
    copy = linear if function.__name__ == "linear" else plain.get(op, lambda x, w: function(x, w))
    declared = {"rank": 2, "empty": False, "finite": True, "activations": [None, "sigmoid"]}
    declared |= {"multiple_of": {"batch": 16, "channels": 16}} if function is strassen else {}
    dtypes = ["s8" if op == "conv_int8" else "f32"]
    return SimpleNamespace(**{op: supports(dtypes=dtypes, contract=contract, **declared)(copy)})


@pytest.mark.parametrize("name", KERNELS)
def test_the_cause_is_named_and_its_contract_accepts_the_kernel(search, name):
    (op, function, *_), contract = KERNELS[name], name.split()[0]
    findings = search(backend(op, function), cases=300, max_findings=1).findings
    assert [(finding.kind, finding.cause) for finding in findings] == [("precision", contract)]
    assert f'contract="{contract}"' in findings[0].message
    report = search(backend(op, function, contract), cases=100)
    assert report.passed, report.findings


@pytest.mark.parametrize("name", KERNELS)
def test_the_contract_still_catches_a_lost_term(name):
    (op, function, arrays, options), contract = KERNELS[name], name.split()[0]

    def short(*arrays, **options):
        last = arrays[-1].copy()
        last[(slice(None), *[-1] * (last.ndim - 1))] = 0
        return function(*arrays[:-1], last, **options)

    function = getattr(backend(op, function), op)
    assert_kernel(function, op, *arrays, contract=contract, **options)
    with pytest.raises(AssertionError, match="values wrong"):
        assert_kernel(supports(finite=True)(short), op, *arrays, contract=contract, **options)


def test_a_sigmoid_through_exp2_needs_no_contract(search):
    function = sigmoid_by(lambda y: 1 / (1 + np.exp2(y * F32(-np.log2(np.e)))))
    assert_kernel(function, "linear", *SIGMOID[0], **SIGMOID[1])
    report = search(backend("linear", function), cases=200)
    assert report.passed, report.findings
