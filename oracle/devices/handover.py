"""Giving a kernel the operands that lie in host memory: as they are, as tensors, or on another device."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...problems import Array
from ..model.layouts import POISON
from .host import Slot
from .interop import same_bits, to_numpy, to_torch
from .torch_device import TorchDevice

_ALIGNMENT = 256  # of a device's allocations


class Handover:
    """For the calls of one case. Each gets the same objects, at the same addresses."""

    def __init__(self, arrays: str, device: TorchDevice | None, slots: Mapping[str, Slot]) -> None:
        self._is_torch, self._device = arrays == "torch", device
        self._mirrors: list[tuple[Array, Any]] = []  # each window, and its copy on the device
        self._staged: list[Any] = []
        self.operands = {name: self._operand(slot) for name, slot in slots.items()}

    def _operand(self, slot: Slot) -> Any:
        """On a device, inside a copy of its whole poisoned window, with its strides and its misalignment."""
        if not self._is_torch:
            return slot.array.view()
        tensor = to_torch(slot.array.view(), "cpu")
        if self._device is None:
            return tensor
        lead = slot.window.ctypes.data % _ALIGNMENT
        mirror = self._device.poisoned(lead + len(slot.window))[lead:]
        self._mirrors.append((slot.window, mirror))
        offset = (lead + slot.offset) // slot.array.itemsize
        return tensor.new_empty(0, device=mirror.device).set_(
            mirror.untyped_storage(), offset, tensor.shape, tensor.stride()
        )

    def option(self, value: Any) -> Any:
        return (
            to_torch(np.empty(0, value), "cpu").dtype
            if self._is_torch and isinstance(value, np.dtype)
            else value
        )

    def begin(self, result_bytes: Iterable[int]) -> None:
        """The operands arrive late, on the caller's stream, as an earlier layer's results do."""
        if self._is_torch:
            from torch.autograd.graph import increment_version

            for tensor in self.operands.values():  # as any other change in place would
                increment_version(tensor)
        if self._device is None:
            return
        self._staged = [to_torch(window, "cpu").to(mirror.device) for window, mirror in self._mirrors]
        for _, mirror in self._mirrors:
            mirror.fill_(POISON)
        self._device.poison_free_blocks(result_bytes)
        self._device.delay()
        for (_, mirror), staged in zip(self._mirrors, self._staged, strict=True):
            mirror.copy_(staged)

    def finish(self, results: Iterable[Any]) -> bool:
        """Waits for the device, and brings back each window. Returns whether the results were ready in time.

        In time is when the next layer would read them, on the caller's stream.
        """
        if self._device is None:
            return True
        tensors = [each.detach() for each in results if hasattr(each, "detach")]
        early = [each.clone() for each in tensors]
        self._device.synchronize()
        for window, mirror in self._mirrors:
            window[...] = mirror.cpu().numpy()
        return same_bits(to_numpy(tuple(early)), to_numpy(tuple(tensors)))
