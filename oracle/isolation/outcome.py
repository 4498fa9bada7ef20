"""What came of a case's calls, and what an exception among them means."""

import re
import traceback
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

from ..devices.torch_device import TorchDevice

_LARGE_WORK, _MOST_BYTES_A_TERM = 10**7, 64
_OURS = str(Path(__file__).parent)


@dataclass
class Outcome:
    results: list[Any] = field(default_factory=list)  # one for each call that gave other bits
    returned: Any = None  # where that is not what the call left in `out`
    seconds: float = 0.0  # of the last call
    first_seconds: float = 0.0  # of the first, less any that it waited for a core
    skipped: str | None = None
    kind: str | None = None  # of a failure that needs no reference to see
    message: str = ""
    cause: str | None = None  # the same for every failure of one fault, where that can be told
    is_fatal: bool = False  # this process can make no further call


def outcome_of(error: BaseException, steps: int, device: TorchDevice | None) -> Outcome:
    if device and (fault := device.fault()):
        return Outcome(kind="crash", message=f"the kernel broke its device: {fault}", is_fatal=True)
    if isinstance(error, NotImplementedError):
        return Outcome(skipped=str(error) or "not implemented")
    if isinstance(error, MemoryError) and _could_be_needed(error, steps):
        return Outcome(skipped="the kernel ran out of memory")
    is_modest = not re.search(r"allocate [\d.]+ [GTPE]iB", str(error))  # as an autotuner's scratch is
    if device and device.is_out_of_memory(error) and (is_modest or _could_be_needed(error, steps)):
        return Outcome(skipped="the kernel needs more than a job's share of --device-memory")
    return _raised(error)


def _could_be_needed(error: Any, steps: int) -> bool:
    """A slow kernel may hold every term of a large call at once. A request for more is a size gone wrong."""
    asked = prod(error.shape) * error.dtype.itemsize if hasattr(error, "shape") else 0  # NumPy's says so
    return steps > _LARGE_WORK and asked <= _MOST_BYTES_A_TERM * steps


def _place_of(frame: traceback.FrameSummary) -> str:
    return f"{Path(frame.filename).name}:{frame.lineno}"


def _raised(error: BaseException) -> Outcome:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OURS)] or frames[-1:]
    own = [frame for frame in theirs if frame.filename == theirs[0].filename][-1]
    caller = f", called from {_place_of(own)}" * (own is not theirs[-1])
    place, text = _place_of(theirs[-1]), " ".join(str(error).split())[:400]
    # One line can raise for many reasons, and many lines for one: the first words tell reasons apart.
    words = " ".join(word for word in text.split()[:6] if word.isalpha())
    message = f"the kernel raised {type(error).__name__} at {place}{caller}: {text}"
    return Outcome(kind="crash", message=message, cause=f"{type(error).__name__}: {words or place}")
