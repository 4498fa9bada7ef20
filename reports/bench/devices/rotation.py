"""Times a call on a device, over copies of its operands that it never finds in the cache."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, inf
from typing import Any

from ..jobs import BenchJob, Prepared, Turn, size_of
from .device import Device, DeviceFacts

MOST_CALLS = 256  # in one sample
_MOST_BYTES, _MEMORY_SHARE = 2**30, 16  # of the copies and their results
_SAMPLE_SECONDS = 2e-3  # far above the wait that ends a sample
_WARM_UP_SECONDS = 0.025  # for a GPU to raise its clock
_LONGEST_HOLD = 0.05


def copies_needed(device: DeviceFacts, operand_bytes: int, result_bytes: int) -> int:
    """So many that twice the cache passes between two uses of one, or that no sample uses one twice."""
    wanted = min(1 + ceil(2 * device.cache_bytes / max(operand_bytes, 1)), MOST_CALLS)
    room = min(_MOST_BYTES, device.memory_bytes // _MEMORY_SHARE)
    return max(1, min(wanted, room // max(operand_bytes + result_bytes, 1)))


@dataclass
class _Copy:
    operands: dict[int | str, Any]
    calls: list[Prepared]  # on these operands, with the other options of each job
    job: int = 0  # whose values the operands hold
    result: Any = None  # kept until the next call, so that results rotate too


class Rotation:
    """Given two jobs that differ in their data, each copy changes over to the other before every sample.

    So a result that was remembered by address, or left over from an earlier call, is wrong.
    """

    def __init__(
        self, device: Device, jobs: Sequence[BenchJob], prepare: Callable[[BenchJob], Prepared]
    ) -> None:
        device.release()
        self._device, self._jobs, self._prepare = device, jobs, prepare
        self._sources = [self._upload(job) for job in jobs] if jobs[1:] else []
        self._copies: list[_Copy] = []
        self._may_hold = jobs[0].may_hold and device.facts.can_hold
        self._samples, self._host_seconds = 0, inf
        self._add_copy()
        self._copies[0].result = self._copies[0].calls[0].run()  # compiles and tunes
        operand_bytes = sum(each.nbytes for each in jobs[0].operands.values())
        self._most_copies = copies_needed(device.facts, operand_bytes, size_of(self._copies[0].result))

    def result(self) -> Any:
        """Of a repeated call on the first job's data."""
        self._enqueue(1)
        return self._read(self._copies[0])

    def result_behind_hold(self) -> Any:
        """Of a call whose operands get the second job's data only once a hold has ended.

        It is wrong if the call starts work that does not wait for the stream. A hold would hide that work.
        """
        self._device.get(self._copies[0].result)
        self._device.hold(_LONGEST_HOLD)
        self._fill(self._copies[0], 1)
        return self.result()

    def turn(self, shape: tuple[int, int] | None) -> Turn:
        count, calls = shape or (self._jobs[0].samples, self._calls_in_a_sample())
        began = time.perf_counter()
        self._sample(calls, is_warm_up=True)
        while self._device.facts.is_gpu and time.perf_counter() - began < _WARM_UP_SECONDS:
            self._sample(calls, is_warm_up=True)
        watched = random.SystemRandom().choice(self._copies[:calls])
        turn, quickest = Turn([], calls), [inf] * len(self._jobs)
        for _ in range(count):
            turn.samples.append(seconds := self._sample(calls))
            if self._sources and seconds < quickest[watched.job]:  # the quickest sample becomes the time
                quickest[watched.job], turn.results[watched.job] = seconds, self._read(watched)
        return turn

    def _calls_in_a_sample(self) -> int:
        calls = 1
        for _ in range(2):  # one call alone can be mostly the wait
            self._sample(calls, is_warm_up=True)
            calls = min(ceil(_SAMPLE_SECONDS / self._sample(calls)), MOST_CALLS)
            if self._may_hold:  # the host must be able to enqueue them all within one hold
                calls = min(calls, ceil(_LONGEST_HOLD / (2 * self._host_seconds)))
            if calls == 1:
                break
        return calls

    def _sample(self, calls: int, is_warm_up: bool = False) -> float:
        """Seconds per call. A hold lets the host enqueue them all first, so that its share is left out."""
        while len(self._copies) < min(calls, self._most_copies):
            self._add_copy()
        self._samples += 1
        for index, copy in enumerate(self._copies[:calls] if self._sources else ()):
            # Not in strict alternation, which an allocator that reuses two blocks would match.
            self._fill(copy, (index.bit_count() + self._samples) % 2)
        self._device.sweep()
        is_held = self._may_hold and not is_warm_up
        hold = min(2 * calls * self._host_seconds, _LONGEST_HOLD) if is_held else 0

        def enqueue() -> list[Any]:
            began = time.perf_counter()
            evidence = self._enqueue(calls)
            if is_warm_up:
                self._host_seconds = (time.perf_counter() - began) / calls
            return evidence

        return max(self._device.time(enqueue, hold) / calls, 1e-9)  # a coarse timer can give 0

    def _enqueue(self, calls: int) -> list[Any]:
        evidence = []
        for number in range(calls):
            copy = self._copies[number % len(self._copies)]
            copy.result = copy.calls[copy.job].run()
            evidence.append(self._device.evidence(copy.result))
        return evidence

    def _upload(self, job: BenchJob) -> dict[int | str, Any]:
        return {key: self._device.put(array) for key, array in job.operands.items()}

    def _add_copy(self) -> None:
        operands = self._upload(self._jobs[0])
        calls = [self._prepare(job.with_operands(operands)) for job in self._jobs]
        self._copies.append(_Copy(operands if self._sources else {}, calls))

    def _fill(self, copy: _Copy, job: int) -> None:
        copy.job = job
        for key, operand in copy.operands.items():
            self._device.copy(operand, self._sources[job][key])

    def _read(self, copy: _Copy) -> Any:
        return copy.calls[copy.job].read(self._device.get(copy.result))
