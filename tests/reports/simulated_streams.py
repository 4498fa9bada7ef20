"""Gives `cpu:0` two streams, timing events and a hold, on a clock that only `launch` and a hold advance."""

import torch

from kernelgate.reports.bench.devices.torch_device import TorchDevice

_ends = {"current": 0.0, "side": 0.0}
_held = []  # what waits on the current stream, while it is held


def launch(stream, seconds, work):
    _ends[stream] += seconds
    _held.append(work) if _held and stream == "current" else work()


def _sleep(cycles):
    _ends["current"] += cycles / 1e9
    _held.append(tuple)


def _synchronize(device=None):
    while _held:
        _held.pop(0)()
    _ends.update(dict.fromkeys(_ends, max(_ends.values())))


class _Event:
    def __init__(self, enable_timing=False):
        assert enable_timing

    def record(self):
        self.time = _ends["current"]

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return 1e3 * (end.time - self.time)


torch.cpu.Event, torch.cpu._sleep, torch.cpu.synchronize = _Event, _sleep, _synchronize
TorchDevice.copy = lambda _, target, source: launch("current", 0, lambda: target.copy_(source))
