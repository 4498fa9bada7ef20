"""Giving a kernel the operands that lie in host memory: as they are, as tensors, or on another device."""

from typing import Any

import numpy as np

from ...problems import Array
from .host import Slot
from .interop import to_torch

_ALIGNMENT = 256  # of a device's allocations


class Handover:
    def __init__(self, arrays: str, device: str) -> None:
        self._is_torch, self._device = arrays == "torch", device
        self._mirrors: list[tuple[Array, Any]] = []

    def operand(self, slot: Slot) -> Any:
        """On a device, inside a copy of its whole poisoned window, with its strides and its misalignment."""
        if not self._is_torch:
            return slot.array.view()
        tensor = to_torch(slot.array.view(), "cpu")
        if self._device == "cpu":
            return tensor
        window = to_torch(slot.window, "cpu")
        lead = slot.window.ctypes.data % _ALIGNMENT
        mirror = window.new_empty(lead + len(window), device=self._device)[lead:].copy_(window)
        self._mirrors.append((slot.window, mirror))
        offset = (lead + slot.offset) // slot.array.itemsize
        return tensor.new_empty(0, device=self._device).set_(
            mirror.untyped_storage(), offset, tensor.shape, tensor.stride()
        )

    def option(self, value: Any) -> Any:
        return (
            to_torch(np.empty(0, value), "cpu").dtype
            if self._is_torch and isinstance(value, np.dtype)
            else value
        )

    def finish(self) -> None:
        """Waits for all of the device's work, and brings back what it did to each window."""
        if self._mirrors:
            import torch

            torch.get_device_module(self._mirrors[0][1].device).synchronize(self._device)
        for window, mirror in self._mirrors:
            window[...] = mirror.cpu().numpy()
