"""A torch device: its streams, allocator and share of memory. What a kind of device lacks is left out."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..errors import GateError
from ..model.layouts import POISON

MOST_JOBS = 4  # by default, on one device: each has a context of its own there
_DELAY_CYCLES = 2_000_000  # about a millisecond, which outlasts a launch from Python
_HEADROOM = 2**22  # bytes that are poisoned beyond the results' own, for a kernel's scratch
_MOST_SMALL = 2**20  # a larger request is not served from the pool of small blocks
_MOST_KEPT = 2**27


@dataclass(frozen=True)
class Share:
    """The tensors of all jobs together take at most `gib` of a device's memory; by default, half of it."""

    gib: float | None = None
    jobs: int = 1

    def fraction(self, total: int) -> float:
        return min(self.gib * 2**30 / total if self.gib else 0.5, 1.0) / self.jobs


class TorchDevice:
    def __init__(self, name: str, share: Share) -> None:
        import torch

        self._torch = torch
        try:
            self.device = torch.empty(1, device=name).device  # with its index
            self._module = torch.get_device_module(self.device)
            self._module.set_device(self.device)  # Triton launches on the current one
        except (AssertionError, RuntimeError) as error:
            raise GateError(f"the device {name!r} cannot be used: {str(error).splitlines()[0]}") from None
        if hasattr(self._module, "set_per_process_memory_fraction") and hasattr(self._module, "mem_get_info"):
            total = self._module.mem_get_info(self.device)[1]
            self._module.set_per_process_memory_fraction(share.fraction(total), self.device)

    def poisoned(self, size: int) -> Any:
        return self._torch.full((size,), POISON, dtype=self._torch.uint8, device=self.device)

    def poison_free_blocks(self, coming: Iterable[int]) -> None:
        """So that `torch.empty` gives poison. `coming` are the bytes of what a call is known to allocate."""
        self.synchronize()
        if sum(blocks := self._free_blocks()) > _MOST_KEPT:  # left by a large call
            self._module.empty_cache()
            blocks = self._free_blocks()
        # The allocator gives the smallest block that fits, so asking for each size takes every block.
        held = [self.poisoned(size) for size in sorted(blocks, reverse=True)]
        del held
        held = [self.poisoned(size) for size in (*coming, _HEADROOM // 8, _HEADROOM)]
        del held

    def _free_blocks(self) -> list[int]:
        segments: list[Any] = []
        with suppress(AttributeError, RuntimeError):  # only CUDA's own allocator lists its blocks
            segments = self._module.memory_snapshot()
        return [
            min(block["size"] - start, piece)
            for segment in segments
            if segment["device"] == self.device.index
            and not segment["stream"]  # other streams' blocks, and those of graphs, cannot be asked for
            and not any(segment.get("segment_pool_id", ()))
            for block in segment["blocks"]
            if block["state"] == "inactive"
            for piece in [_MOST_SMALL if segment["segment_type"] == "small" else block["size"]]
            for start in range(0, block["size"], piece)
        ]

    def delay(self) -> None:
        """Holds the caller's stream back, so that a stream which does not wait for it runs too early."""
        if hasattr(self._module, "_sleep"):
            self._module._sleep(_DELAY_CYCLES)

    def synchronize(self) -> None:
        """Every stream."""
        self._module.synchronize(self.device)

    def fault(self) -> str | None:
        """After an illegal access, every later call in this process fails with the same error."""
        try:
            self.synchronize()
        except RuntimeError as error:
            return str(error).strip().partition("\n")[0]
        return None

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, self._torch.OutOfMemoryError)
