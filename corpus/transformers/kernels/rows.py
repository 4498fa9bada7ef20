"""The operations over the last axis: softmaxes, the loss and the norms."""

import numpy as np

from kernelgate.problems import Array

from ...kernels.kernel import Operand, quiet
from ...kernels.steps import F32
from .steps import WHOLE, Steps, blocks, matrix


class Softmaxes(Steps):
    """One pass for the maximum, and one for the sum."""

    def statistics(self, x: Array) -> tuple[Array, Array]:
        """Each row's maximum, and its sum of exp(x - maximum)."""
        top = self.maximum(x)
        return top, self.total(self.exp(x - top))

    def probabilities(self, x: Array) -> Array:
        top, total = self.statistics(x)
        return self.divide(self.exp(x - top), total)

    def log_probabilities(self, x: Array) -> Array:
        top, total = self.statistics(x)
        return np.asarray(x - top - self.log(total))

    def classes(self, labels: Array) -> Array:
        return self.read(labels, "labels").astype(np.intp)[..., None]

    @quiet
    def softmax(self, x: Array) -> Array:
        return self.store(self.probabilities(self.begin(x, "x")))

    @quiet
    def log_softmax(self, x: Array) -> Array:
        return self.store(self.log_probabilities(self.begin(x, "x")))

    @quiet
    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        y = -self.log_probabilities(self.begin(logits, "logits"))
        return self.store(np.take_along_axis(y, self.classes(labels), -1)[..., 0])

    @quiet
    def softmax_backward(self, dy: Array, x: Array) -> Array:
        y = self.keep(self.probabilities(self.begin(x, "x")))
        weighted = y * self.load(dy, "dy")
        return self.store(weighted - y * self.total(weighted))

    @quiet
    def log_softmax_backward(self, dy: Array, x: Array) -> Array:
        y, dy = self.keep(self.log_probabilities(self.begin(x, "x"))), self.load(dy, "dy")
        return self.store(dy - self.total(dy) * self.exp(y))

    @quiet
    def cross_entropy_backward(self, dy: Array, logits: Array, labels: Array) -> Array:
        slope, classes = self.probabilities(self.begin(logits, "logits")), self.classes(labels)
        np.put_along_axis(slope, classes, np.take_along_axis(slope, classes, -1) - 1, -1)
        return self.store(self.keep(slope) * self.load(dy, "dy")[..., None])


class Norms(Steps):
    """One pass for the mean, and one for the variance."""

    rows_at_once = WHOLE  # in the gradients of w and bias

    def mean(self, x: Array) -> Array:
        return self.divide(self.total(x), np.array(x.shape[-1], F32))

    def mean_square(self, x: Array) -> Array:
        return self.mean(x * x)

    def moments(self, x: Array) -> tuple[Array, Array]:
        mean = self.mean(x)
        return mean, self.mean_square(x - mean)

    def inverse_root(self, variance: Array, eps: float) -> Array:
        return np.asarray(1 / np.sqrt(variance + np.float32(eps)))

    def standardise(self, x: Array, eps: float) -> tuple[Array, Array]:
        mean, variance = self.moments(x)
        rstd = self.inverse_root(variance, eps)
        return (x - mean) * rstd, rstd

    def column_totals(self, x: Array, role: str) -> Array:
        columns = matrix(x).T
        parts = (self.total(columns[:, rows])[:, 0] for rows in blocks(columns.shape[1], self.rows_at_once))
        return self.add_up(parts, role)

    @quiet
    def layer_norm(self, x: Array, w: Array, bias: Operand = None, *, eps: float) -> Array:
        y = self.standardise(self.begin(x, "x"), eps)[0] * self.load(w, "w")
        return self.store(y if bias is None else y + self.load(bias, "bias"))

    @quiet
    def rms_norm(self, x: Array, w: Array, *, eps: float) -> Array:
        x = self.begin(x, "x")
        return self.store(self.keep(x * self.inverse_root(self.mean_square(x), eps)) * self.load(w, "w"))

    @quiet
    def layer_norm_backward(
        self, dy: Array, x: Array, w: Array, bias: Operand = None, *, eps: float
    ) -> tuple[Array, Array, Array]:
        (unit, rstd), dy = self.standardise(self.begin(x, "x"), eps), self.load(dy, "dy")
        g = dy * self.load(w, "w")
        dx = (g - (unit * self.mean(unit * g) + self.mean(g))) * rstd
        dw, dbias = self.column_totals(dy * unit, "dw"), self.column_totals(dy, "dbias")
        return self.store(dx), self.store(dw), self.store(dbias)

    @quiet
    def rms_norm_backward(self, dy: Array, x: Array, w: Array, *, eps: float) -> tuple[Array, Array]:
        x, dy = self.begin(x, "x"), self.load(dy, "dy")
        rstd, g = self.inverse_root(self.mean_square(x), eps), self.keep(dy * self.load(w, "w"))
        unit = x * rstd
        dx = g * rstd - unit * (self.mean(unit * g) * rstd)
        return self.store(dx), self.store(self.column_totals(dy * self.keep(unit), "dw"))
