"""Kernels that compile as they are called: telling that from a hang, and from slowness."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path
from time import perf_counter

from .frameworks import COMPILING_FRAME

_LEAST_SECONDS = 0.1  # of a compilation; a shorter one costs less than noticing it
_LEAST_GAIN = 5  # a call that compiled is so many times slower than the same call again
_LEAST_SEEN = 2
_COMPILERS = re.compile(r"cc1(plus)?|clang(\+\+|-\d+)?|nvcc|cicc|ptxas|hipcc|icpx|rustc|ninja|ld(\.\w+)?|as")


class Compilations:
    """Of one function. A slow call is made again at once: if that is quick, the first one compiled."""

    def __init__(self) -> None:
        self.count, self.longest, self.seconds = 0, 0.0, 0.0
        self._slow_twice = 0

    @property
    def are_usual(self) -> bool:
        return self.count >= _LEAST_SEEN

    def suspects(self, seconds: float) -> bool:
        """A kernel that is simply slow is not called twice for long."""
        return seconds >= _LEAST_SECONDS and self._slow_twice < 3 * (1 + self.count)

    def record(self, first: float, again: float, is_cold: bool) -> bool:
        """Whether the first call compiled. In a process that `is_cold`, it may only have been importing."""
        self._slow_twice += first < _LEAST_GAIN * again
        if first < _LEAST_GAIN * again or (is_cold and not self.are_usual):
            return False
        self.count += 1
        self.seconds += first
        self.longest = max(self.longest, first)
        return True


def own_clock() -> float:
    """Seconds, less those that this thread waited for a core, which would look like compiling."""
    with suppress(OSError, IndexError):
        return perf_counter() - int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) * 1e-9
    return perf_counter()


def is_compiling(stack: str, group: int) -> bool:
    """From the Python stack of a process, and from the programs that run in its process group."""
    return bool(COMPILING_FRAME.search(stack)) or any(map(_COMPILERS.fullmatch, _programs(group)))


def _programs(group: int) -> Iterator[str]:
    for path in glob("/proc/[0-9]*/comm"):
        with suppress(OSError):
            if os.getpgid(int(path.split("/")[2])) == group:
                yield Path(path).read_text(errors="replace").strip()
