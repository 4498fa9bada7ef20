"""The radius of Winograd's algorithm, from the norms of its transforms.

F(m, r) computes A'[(G g) * (B' d)] on each axis. An error in one transformed product reaches an output
multiplied by a row of A', and that product's size is set by rows of G and B'. Tiles may lie anywhere,
so each plane's largest value stands for all of it.
"""

from dataclasses import replace
from functools import cache
from math import prod, sqrt

import numpy as np

from ...problems import Array, Axis, Conv
from .rounding import SMALLEST_NORMAL, SMALLEST_SUBNORMAL, U
from .sums import Sums, magnitude

_POINTS = (0, 1, -1, 2, -2)  # and infinity
_TILES = (2, 4)
_TRANSFORM_ROUNDINGS = 24  # at most four on each axis of each of the three transforms


@cache
def amplification(outputs: int, taps: int, power: int) -> float:
    """Of F(outputs x outputs, taps x taps): the worst case for power 1, the root mean square for 2."""
    size = outputs + taps - 1

    def evaluation(degree: int) -> Array:
        return np.vstack([np.vander(_POINTS[: size - 1], degree, increasing=True), np.eye(degree)[-1]])

    a, g, b = (
        np.abs(m) ** power
        for m in (evaluation(outputs).T, evaluation(taps), np.linalg.inv(evaluation(size)).T)
    )
    return float((a @ (g.sum(axis=1) * b.sum(axis=1))).max() ** (2 / power))


def winograd_radius(sums: Sums) -> Array:
    call, problem = sums.call, sums.call.problem
    assert isinstance(problem, Conv)
    peaks = {name: _plane_peaks(call.arrays[name]) for name in call.primitive.operands}
    pointwise = Sums(replace(call, problem=replace(problem, axes=(Axis(1), Axis(1))), arrays=peaks), 1)
    power = 2 if call.symmetric else 1
    products = pointwise.run(lambda _, array: array**power)
    factor = 0.0
    for tile in _TILES:
        # The weight gradient sums over tiles of dy, which plays the filter's part.
        tiles = prod(size // tile + 2 for size in problem.output_size) if call.sums_over_batch else 1
        gain = amplification(3, tile, power) if call.sums_over_batch else amplification(tile, 3, power)
        steps = pointwise.terms * tiles + _TRANSFORM_ROUNDINGS
        growth = 2 * sums.confidence * sqrt(steps * tiles) if call.symmetric else steps * tiles
        factor = max(factor, gain * growth)
    radius: Array = factor * (U * products ** (1 / power) + SMALLEST_SUBNORMAL)
    return np.broadcast_to(radius, sums.value.shape)


def _plane_peaks(array: Array) -> Array:
    peaks = np.zeros((*array.shape[:2], 1, 1))
    for image, planes in enumerate(array):
        peaks[image] = magnitude(planes).max(axis=(1, 2), keepdims=True, initial=SMALLEST_NORMAL)
    return peaks
