"""The process that loads one runtime and times its calls."""

import ctypes
import faulthandler
import importlib
import os
import sys
import time
import timeit
import tracemalloc
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from . import yardstick
from .devices.device import DeviceFacts, open_device
from .devices.rotation import Rotation
from .jobs import BenchJob, Prepared, Turn, size_of
from .store import loaded

_SAMPLE_SECONDS = 2e-4  # quicker calls are timed in batches
_WARM_UP_SECONDS = 1e-3  # for the threads to wake and the caches to fill
_SLOW_SECONDS = 0.03  # from here on a call is its own warm-up, and a turn is one call
_LONG_SECONDS = 0.004  # from here on a turn has two samples, not three


class Worker:
    def __init__(self, runtime: str, backend: str, store: int) -> None:
        self._name, self._backend, self._store = runtime, backend, store
        self._slots: dict[str, Any] = {}
        faulthandler.disable()  # its dump would bury the last words of a runtime that crashes
        with suppress(Exception, SystemExit):  # a failure repeats in the first answer
            self.load()

    @cached_property
    def _runtime(self) -> Any:
        if self._name in ("onednn", "torch"):
            return importlib.import_module(f".peers.{self._name.replace('torch', 'pytorch')}", __package__)
        if self._name == "subject":
            from .backend import Backend

            return Backend(self._backend)
        from .peers.graphs import GraphRuntime

        return GraphRuntime(self._name)

    def load(self) -> None:
        if self._name != "yardstick":
            _ = self._runtime

    def version(self) -> str:
        return str((yardstick if self._name == "yardstick" else self._runtime).VERSION)

    def describe(self) -> Any:
        return self._runtime.describe()

    def device(self, address: str) -> DeviceFacts:
        return open_device(address).facts

    def limits(self, threads: int) -> tuple[float, float]:
        from ...optimized import machine

        return machine.fma_peak(threads), machine.copy_bandwidth(threads)

    def _load(self, job: BenchJob) -> BenchJob:
        arrays = tuple(loaded(array, self._store, job.alignment) for array in job.arrays)
        options = {name: loaded(value, self._store, job.alignment) for name, value in job.options.items()}
        if job.route == "f32":
            arrays = tuple(array.astype(np.float32) for array in arrays)
            if options.get("bias") is not None:
                options["bias"] = options["bias"].astype(np.float32)
        return replace(job, arrays=arrays, options=options)

    def prepare(self, slot: str, *jobs: BenchJob) -> None:
        """On a device, a second job has other data for the same call."""
        self._slots.pop(slot, None)
        if address := jobs[0].device:
            self._slots[slot] = Rotation(
                open_device(address), [*map(self._load, jobs)], self._runtime.prepare
            )
        else:
            self._slots[slot] = self._runtime.prepare(self._load(jobs[0])).run

    def prepare_yardstick(self, slot: str, kind: str, span: int, job: BenchJob) -> None:
        if job.device:
            device = open_device(job.device)
            work = Prepared(device.yardstick(kind))
            self._slots[slot] = Rotation(device, [job], lambda _: work)
        else:
            self._slots[slot] = yardstick.prepare(kind, span, job.threads)

    def result_behind_hold(self, slot: str, *jobs: BenchJob) -> Any:
        self.prepare(slot, *jobs)
        return self._slots[slot].result_behind_hold()

    def check(self, slot: str, job: BenchJob, thorough: bool) -> tuple[Any, str, int | None]:
        """Prepares the call and makes it. Gives its result, a description, and the memory that it took."""
        if job.device:
            self.prepare(slot, job)
            return self._slots[slot].result(), "", None
        job, runtime, scratch = self._load(job), self._runtime, None
        if thorough:
            prepared, peak = _traced(runtime, job)
        else:
            prepared = runtime.prepare(job)
        result = prepared.read(prepared.run())  # when thorough, a repeated call, like those that are timed
        if thorough and prepared.untraced is not None:
            scratch = max(0, peak - size_of(result)) + prepared.untraced
        self._slots[slot] = prepared.run
        return result, prepared.detail, scratch

    def turn(self, slot: str, shape: tuple[int, int] | None) -> Turn:
        """`shape` repeats an earlier turn's count of samples, and of calls in each."""
        if isinstance(rotation := self._slots[slot], Rotation):
            return rotation.turn(shape)
        timer = timeit.Timer(self._slots[slot])
        _spread_threads()
        start, quickest = time.perf_counter(), timer.timeit(1)
        if quickest >= _SLOW_SECONDS and shape in (None, (1, 1)):
            quickest = quickest if shape else min(quickest, timer.timeit(1))
            if shape or quickest >= _SLOW_SECONDS:
                return Turn([quickest], 1)
        while time.perf_counter() - start < _WARM_UP_SECONDS:
            quickest = min(quickest, timer.timeit(1))
        samples, iterations = shape or (
            2 if quickest >= _LONG_SECONDS else 3,
            ceil(_SAMPLE_SECONDS / max(quickest, 1e-8)),
        )
        return Turn([total / iterations for total in timer.repeat(samples, iterations)], iterations)

    def release(self) -> None:
        self._slots.clear()


def _traced(runtime: Any, job: BenchJob) -> tuple[Prepared, int]:
    """The peak memory of preparing the call and making it once. After imports, it measures again."""
    for _ in range(2):
        modules = len(sys.modules)
        tracemalloc.start()
        try:
            prepared = runtime.prepare(job)
            prepared.run()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        if len(sys.modules) == modules:
            break
    return prepared, peak


def _spread_threads() -> None:
    """Moves the other threads off this one's CPU, then frees them all again.

    Threads that wake together can land on one CPU, where a spinning barrier then costs whole time slices.
    """
    if sys.platform != "linux" or len(allowed := os.sched_getaffinity(0)) < 2:
        return
    own = {ctypes.CDLL(None).sched_getcpu()}
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError):  # the thread has ended
            if thread != os.getpid() and os.sched_getaffinity(thread) == allowed:
                os.sched_setaffinity(thread, allowed - own)
                os.sched_setaffinity(thread, allowed)
