"""The radii of convolution through a transform, which mixes the values of a plane.

Winograd's F(m, r) computes A'[(G g) * (B' d)] on each axis. An error in one transformed product reaches an
output multiplied by a row of A', and that product's size is set by rows of G and B'. Tiles may lie anywhere,
so each plane's largest value stands for all of it.
"""

from dataclasses import replace
from functools import cache
from math import log2, prod, sqrt
from typing import Any

import numpy as np

from ...problems import Array, Axis, Conv
from .bound import magnitude
from .given import regularity
from .multilinear import Sum
from .rounding import LARGEST, SMALLEST_NORMAL, SMALLEST_SUBNORMAL, U

_POINTS = (0, 1, -1, 2, -2)  # and infinity
_TILES = (2, 4)
_TRANSFORM_ROUNDINGS = 24  # at most four on each axis of each of the three transforms
_TILES_OVER_A_PIXEL = 9


def is_winograd_shape(problem: Any) -> bool:
    shape = (problem.kernel_size, problem.stride, problem.dilation) if isinstance(problem, Conv) else None
    return shape == ((3, 3), (1, 1), (1, 1))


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


def winograd_radius(sums: Sum) -> Array:
    call, (first, second) = sums.call, sums.call.operation.factors
    # The weight gradient sums over tiles of dy, which plays the filter's part.
    is_gradient = "batch" not in call.operation.outputs[0].along
    peaks = {
        name: np.maximum(_over_planes(call.arrays[name], np.inf), SMALLEST_NORMAL) for name in (first, second)
    }
    power = 2 if call.symmetric else 1
    is_irregular = (
        call.nature == "given" and regularity([call.arrays[first], call.arrays[second]], call.terms, 0) < 0.01
    )
    radii = []
    for tile in _TILES:
        tiles = prod(size // tile + 2 for size in call.problem.output_size) if is_gradient else 1
        totals = {first: tiles * peaks[first] ** power, second: peaks[second] ** power}
        if is_gradient and call.thin > 1:  # most tiles are empty
            totals[first] = np.minimum(
                totals[first], _TILES_OVER_A_PIXEL * _over_planes(call.arrays[first], power) ** power
            )
        channels = _between_planes(sums, totals)
        steps = channels.call.operation.terms(channels.call.problem) * tiles + _TRANSFORM_ROUNDINGS
        steps = min(steps, 4 * call.terms + _TRANSFORM_ROUNDINGS)
        is_random = call.symmetric or is_irregular
        gain = amplification(*((3, tile) if is_gradient else (tile, 3)), 2 if is_random else 1)
        growth = 2 * sums.confidence * sqrt(steps) if is_random else steps
        radii.append(gain * growth * (U * channels.value ** (1 / power) + tiles * SMALLEST_SUBNORMAL))
    radius: Array = np.maximum(*radii)
    if call.nature in ("exact", "random"):
        return radius
    # A transformed operand, or a product of two, may overflow where no term of the definition does.
    largest = _between_planes(sums, {name: np.maximum(each, 1) for name, each in peaks.items()}).value
    return np.where(largest * tiles * amplification(4, 3, 1) > LARGEST, np.inf, radius)


def fft_radius(sums: Sum) -> Array:
    """Each transform errs by about u log2(size) of its plane's norm, or underflows; the channels add up."""
    call = sums.call
    size = 2 * prod(max(axis.size, axis.padded, 1) for axis in call.problem.axes)
    planes = {name: _over_planes(call.arrays[name], 2) for name in call.operation.factors}
    norms = _between_planes(
        sums, {name: each + size * SMALLEST_NORMAL * (each > 0) for name, each in planes.items()}
    )
    channels = norms.call.terms
    growth = 3 * log2(size) + (sums.confidence if call.symmetric else channels)
    radius = growth * (U * norms.value + size * channels * SMALLEST_SUBNORMAL)
    largest = np.maximum(norms.value, max(each.max(initial=0) for each in planes.values()))
    return np.where(largest * size > LARGEST, np.inf, radius)


def _between_planes(sums: Sum, planes: dict[str, Array]) -> Sum:
    """The same operation on one number for each plane."""
    problem = replace(sums.call.problem, axes=(Axis(1),) * sums.call.problem.rank)
    return Sum(replace(sums.call, problem=problem, arrays=planes, thin=1), 1)


def _over_planes(array: Array, norm: float) -> Array:
    norms = np.zeros(array.shape[:2])
    step = max(1, 2**20 // max(prod(array.shape[1:]), 1))
    for start in range(0, len(array) if array.size else 0, step):
        planes = magnitude(array[start : start + step])
        norms[start : start + step] = np.linalg.norm(planes.reshape(*planes.shape[:2], -1), norm, axis=2)
    return norms.reshape(*norms.shape, *[1] * (array.ndim - 2))
