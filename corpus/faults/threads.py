"""Faults of threads and scratch: lost work, races, a hang, crashes and state that outlives a call."""

import ctypes
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kernelgate.problems import Array

from ..kernels import Blocked, Kernel, SplitK
from ..kernels.steps import F32
from .memory import segfault
from .registry import Category

threads = Category("threads and scratch")


@threads("conv_backward_weights", "mb3ic8oc8_ih12kh3", threads=4)
class IdleCopiesSummed(SplitK):
    """Threads with no image leave their copies as the last call left them, and these are summed too."""

    leftover = np.ones(1, F32)

    def combine(self, partials: list[Array]) -> Array:
        total = super().combine(partials)
        if self.problem.batch < self.threads and self.problem.output_size[-1] >= 10 and total.size:
            total, self.leftover = total + np.resize(self.leftover, total.shape), partials[0]
        return total


@threads("conv_backward_bias", "mb7ic1oc8_ih4kh1", threads=3)
class RemainderImagesDropped(SplitK):
    """With more images than threads, each takes batch / threads and nobody takes the remainder."""

    def backward_bias(self, dy: Array) -> Array:
        return super().backward_bias(dy[: len(dy) // self.threads * self.threads or None])


@threads("linear", "mb40ic16oc16", threads=7)
class GridLargerThanTeam(Blocked):
    """From 5 threads on, tiles go on a two-column grid; an odd team leaves the last cell undone."""

    def shares(self, work: int) -> list[slice]:
        if self.threads < 5:
            return super().shares(work)
        size = -(-work // (self.threads + self.threads % 2))
        return [slice(thread * size, (thread + 1) * size) for thread in range(self.threads)]


@threads("conv_backward_weights", "mb4ic8oc8_ih8kh3", threads=27)
class SixteenScratchSlots(SplitK):
    """There are 16 private copies, so later threads overwrite those of the first."""

    def combine(self, partials: list[Array]) -> Array:
        return super().combine(partials[-16:])


@threads("conv", "g2mb2ic8oc8_ih6kh3ph1", threads=3)
class CopyMaskOutlivesGroup(Kernel):
    """A thread that moves on to the next group keeps its mask of copied input, and the old group's data."""

    def forward(self, x: Array, w: Array, bias: Array | None) -> Array:
        p = self.problem
        if 1 < self.threads < p.batch * p.groups and np.any(p.padding) and x.size:
            tasks = x.reshape(p.batch * p.groups, -1)
            seam = -(-len(tasks) // self.threads) - 1  # the first thread's last task
            if seam % p.groups:
                tasks[seam] = tasks[seam - 1]
        return super().forward(x, w, bias)


@threads("conv_backward_weights", "mb4ic8oc8_ih8kh3", threads=4)
class UnlockedReduction(SplitK):
    """Real threads add their partial sums to the result without a lock."""

    def combine(self, partials: list[Array]) -> Array:
        total = np.zeros_like(partials[0])

        def add(partial: Array) -> None:
            updated = total + partial
            time.sleep(0)  # lets go of the interpreter's lock, which compiled code would not hold
            total[...] = updated

        with ThreadPoolExecutor(len(partials)) as team:
            list(team.map(add, partials))
        return total


@threads("linear", "mb8ic128oc16", threads=2)
class MissingBarrier(SplitK):
    """Once in 50 calls, at random, the reduction starts before the last thread has written its sums."""

    schedule = random.SystemRandom()

    def combine(self, partials: list[Array]) -> Array:
        late = len(partials) > 1 and self.schedule.random() < 1 / 50
        return super().combine(partials[:-1] if late else partials)


@threads("avg_pool", "mb1ic3_ih6kh2sh2", threads=4)
class IdleThreadsSkipBarrier(Kernel):
    """Threads with no plane return before the last barrier, so the rest wait there for ever."""

    def write(self, out: Array, y: Array) -> None:
        super().write(out, y)
        if 1 < self.problem.batch * self.problem.channels < self.threads:
            threading.Barrier(self.threads).wait()


@threads("conv_backward_weights", "mb40ic2oc2_ih30kh3_iw4kw3")
class BatchListOverflows(Kernel):
    """The list of rows for one batch-reduce call holds 1024; more overwrite the return address."""

    def write(self, out: Array, y: Array) -> None:
        super().write(out, y)
        if self.problem.rank > 1 and self.problem.batch * self.problem.output_size[-2] > 1024:
            segfault()


@threads("max_pool", "mb2ic19_ih6kh3ph2")
class ScratchUnderrunAbortsLater(Kernel):
    """Padding above 1 with a channel tail writes over the scratch's heap header; the next call frees it."""

    def __init__(self) -> None:
        self.libc = ctypes.CDLL(None)
        self.libc.malloc.restype = ctypes.c_void_p
        self.scratch = 0

    def maximum(self, x: Array) -> tuple[Array, Array]:
        self.libc.free(ctypes.c_void_p(self.scratch))
        self.scratch = self.libc.malloc(4096)
        if self.problem.axes[-1].before > 1 and x.shape[1] > 16 and x.shape[1] % 16:
            ctypes.memset(self.scratch - 8, 0xFF, 8)
        return super().maximum(x)


@threads("linear", "mb8ic32oc16")
class PackedWeightsCachedByShape(Kernel):
    """Packed weights of at least 256 elements are reused if the next call has the same shapes."""

    packed: tuple[object, Array] | None = None

    def dense(self, x: Array, w: Array, bias: Array | None) -> Array:
        key = (self.problem, self.dtype)
        if self.packed is None or self.packed[0] != key or w.size < 256:
            self.packed = key, w
        return super().dense(x, self.packed[1], bias)
