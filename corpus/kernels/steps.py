"""The steps from which the corpus's kernels are built. A right kernel or a fault overrides a few."""

from collections.abc import Callable, Iterator
from math import pi, prod, sqrt
from typing import Any, Literal

import numpy as np

from kernelgate.problems import Array, Axis, spread_over_output

F32 = np.dtype(np.float32)
PADDING = -1  # the offset of a tap that reads no input
ALL = slice(None)

Clamp = tuple[float | None, float | None] | None

# (taps, output pixels) -> what each of them sends back to the input, as a gathered tensor
Shares = Callable[[slice, slice], Array]


def exp(z: Array) -> Array:
    """As accurate as a good C library's expf, which NumPy's vector version is not."""
    return np.asarray(np.exp(z.astype(np.float64)).astype(F32))


def erf(z: Array) -> Array:
    from scipy import special  # here, or each corpus kernel would be slower to start

    return np.asarray(special.erf(z))


def cubic(z: Array) -> Array:
    """The argument of tanh in the approximate GELU."""
    return np.asarray(sqrt(2 / pi) * (z + 0.044715 * z * z * z))


class Steps:
    """Windows are gathered through a table of offsets, and multiplied by a float32 GEMM.

    A gathered tensor has the shape (N, C, taps, output pixels). A large one is built in parts,
    which are cut so that every sum keeps its order.
    """

    gathered_at_once = 1 << 24
    window_order = 1  # or -1, for a scatter that takes the last window first

    # The call in progress.
    problem: Any
    dtype: np.dtype[Any]
    threads: int

    # The part in progress, by axis number. An absent axis is whole.
    part: dict[str, dict[int, slice]]

    # Memory

    def read(self, array: Array, role: str) -> Array:
        return array

    def load(self, array: Array, role: str) -> Array:
        return self.read(array, role).astype(F32, order="C")

    def round(self, y: Array, dtype: np.dtype[Any]) -> Array:
        return y.astype(dtype)

    def write(self, out: Array, y: Array) -> None:
        out[...] = y

    def allocate(self, like: Array) -> Array:
        return np.empty(like.shape, like.dtype)

    def hand_over(self, indices: Array) -> Array:
        return indices

    def rows(self, array: Array, role: str) -> Array:
        """With its batch axes folded into one."""
        return array.reshape(prod(array.shape[:-1]), array.shape[-1])

    def unfold(self, y: Array, shape: tuple[int, ...], out: Array | None) -> Array:
        if out is None:
            return y.reshape(shape)
        out[...] = y.reshape(shape)
        return out

    # Geometry

    def outputs(self, axis: Axis) -> int:
        return axis.output

    def parts(self, over: Literal["taps", "outputs"], order: int = 1) -> Iterator[slice]:
        """Runs of taps or of output pixels. While one is in progress, the geometry covers it alone."""
        p = self.problem
        cut, whole = p.kernel_size, self.y_shape[2:]
        if over == "outputs":
            cut, whole = whole, cut
        most = self.gathered_at_once // max(prod(p.x_shape[:2]) * prod(whole), 1)
        for run, box in list(boxes(cut, most))[::order]:
            self.part = {over: dict(enumerate(box))}
            yield run
        self.part = {}

    def by_outputs(self, step: Callable[[], Array]) -> Array:
        """Joins the results for each run of output pixels, which are their last axis."""
        return np.concatenate([step() for _ in self.parts("outputs")], axis=-1)

    def in_part(self, over: str, number: int, count: int) -> Array:
        return np.arange(*self.part.get(over, {}).get(number, ALL).indices(count))

    def positions(self, axis: Axis, number: int) -> Array:
        """The input position of each (tap, output) along the spatial axis of this number."""
        starts = self.in_part("outputs", number, self.outputs(axis)) * axis.stride - axis.before
        return np.asarray(np.add.outer(self.in_part("taps", number, axis.kernel) * axis.dilation, starts))

    def inside(self, axis: Axis, number: int, positions: Array) -> Array:
        return (positions >= axis.visible.start) & (positions < axis.visible.stop)

    def pitch(self, axis: Axis) -> int:
        return axis.size

    def offsets(self) -> Array:
        """The offset in an input channel of each (tap, output pixel), or PADDING."""
        flat, real = np.zeros((1, 1), np.intp), np.ones((1, 1), bool)
        for number, axis in enumerate(self.problem.axes):
            positions = self.positions(axis, number)
            flat = cross(np.add, flat * self.pitch(axis), positions)
            real = cross(np.logical_and, real, self.inside(axis, number, positions))
        return np.where(real, flat, PADDING)

    @property
    def y_shape(self) -> tuple[int, ...]:
        return (*self.problem.y_shape[:2], *map(self.outputs, self.problem.axes))

    def gather(self, x: Array, fill: float) -> Array:
        border = np.full((*x.shape[:2], 1), fill, x.dtype)
        return np.concatenate([pixels(x), border], axis=2).take(self.offsets(), axis=2, mode="wrap")

    def scatter(self, shares: Shares) -> Array:
        """The transpose of `gather`."""
        shape = self.problem.x_shape
        dx = np.zeros((*shape[:2], prod(shape[2:]) + 1), F32)
        for targets, term in self.scattered(shares):
            dx[:, :, targets] = self.accumulate(dx[:, :, targets], term)
        return dx[:, :, :PADDING].reshape(shape)

    def scattered(self, shares: Shares) -> Iterator[tuple[Array, Array]]:
        """Offsets and their shares. None repeats within a tap or a window, so this loops over the fewer."""
        if self.problem.taps <= prod(self.y_shape[2:]):
            for taps in self.parts("taps"):
                yield from zip(self.offsets(), np.moveaxis(shares(taps, ALL), 2, 0), strict=True)
        else:
            order = self.window_order
            for outputs in self.parts("outputs", order):
                terms = np.moveaxis(shares(ALL, outputs), 3, 0)
                yield from zip(self.offsets().T[::order], terms[::order], strict=True)

    # Sums

    def accumulate(self, so_far: Array, term: Array) -> Array:
        return np.asarray(so_far + term)

    def total(self, terms: Array) -> Array:
        """The sum over the first axis."""
        return np.asarray(terms.sum(axis=0, dtype=F32))

    def matmul(self, a: Array, b: Array) -> Array:
        """(groups, rows, n) times (groups, n, columns)."""
        return np.asarray(a @ b)

    def affine(self, w: Array, columns: Array, bias: Array | None) -> Array:
        y = self.matmul(w, columns)
        return y if bias is None else y + bias.reshape(*w.shape[:2], 1)

    # Convolution

    def grouped(self, tensor: Array) -> Array:
        """(N, C, rows, pixels) as a matrix per group: (groups, C / groups * rows, N * pixels)."""
        batch, channels, rows, count = tensor.shape
        groups = self.problem.groups
        return tensor.transpose(1, 2, 0, 3).reshape(groups, channels // groups * rows, batch * count)

    def filters(self, w: Array) -> Array:
        return w.reshape(self.problem.groups, len(w) // self.problem.groups, prod(w.shape[1:]))

    def images(self, matrices: Array, shape: tuple[int, ...]) -> Array:
        """The inverse of `grouped`, for one row."""
        return matrices.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1)

    def convolve(self, x: Array, fill: float, product: Callable[[Array], Array]) -> Array:
        """The product of the gathered columns: (groups, filters, N * output pixels)."""

        def step() -> Array:
            windows = self.gather(x, fill)
            y = product(self.grouped(windows))
            return y.reshape(*y.shape[:2], len(x), windows.shape[3])

        y = self.by_outputs(step)
        return y.reshape(*y.shape[:2], prod(y.shape[2:]))

    def forward(self, x: Array, w: Array, bias: Array | None) -> Array:
        y = self.convolve(x, 0, lambda columns: self.affine(self.filters(w), columns, bias))
        return self.images(y, self.y_shape)

    def backward_data(self, dy: Array, w: Array) -> Array:
        def shares(taps: slice, outputs: slice) -> Array:
            weights, gradient = pixels(w)[:, :, taps], pixels(dy)[:, :, None, outputs]
            products = self.matmul(self.filters(weights).swapaxes(1, 2), self.grouped(gradient))
            shape = self.problem.in_channels, weights.shape[2], len(dy), gradient.shape[3]
            return products.reshape(shape).transpose(2, 0, 1, 3)

        return self.scatter(shares)

    def backward_weights(self, x: Array, dy: Array) -> Array:
        gradient, dw = self.grouped(pixels(dy)[:, :, None]), np.empty(self.problem.w_shape, F32)
        for taps in self.parts("taps"):
            part = pixels(dw)[:, :, taps]
            columns = self.grouped(self.gather(x, 0)).swapaxes(1, 2)
            part[...] = self.matmul(gradient, columns).reshape(part.shape)
        return dw

    def backward_bias(self, dy: Array) -> Array:
        return self.total(np.moveaxis(dy, 1, -1).reshape(len(dy) * prod(dy.shape[2:]), dy.shape[1]))

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        return self.affine(w[None], x.T[None], bias).squeeze(0).T

    # Integers

    def integer_matmul(self, w: Array, columns: Array) -> Array:
        # Exact: the sums stay far below 2^53.
        return np.asarray((w.astype(np.float64) @ columns.astype(np.float64)).astype(np.int64))

    def integer_sums(self, x: Array, w: Array, zero_point: int) -> Array:
        centred = x.astype(np.int16) - zero_point
        return self.convolve(centred, 0, lambda columns: self.integer_matmul(self.filters(w), columns))

    def rescale(self, sums: Array, scale: Array) -> Array:
        return np.asarray(sums.astype(F32) * scale)

    def quantise(self, y: Array, zero_point: int) -> Array:
        return np.asarray(np.rint(y + zero_point))

    def saturate(self, y: Array, dtype: np.dtype[Any]) -> Array:
        return np.asarray(y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))

    # Pooling

    def winners(self, windows: Array) -> Array:
        """The tap of each window's maximum. Padding holds -inf, and must lose a tie with real input."""
        first_real = (self.offsets() != PADDING).argmax(axis=0)
        return np.asarray(np.where(windows.max(axis=2) == -np.inf, first_real, windows.argmax(axis=2)))

    def part_maximum(self, x: Array) -> tuple[Array, Array]:
        windows = self.gather(x, -np.inf)
        taps = self.winners(windows)
        return np.take_along_axis(windows, taps[:, :, None], axis=2)[:, :, 0], taps

    def maximum(self, x: Array) -> tuple[Array, Array]:
        """Each window's largest value and its tap, both (N, C, output pixels)."""
        values, taps = zip(*(self.part_maximum(x) for _ in self.parts("outputs")), strict=True)
        return np.concatenate(values, axis=2), np.concatenate(taps, axis=2)

    def route(self, dy: Array, taps: Array) -> Array:
        numbers = np.arange(self.problem.taps)[:, None]

        def shares(run: slice, outputs: slice) -> Array:
            return np.where(taps[:, :, None, outputs] == numbers[run], dy[:, :, None, outputs], 0)

        return self.scatter(shares)

    def counted(self, axis: Axis, number: int, with_padding: bool) -> Array:
        """How many taps of each window count along one axis."""
        positions = self.positions(axis, number)
        real = positions < axis.size + axis.after if with_padding else self.inside(axis, number, positions)
        return np.asarray(real.sum(axis=0))

    def divisors(self, with_padding: bool) -> Array:
        counts = np.ones(1, np.intp)
        for number, axis in enumerate(self.problem.axes):
            counts = np.outer(counts, self.counted(axis, number, with_padding)).ravel()
        return counts.astype(F32)

    def divide(self, values: Array, divisors: Array) -> Array:
        return np.asarray(values / np.maximum(divisors, 1))

    def window_sums(self, x: Array) -> Array:
        return self.total(np.moveaxis(self.gather(x, 0), 2, 0))

    def average(self, x: Array, with_padding: bool) -> Array:
        return self.by_outputs(lambda: self.divide(self.window_sums(x), self.divisors(with_padding)))

    def spread(self, dy: Array, with_padding: bool) -> Array:
        each = self.divide(dy, self.by_outputs(lambda: self.divisors(with_padding)))[:, :, None]
        shares = np.broadcast_to(each, (*dy.shape[:2], self.problem.taps, dy.shape[2]))
        return self.scatter(lambda taps, outputs: shares[:, :, taps, outputs])

    # Post-ops

    def operand(self, array: Array, role: str, shape: tuple[int, ...]) -> Array:
        return spread_over_output(role, self.load(array, role), shape)

    def binary_ops(self, y: Array, multiply: Array | None, add: Array | None) -> Array:
        if multiply is not None:
            y = y * self.operand(multiply, "multiply", y.shape)
        return y if add is None else y + self.operand(add, "add", y.shape)

    def relu(self, z: Array) -> Array:
        return np.where(z < 0, 0, z)

    def sigmoid(self, z: Array) -> Array:
        return np.asarray(1 / (1 + exp(-z)))

    def gelu(self, z: Array) -> Array:
        return np.asarray(0.5 * z * (1 + erf(z * sqrt(0.5))))

    def gelu_tanh(self, z: Array) -> Array:
        return np.asarray(0.5 * z * (1 + np.tanh(cubic(z))))

    def silu(self, z: Array) -> Array:
        return np.asarray(z * self.sigmoid(z))

    def activate(self, z: Array, activation: str | None) -> Array:
        return z if activation is None else np.asarray(getattr(self, activation)(z))

    def clamp(self, y: Array, low: float, high: float) -> Array:
        return np.asarray(np.minimum(np.maximum(y, low), high))

    def limit(self, y: Array, clamp: Clamp) -> Array:
        if clamp is None:
            return y
        low, high = clamp
        return self.clamp(y, -np.inf if low is None else low, np.inf if high is None else high)

    def epilogue(self, z: Array, activation: str | None, clamp: Clamp) -> Array:
        return self.limit(self.activate(z, activation), clamp)

    def mask(self, z: Array) -> Array:
        return z > 0


def pixels(tensor: Array) -> Array:
    return tensor.reshape(*tensor.shape[:2], prod(tensor.shape[2:]))


def boxes(shape: tuple[int, ...], most: int) -> Iterator[tuple[slice, tuple[slice, ...]]]:
    """Cuts a grid into runs of at most `most` points, or one. Each comes flat, and as leading slices."""
    most = max(most, 1)
    if prod(shape) <= most:
        yield ALL, ()
        return
    cut = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most)
    inner = prod(shape[cut + 1 :])
    for row, outer in enumerate(np.ndindex(shape[:cut])):
        for start in range(0, shape[cut], most // inner):
            stop = min(start + most // inner, shape[cut])
            run = slice((row * shape[cut] + start) * inner, (row * shape[cut] + stop) * inner)
            yield run, (*(slice(index, index + 1) for index in outer), slice(start, stop))


def cross(combine: np.ufunc, outer: Array, inner: Array) -> Array:
    """Joins two (tap, output) tables into the table of both axes."""
    table: Array = combine(outer[:, None, :, None], inner[None, :, None, :])
    return table.reshape(len(outer) * len(inner), -1)
