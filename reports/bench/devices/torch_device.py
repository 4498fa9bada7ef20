"""Any device of PyTorch's, timed by its events, or by the host's clock if it has none."""

import copy
import os
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ....oracle.devices.interop import to_numpy, to_torch
from ....oracle.errors import GateError
from ....problems import Array
from .device import UNKNOWN_CACHE, DeviceFacts

_FASTEST_CLOCK = 3e9  # a hold is counted in cycles, so on a slower device it only lasts longer


class TorchDevice:
    def __init__(self, address: str) -> None:
        self._address = address
        try:
            self._device = torch.empty(1, device=address).device
            self._module = torch.get_device_module(self._device)
        except Exception as error:
            raise GateError(f"PyTorch {torch.__version__} cannot use the device {address}: {error}") from None
        if hasattr(self._module, "set_device"):  # events and waits apply to the current device
            self._module.set_device(self._device)
        self._has_events = hasattr(getattr(self._module, "Event", None), "elapsed_time")
        can_hold = self._has_events and hasattr(self._module, "_sleep")
        name, cache, memory = self._properties()
        library = f"PyTorch {torch.__version__}"
        if self._device.type == "cuda":
            library += f" with cuDNN {torch.backends.cudnn.version()}"
        clock = "device events" if self._has_events else "the host's clock"
        kind = self._device.type
        self.facts = DeviceFacts(f"{name} ({kind})", library, kind != "cpu", clock, can_hold, cache, memory)

    def _properties(self) -> tuple[str, int, int]:
        host_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if self._device.type == "cpu":
            told: Any = getattr(self._module, "get_capabilities", dict)()
            return told.get("cpu_name", "CPU"), _host_cache(), host_memory
        told = getattr(self._module, "get_device_properties", lambda _: None)(self._device)
        cache = getattr(told, "L2_cache_size", 0) or getattr(told, "last_level_cache_size", 0)
        if not cache or torch.version.hip:  # AMD's GPUs have a further level behind L2
            cache = UNKNOWN_CACHE
        return getattr(told, "name", "device"), cache, getattr(told, "total_memory", host_memory)

    def put(self, array: Array) -> Any:
        return to_torch(array, self._address)

    def get(self, result: Any) -> Any:
        if isinstance(result, tuple | list):
            return tuple(map(self.get, result))
        # Any other object could put off its work until it is read, which is after the timing.
        if result is not None and type(result) not in (torch.Tensor, np.ndarray):
            raise TypeError(f"the kernel returns a {type(result).__name__}; return a plain tensor")
        self._module.synchronize()
        return copy.copy(to_numpy(result))

    def copy(self, target: Any, source: Any) -> None:
        target.copy_(source)

    @cached_property
    def _filler(self) -> Any:
        return torch.ones((2, self.facts.cache_bytes // 4), device=self._device)

    def sweep(self) -> None:
        self.copy(*self._filler)

    def yardstick(self, kind: str) -> Callable[[], Any]:
        torch.set_num_threads(1)
        if kind != "matmul":
            return self.sweep
        side = 2048 if self.facts.is_gpu else 384
        a, b, out = torch.full((3, side, side), 0.5, device=self._device)
        return partial(torch.matmul, a, b, out=out)

    def hold(self, seconds: float) -> None:
        self._module._sleep(int(seconds * _FASTEST_CLOCK))

    def time(self, enqueue: Callable[[], list[Any]], hold: float) -> float:
        wait = self._module.synchronize
        wait()
        if not self._has_events:
            began = time.perf_counter()
            enqueue()
            wait()
            return time.perf_counter() - began
        start, end = (self._module.Event(enable_timing=True) for _ in range(2))
        if hold:
            self.hold(hold)
        start.record()
        enqueue()
        wait()  # for every stream: the event alone would wait only for its own
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def evidence(self, result: Any) -> None:
        pass

    def release(self) -> None:
        getattr(self._module, "empty_cache", tuple)()


def _host_cache() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((1024 * int(each.read_text().strip().rstrip("K")) for each in sizes), default=UNKNOWN_CACHE)
