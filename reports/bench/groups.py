"""Checks a large grouped weight gradient, on which the reference would take minutes.

Groups are independent, so a few are drawn, and copies of them are shuffled over all the groups. Every output
is still judged.
"""

from dataclasses import replace
from math import gcd
from typing import Any

import numpy as np

from ...problems import Array, Conv
from .rows import BenchRow

_DRAWN = 8
_LEAST_STEPS = 2**29


class Groups:
    def __init__(self, problem: Conv) -> None:
        self.count, self._drawn, self._shape = problem.groups, gcd(problem.groups, _DRAWN), problem.w_shape
        inputs, outputs = (
            channels // self.count * self._drawn for channels in (problem.in_channels, problem.out_channels)
        )
        self.sample = replace(problem, in_channels=inputs, out_channels=outputs, groups=self._drawn)
        self._sources = np.random.default_rng(0).permutation(self.count) % self._drawn

    @classmethod
    def of(cls, row: BenchRow) -> "Groups | None":
        problem = row.workload.problem
        if not (row.device and row.primitive == "conv_backward_weights" and isinstance(problem, Conv)):
            return None
        # With fewer drawn, a kernel that mixes up groups could go unseen.
        return cls(problem) if problem.steps >= _LEAST_STEPS and problem.groups % _DRAWN == 0 else None

    def spread(self, operand: Array) -> Array:
        batch, _, *pixels = operand.shape
        spread = np.take(operand.reshape(batch, self._drawn, -1), self._sources, axis=1)
        return spread.reshape(batch, -1, *pixels)

    def complaint(self, dw: Any) -> str | None:
        is_whole = isinstance(dw, np.ndarray) and dw.shape == self._shape
        return None if is_whole else f"the result must be one array of shape {self._shape}"

    def parts(self, dw: Array) -> list[Array]:
        """Each is a result of the sample."""
        by_group = dw.reshape(self.count, -1, *dw.shape[1:])
        copies = np.argsort(self._sources, kind="stable").reshape(self._drawn, -1).T
        return [by_group[copy].reshape(-1, *dw.shape[1:]) for copy in copies]
