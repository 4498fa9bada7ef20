"""What the benchmark needs of a device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from ....problems import Array

OPENCL = "opencl"
UNKNOWN_CACHE = 2**28  # assumed where a driver does not tell the size of its last level


@dataclass(frozen=True)
class DeviceFacts:
    name: str  # rows are compared only if they agree on it
    library: str
    is_gpu: bool
    clock: str
    can_hold: bool
    cache_bytes: int
    memory_bytes: int


class Device(Protocol):
    facts: DeviceFacts

    def put(self, array: Array) -> Any:
        """A new array on the device, in the same layout."""

    def get(self, result: Any) -> Any:
        """A NumPy copy of an array, or of each in a tuple."""

    def copy(self, target: Any, source: Any) -> None:
        """Between two arrays of one layout, without waiting."""

    def sweep(self) -> Any:
        """Moves twice the size of the cache through it."""

    def yardstick(self, kind: str) -> Callable[[], Any]:
        """Fixed work, which slows with the device and never with the code under test."""

    def hold(self, seconds: float) -> None:
        """Keeps what is enqueued next from starting for at least about this long."""

    def time(self, enqueue: Callable[[], list[Any]], hold: float) -> float:
        """The device's seconds for what `enqueue` starts. That returns the `evidence` of each call."""

    def evidence(self, result: Any) -> Any:
        """What `time` needs to keep of a call's result."""

    def release(self) -> None:
        """Gives unused memory back, for the other timing processes."""


@cache
def open_device(address: str) -> Device:
    """From "opencl", or from a device as torch names it."""
    if address == OPENCL:
        from .opencl_device import OpenCLDevice

        return OpenCLDevice()
    from .torch_device import TorchDevice

    return TorchDevice(address)
