"""The device of our OpenCL backend, timed by the timestamps of each kernel's own event."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ....optimized.opencl import default_queue, to_device, to_host
from ....optimized.opencl.runtime import cl
from ....problems import Array
from .device import UNKNOWN_CACHE, DeviceFacts


class OpenCLDevice:
    def __init__(self) -> None:
        device, profiled = default_queue().device, cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(default_queue().context, properties=profiled)
        is_gpu = bool(device.type & cl.device_type.GPU)
        # OpenCL does not say which level of a GPU's cache this is the size of.
        cache = max(device.global_mem_cache_size, UNKNOWN_CACHE * is_gpu) or UNKNOWN_CACHE
        self.facts = DeviceFacts(
            f"{device.name.strip()} (OpenCL)",
            f"driver {device.driver_version}",
            is_gpu,
            "OpenCL events",
            False,  # no hold is needed, since those timestamps leave out the host's share
            min(cache, device.max_mem_alloc_size),
            device.global_mem_size,
        )

    def put(self, array: Array) -> Any:
        return to_device(array, self._queue)

    def get(self, result: Any) -> Any:
        return to_host(result)

    def copy(self, target: Any, source: Any) -> None:
        # The queue runs in order, so only the latest event matters.
        target.events[:] = [cl.enqueue_copy(self._queue, target.base_data, source.base_data)]

    @cached_property
    def _filler(self) -> list[Any]:
        return [self.put(np.ones(self.facts.cache_bytes, np.uint8)) for _ in range(2)]

    def sweep(self) -> Any:
        self.copy(*self._filler)
        return self._filler[0]

    def yardstick(self, kind: str) -> Callable[[], Any]:
        return self.sweep

    def hold(self, seconds: float) -> None:
        pass

    def time(self, enqueue: Callable[[], list[Any]], hold: float) -> float:
        self._queue.finish()
        calls = enqueue()
        self._queue.finish()
        return float(sum(each.profile.end - each.profile.start for events in calls for each in events)) / 1e9

    def evidence(self, result: Any) -> list[Any]:
        return list(result.events)

    def release(self) -> None:
        pass
