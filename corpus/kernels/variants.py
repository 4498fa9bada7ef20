"""Right kernels that differ in every way that the strict contract allows."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import e, log2, prod, sqrt
from typing import Any

import numpy as np

from kernelgate.problems import DTYPES, Array

from .kernel import Kernel
from .steps import ALL, F32, PADDING, Shares, boxes, cross, cubic, erf, exp, pixels

_PRODUCTS_AT_ONCE = 1 << 20
_MOST_PADDED_TERMS = 1 << 30
# Abramowitz and Stegun's formula 7.1.26 for erf, which vector libraries use.
_ERF_SCALE, _ERF_TERMS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def in_order(terms: Array) -> Array:
    """The sum over the first axis, one term after another, in the terms' own type."""
    terms = np.ascontiguousarray(terms)
    # NumPy adds whole rows in order, but a single column pairwise.
    result: Array = (
        terms.cumsum(0, terms.dtype)[-1] if terms.size == len(terms) > 0 else terms.sum(0, terms.dtype)
    )
    return result


def balanced(work: int, threads: int) -> list[slice]:
    """Contiguous shares whose sizes differ by at most one."""
    return [slice(*ends) for ends in pairwise(work * thread // threads for thread in range(threads + 1))]


class ExplicitProducts(Kernel):
    """Rounds every product to float32, and leaves their order to `total`."""

    def matmul(self, a: Array, b: Array) -> Array:
        y = np.empty((*a.shape[:2], b.shape[2]), F32)
        left = np.ascontiguousarray(a.transpose(2, 0, 1))[..., None]
        right = np.ascontiguousarray(b.transpose(1, 0, 2))[:, :, None]
        # Whole rows first: NumPy is slow on a short last axis.
        for _, box in boxes(y.shape, _PRODUCTS_AT_ONCE // max(a.shape[2], 1)):
            groups, rows, columns = (*box, ALL, ALL, ALL)[:3]
            y[box] = self.total(left[:, groups, rows] * right[:, groups, :, columns])
        return y


class Serial(ExplicitProducts):
    """One accumulator that starts from the bias; the zero point is added after rounding."""

    def total(self, terms: Array) -> Array:
        return in_order(terms)

    def affine(self, w: Array, columns: Array, bias: Array | None) -> Array:
        if bias is not None:
            w = np.concatenate([bias.reshape(*w.shape[:2], 1), w], axis=2)
            columns = np.concatenate([np.ones((len(w), 1, columns.shape[2]), F32), columns], axis=1)
        return self.matmul(w, columns)

    def quantise(self, y: Array, zero_point: int) -> Array:
        return np.asarray(np.rint(y) + zero_point)


class Reversed(ExplicitProducts):
    """Sums from the last term to the first; the last NaN wins a maximum; ReLU returns -0.

    GELU goes through erfc, and its approximation and SiLU through exp2.
    """

    def total(self, terms: Array) -> Array:
        return in_order(terms[::-1])

    def winners(self, windows: Array) -> Array:
        nans = np.isnan(windows)
        last_nan = self.problem.taps - 1 - nans[:, :, ::-1].argmax(axis=2)
        return np.where(nans.any(axis=2), last_nan, super().winners(windows))

    def relu(self, z: Array) -> Array:
        return np.where(z < 0, -np.zeros_like(z), z)

    def gelu(self, z: Array) -> Array:
        from scipy.special import erfc

        return np.asarray(z * (0.5 * erfc(-sqrt(0.5) * z)))

    def gelu_tanh(self, z: Array) -> Array:
        return np.asarray(z / (1 + np.exp2(-2 * log2(e) * cubic(z))))

    def silu(self, z: Array) -> Array:
        return np.asarray(z / (1 + np.exp2(-log2(e) * z)))

    def clamp(self, y: Array, low: float, high: float) -> Array:
        return np.where(y > high, F32.type(high), np.where(y < low, F32.type(low), y))


class Pairwise(ExplicitProducts):
    """Sums as a binary tree; the sigmoid branches on the sign; bf16 is rounded with integer arithmetic."""

    def total(self, terms: Array) -> Array:
        while len(terms) > 2:
            even = len(terms) // 2 * 2
            terms = np.concatenate([terms[0:even:2] + terms[1:even:2], terms[even:]])
        return in_order(terms)

    def sigmoid(self, z: Array) -> Array:
        small = exp(-abs(z))
        return np.asarray(np.where(z < 0, small, 1) / (1 + small))

    def round(self, y: Array, dtype: np.dtype[Any]) -> Array:
        if dtype != DTYPES["bf16"]:
            return super().round(y, dtype)
        bits = self.tame_nans(y).view(np.uint32)
        return np.asarray(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(dtype))

    def tame_nans(self, y: Array) -> Array:
        return np.where(np.isnan(y), np.nan, y)


class Lanes(ExplicitProducts):
    """Sixteen interleaved accumulators, added at the end; reciprocal averages; channels-last results.

    As in vector code, erf is a polynomial and tanh is 1 less a quotient. SiLU goes through that tanh.
    """

    def total(self, terms: Array) -> Array:
        whole = len(terms) // 16
        lanes = in_order(terms[: whole * 16].reshape(whole, 16, *terms.shape[1:]))
        lanes[: len(terms) % 16] += terms[whole * 16 :]
        return in_order(lanes)

    def divide(self, values: Array, divisors: Array) -> Array:
        return np.asarray(values * (1 / np.maximum(divisors, 1)))

    def tanh(self, z: Array) -> Array:
        return np.asarray(1 - 2 / (exp(2 * z) + 1))

    def gelu(self, z: Array) -> Array:
        size = abs(z) * sqrt(0.5)
        t, series = 1 / (1 + _ERF_SCALE * size), np.zeros_like(z)
        for term in _ERF_TERMS:
            series = (series + term) * t
        return np.asarray(0.5 * z * (1 + np.copysign(1 - series * exp(-size * size), z)))

    def gelu_tanh(self, z: Array) -> Array:
        return np.asarray(0.5 * z + 0.5 * z * self.tanh(cubic(z)))

    def silu(self, z: Array) -> Array:
        return np.asarray(0.5 * z + 0.5 * z * self.tanh(0.5 * z))

    def allocate(self, like: Array) -> Array:
        channel = min(1, like.ndim - 1)
        return np.moveaxis(super().allocate(np.moveaxis(like, channel, -1)), -1, channel)


class SplitK(Kernel):
    """Each thread sums its share of the terms into a private copy, so results depend on `threads`."""

    def shares(self, work: int) -> list[slice]:
        return balanced(work, self.threads)

    def combine(self, partials: list[Array]) -> Array:
        return in_order(np.stack(partials))

    def reduce(self, shape: tuple[int, ...], work: int, partial: Callable[..., Array]) -> Array:
        """Combines `partial(share, *box)` box by box, so that many threads' copies fit in memory."""
        y = np.empty(shape, F32)
        for _, box in boxes(shape, self.gathered_at_once // self.threads):
            y[box] = self.combine([partial(share, *box) for share in self.shares(work)])
        return y

    def matmul(self, a: Array, b: Array) -> Array:
        def partial(share: slice, groups: slice = ALL, rows: slice = ALL, columns: slice = ALL) -> Array:
            return np.asarray(a[groups, rows, share] @ b[groups, share, columns])

        return self.reduce((*a.shape[:2], b.shape[2]), b.shape[1], partial)

    def total(self, terms: Array) -> Array:
        return self.reduce(terms.shape[1:], len(terms), lambda *box: terms[box].sum(axis=0))


class Blocked(Kernel):
    """Threads own columns and pass over blocks of terms; int8 shifts its input and compensates after."""

    def blocks(self, terms: int) -> list[slice]:
        return [slice(start, start + 256) for start in range(0, terms, 256)]

    def shares(self, work: int) -> list[slice]:
        return balanced(work, self.threads)

    def matmul(self, a: Array, b: Array) -> Array:
        y = np.zeros((*a.shape[:2], b.shape[2]), F32)
        for share in self.shares(b.shape[2]):
            for block in self.blocks(b.shape[1]):
                y[..., share] = self.accumulate(y[..., share], a[..., block] @ b[:, block, share])
        return y

    def integer_sums(self, x: Array, w: Array, zero_point: int) -> Array:
        shift = 128 if x.dtype == np.int8 else 0
        unsigned, border = x.astype(np.int16) + shift, self.border(zero_point + shift)
        sums = self.convolve(unsigned, border, lambda columns: self.integer_matmul(self.filters(w), columns))
        return np.asarray(sums - (zero_point + shift) * self.weight_sums(self.filters(w)))

    def border(self, zero_point: int) -> int:
        return zero_point

    def weight_sums(self, filters: Array) -> Array:
        return np.asarray(filters.sum(axis=2, keepdims=True, dtype=np.int64))


class Direct(Kernel):
    """One small product per tap, which skips the padding; pooling goes one axis at a time."""

    def rows(self, array: Array, role: str) -> Array:
        """Each row is fetched by its index on every batch axis."""
        if array.ndim == 1 or not array.size:
            return super().rows(array, role)
        return array[np.unravel_index(np.arange(prod(array.shape[:-1])), array.shape[:-1])]

    def taps(self) -> Iterator[tuple[int, Array, Array]]:
        """Each tap that meets the input, with the output pixels and input offsets that it joins."""
        for run in self.parts("taps"):
            for tap, offsets in enumerate(self.offsets(), run.start or 0):
                (outputs,) = np.nonzero(offsets != PADDING)
                if outputs.size:
                    yield tap, outputs, offsets[outputs]

    def by_group(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], self.problem.groups, shape[1] // self.problem.groups, prod(shape[2:]))

    def by_tap(self) -> tuple[int, ...]:
        p = self.problem
        return (p.groups, p.out_channels // p.groups, p.in_channels // p.groups, p.taps)

    def forward(self, x: Array, w: Array, bias: Array | None) -> Array:
        x, w = x.reshape(self.by_group(x.shape)), w.reshape(self.by_tap())
        y = np.zeros(self.by_group(self.y_shape), F32)
        for tap, outputs, inputs in self.taps():
            y[..., outputs] = self.accumulate(y[..., outputs], w[..., tap] @ x[..., inputs])
        return (y if bias is None else y + bias.reshape(*y.shape[1:3], 1)).reshape(self.y_shape)

    def backward_data(self, dy: Array, w: Array) -> Array:
        dy, w = dy.reshape(self.by_group(dy.shape)), w.reshape(self.by_tap())
        dx = np.zeros(self.by_group(self.problem.x_shape), F32)
        for tap, outputs, inputs in self.taps():
            dx[..., inputs] = self.accumulate(dx[..., inputs], w[..., tap].mT @ dy[..., outputs])
        return dx.reshape(self.problem.x_shape)

    def backward_weights(self, x: Array, dy: Array) -> Array:
        x, dy = x.reshape(self.by_group(x.shape)), dy.reshape(self.by_group(dy.shape))
        dw = np.zeros(self.by_tap(), F32)
        for tap, outputs, inputs in self.taps():
            left, right = dy[..., outputs], x[..., inputs].mT
            for rows, _ in boxes(dy.shape[2:3], self.gathered_at_once // max(prod(x.shape[:3]), 1)):
                dw[:, rows, :, tap] = self.total(left[:, :, rows] @ right)
        return dw.reshape(self.problem.w_shape)

    def separably(self, x: Array, reduce: np.ufunc, fill: float) -> Array:
        for number, axis in enumerate(self.problem.axes):
            positions, along = self.positions(axis, number), 2 + number
            border = np.full((*x.shape[:along], 1, *x.shape[along + 1 :]), fill, F32)
            positions = np.where(self.inside(axis, number, positions), positions, PADDING)
            x = reduce.reduce(np.concatenate([x, border], along).take(positions, along), axis=along)
        return pixels(x)

    def part_maximum(self, x: Array) -> tuple[Array, Array]:
        y, windows = self.separably(x, np.maximum, -np.inf), self.gather(x, -np.inf)
        hits = ((windows == y[:, :, None]) | np.isnan(windows)) & (self.offsets() != PADDING)
        return y, hits.argmax(axis=2)

    def window_sums(self, x: Array) -> Array:
        return self.separably(x, np.add, 0)


class Transposed(Kernel):
    """Backward passes gather from a zero-padded gradient; int8 is requantised in float64."""

    window_order = -1  # which is the order of the taps

    def sources(self, box: tuple[slice, ...] = ()) -> Array:
        """The output pixel that each (tap, input offset in this box) feeds, or PADDING."""
        flat, real = np.zeros((1, 1), np.intp), np.ones((1, 1), bool)
        for number, axis in enumerate(self.problem.axes):
            inputs = np.arange(*(box[number] if number < len(box) else ALL).indices(axis.size))
            starts = inputs + axis.before - np.arange(axis.kernel)[:, None] * axis.dilation
            outputs, between = np.divmod(starts, axis.stride)
            fed = (between == 0) & (outputs >= 0) & (outputs < axis.output)
            flat = cross(np.add, flat * axis.output, outputs)
            real = cross(np.logical_and, real, fed & self.inside(axis, number, inputs))
        return np.where(real, flat, PADDING)

    def scatter(self, shares: Shares) -> Array:
        p = self.problem
        if (
            prod(p.x_shape[:2]) * p.taps * max(prod(p.input_size), prod(p.output_size))
            > self.gathered_at_once
        ):
            return super().scatter(shares)  # the same sums, without their zeros
        padded = np.pad(shares(ALL, ALL), [(0, 0)] * 3 + [(0, 1)])
        terms = np.take_along_axis(padded, self.sources()[None, None], axis=3)
        return self.total(np.moveaxis(terms, 2, 0)).reshape(p.x_shape)

    def backward_data(self, dy: Array, w: Array) -> Array:
        p = self.problem
        inputs, outputs = p.in_channels // p.groups, p.out_channels // p.groups
        per_pixel = max(p.batch * p.out_channels, 1) * p.taps
        if per_pixel * prod(p.input_size) > _MOST_PADDED_TERMS:
            return super().backward_data(dy, w)  # so many are zeros that only col2im ends in time
        padded, dx = np.pad(pixels(dy), [(0, 0), (0, 0), (0, 1)]), np.empty(p.x_shape, F32)
        swapped = w.reshape(p.groups, outputs, inputs, p.taps).swapaxes(1, 2)
        filters = swapped.reshape(p.groups, inputs, outputs * p.taps)
        for run, box in boxes(p.input_size, self.gathered_at_once // per_pixel):
            part, columns = pixels(dx)[:, :, run], padded.take(self.sources(box), axis=2)
            part[...] = self.images(self.matmul(filters, self.grouped(columns)), part.shape)
        return dx

    def rescale(self, sums: Array, scale: Array) -> Array:
        return np.asarray(sums * scale.astype(np.float64))


class Wide(Kernel):
    """Sums and activations in float64, each rounded to float32; backward passes scatter atomically."""

    def matmul(self, a: Array, b: Array) -> Array:
        return super().matmul(a.astype(np.float64), b.astype(np.float64)).astype(F32)

    def total(self, terms: Array) -> Array:
        return np.asarray(terms.sum(axis=0, dtype=np.float64).astype(F32))

    def scatter(self, shares: Shares) -> Array:
        shape = self.problem.x_shape
        dx = np.zeros((*shape[:2], prod(shape[2:]) + 1))
        planes = np.arange(0, dx.size, dx.shape[2])[:, None, None]
        for outputs in self.parts("outputs"):
            # NumPy is quick only with flat indices.
            targets = planes + self.offsets().T % dx.shape[2]
            np.add.at(dx.ravel(), targets.ravel(), shares(ALL, outputs).mT.astype(np.float64, "C").ravel())
        return dx[:, :, :PADDING].astype(F32).reshape(shape)

    def sigmoid(self, z: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -z.astype(np.float64))).astype(F32))

    def gelu(self, z: Array) -> Array:
        """Below -40 it is 0 in any float type, and it says so for -inf too."""
        wide = np.maximum(z.astype(np.float64), -40)
        return np.asarray((wide * (0.5 + 0.5 * erf(wide * sqrt(0.5)))).astype(F32))

    def gelu_tanh(self, z: Array) -> Array:
        return super().gelu_tanh(z.astype(np.float64)).astype(F32)

    def silu(self, z: Array) -> Array:
        return np.asarray((z * np.exp(-np.logaddexp(0, -z.astype(np.float64)))).astype(F32))
