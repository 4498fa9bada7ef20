"""Faults that need the call before: caches whose keys lack something, and results in reused buffers."""

from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np

from kernelgate.problems import Array, Axis, Problem

from ..kernels import Blocked, Kernel
from .registry import Category

sequence = Category("the call before")

T = TypeVar("T")


class KeepsLastPlan(Kernel):
    """A cache of one entry. Its key always holds the dtype."""

    plan: tuple[Hashable, Any] | None = None

    def cached(self, key: Hashable, fresh: T) -> T:
        if self.plan is None or self.plan[0] != (key, self.dtype):
            self.plan = (key, self.dtype), fresh
        kept: T = self.plan[1]
        return kept


@sequence("conv", "mb2ic4oc4_ih6kh3ph1", before={"descriptor": "mb2ic4oc4_ih6kh3ph0"})
class PlanKeyLacksPadding(KeepsLastPlan):
    """The plan holds the leading pads, but its key does not, so windows start where the last call's did."""

    def begin(self, problem: Problem, first: Array, threads: int | None) -> None:
        super().begin(problem, first, threads)
        p = self.problem
        self.pads = self.cached((p.x_shape, p.w_shape, p.stride, p.dilation), p.padding)

    def positions(self, axis: Axis, number: int) -> Array:
        return np.asarray(super().positions(axis, number) + axis.before - self.pads[number][0])


@sequence(
    "avg_pool_backward", "mb2ic4_ih6kh3ph1", count_include_pad=False, before={"count_include_pad": True}
)
class DivisorTableKeyLacksFlag(KeepsLastPlan):
    """The table of divisors is cached by geometry, without count_include_pad."""

    def spread(self, dy: Array, with_padding: bool) -> Array:
        return super().spread(dy, self.cached(self.problem, with_padding))


@sequence("conv_int8", "mb2ic4oc4_ih6kh3", "u8", x_zero_point=3, before={"x_zero_point": 4})
class PlanKeyLacksZeroPoint(KeepsLastPlan, Blocked):
    """The input's zero point is compiled into the kernel, which is cached by shapes alone."""

    def integer_sums(self, x: Array, w: Array, zero_point: int) -> Array:
        return super().integer_sums(x, w, self.cached(self.problem, zero_point))


@sequence(
    "conv_backward_weights",
    "mb2ic4oc4_ih6kh3",
    "bf16",
    layouts={"x": "channels_last"},
    before={"layouts": {}},
)
class ReorderKeyLacksStrides(KeepsLastPlan):
    """The reorder of x is cached without its strides, and takes the axes in the last call's order."""

    def read(self, array: Array, role: str) -> Array:
        if role != "x":
            return array
        order = np.argsort(-np.abs(array.strides), kind="stable")
        assumed = self.cached(self.problem, order)
        return array.transpose(order).reshape(np.take(array.shape, assumed)).transpose(np.argsort(assumed))


@sequence("linear", "mb4ic8oc8", "f16", add="full", before={})
class GraphKeyLacksResidualAddress(KeepsLastPlan):
    """A captured graph is replayed with new x, w and bias, but with the addend that it was captured with."""

    def binary_ops(self, y: Array, multiply: Array | None, add: Array | None) -> Array:
        key = (self.problem, None if add is None else (add.shape, add.dtype))
        return super().binary_ops(y, multiply, self.cached(key, None if add is None else add.copy()))


@sequence("conv_backward_data", "mb2ic4oc4_ih6kh3", before={})
class ResultLivesInPlanBuffer(KeepsLastPlan):
    """Without `out`, the result is the plan's own buffer, which the next call on that plan overwrites."""

    def allocate(self, like: Array) -> Array:
        return self.cached((self.problem, like.dtype), super().allocate(like))


@sequence("max_pool", "mb2ic4_ih6kh2sh2", return_indices=True, before={})
class IndicesLiveInScratch(Kernel):
    """The indices are returned as a view of scratch that only grows, and that the next call reuses."""

    def __init__(self) -> None:
        self.scratch = np.empty(0, np.uint8)

    def hand_over(self, indices: Array) -> Array:
        if self.scratch.size < indices.nbytes:
            self.scratch = np.empty(indices.nbytes, np.uint8)
        view = self.scratch[: indices.nbytes].view(indices.dtype).reshape(indices.shape)
        view[...] = indices
        return view
