"""How fast a function has been: this tells a hang from a slow kernel, and sizes the problems that it gets."""

from collections import deque
from collections.abc import Iterator, Mapping
from math import inf
from statistics import median

from .compilation import Compilations

_LEAST_TIMEOUT = 3.0
_FIRST_CALL_SECONDS = 30.0  # for imports and JIT compilation
_SLOWEST_RATE = 2e-5  # seconds for one multiply-add, in the slowest Python loops on a busy machine
_USUAL_WORK, _USUAL_SECONDS = 100_000, 0.01
_TELLING_WORK = 500
_LARGEST_KEPT = 3
_PATIENT_SECONDS = 10.0
_LARGE_SECONDS = 1.5  # for one call on a large problem of the search
_SLUGGISH_SECONDS = 0.002
_SLUGGISH_CASE_SECONDS, _SLUGGISH_LARGE_SECONDS = 0.06, 0.5
_SPLURGE_SECONDS = 8.0


class Pace:
    def __init__(self) -> None:
        self._first: float | None = None
        self._seconds: deque[float] = deque(maxlen=40)
        self._rates: deque[float] = deque(maxlen=15)
        self._largest: list[tuple[int, float]] = []
        self._best_rates: dict[str, float] = {}  # seconds for one unit of each of `_counts`
        self._has_splurged = False
        self.compilations = Compilations()

    @property
    def has_begun(self) -> bool:
        return self._first is not None

    def record(self, work: int, seconds: float, sizes: Mapping[str, int] | None = None) -> None:
        if self._first is None:
            self._first = seconds
            return
        for name, count in _counts(sizes or {}):
            self._best_rates[name] = min(self._best_rates.get(name, inf), seconds / count)
        self._seconds.append(seconds)
        self._largest = sorted([*self._largest, (work, seconds)])[-_LARGEST_KEPT:]
        if work > _TELLING_WORK:
            self._rates.append((seconds - min(self._seconds)) / work)

    def timeout(self, work: int, is_cold: bool) -> float:
        """`is_cold`: this process has not yet run the function."""
        rate = min(_SLOWEST_RATE, 2e-8 + 10 * max(self._rates)) if len(self._rates) > 2 else _SLOWEST_RATE
        return _LEAST_TIMEOUT + self.start_up(is_cold) + 5 * max(self._seconds, default=0) + rate * work

    def start_up(self, is_cold: bool) -> float:
        first = _FIRST_CALL_SECONDS if self._first is None else 3 * self._first * is_cold
        return first + 3 * self.compilations.longest

    def short_timeout(self, work: int, is_cold: bool) -> float:
        """For a case that is expected to hang."""
        usual = median(self._seconds) + work * median(self._rates) if self._rates else 0.02
        return 0.1 + 10 * usual + 2 * ((self._first or 0) * is_cold + self.compilations.longest)

    @property
    def largest_work(self) -> int:
        return self._largest[-1][0] if self._largest else 0

    def affordable_work(self, timeout: float) -> float:
        """By the best rate on the largest problems so far: one slow call may be the machine's doing."""
        seconds = min(max(_LARGE_SECONDS, 10 * min(self._seconds, default=0.0)), timeout / 8)
        return seconds * max((work / took for work, took in self._largest), default=float("inf"))

    @property
    def is_sluggish(self) -> bool:
        """Even on the smallest problems, as an interpreter is. Its time then follows its loops."""
        return min(self._seconds, default=0) > _SLUGGISH_SECONDS

    def allowance(self, sizes: Mapping[str, int], *, is_large: bool) -> float:
        """The seconds for a case of a sluggish kernel. One gets many, to pass a limit on its programs."""
        seconds = _SLUGGISH_LARGE_SECONDS if is_large else _SLUGGISH_CASE_SECONDS
        if (
            is_large
            and not self._has_splurged
            and max(self.loop_seconds(sizes), default=0) > 10 * _SPLURGE_SECONDS
        ):
            seconds, self._has_splurged = _SPLURGE_SECONDS, True
        return seconds + 4 * min(self._seconds, default=0)

    def loop_seconds(self, sizes: Mapping[str, int]) -> list[float]:
        """What each loop would take at the best rate so far, the longest first."""
        return sorted((count * self._best_rates.get(name, 0) for name, count in _counts(sizes)), reverse=True)

    @property
    def patience(self) -> float:
        """How long a call that is running when the time ends is awaited."""
        return max(_PATIENT_SECONDS, 3 * max(self._seconds, default=0), 3 * self.compilations.longest)

    @property
    def effort(self) -> float:
        """1, or the power of a quarter at which a usual case takes about 10 ms."""
        effort = 1.0
        # One slow call may be the machine's doing, and must not change the cases of a seed.
        if len(self._rates) > 2 and sum(seconds > 3 * _USUAL_SECONDS for seconds in self._seconds) > 2:
            allowed = _USUAL_SECONDS + 4 * min(self._seconds)
            while effort > 1 / 64 and median(self._rates) * _USUAL_WORK * effort > 2 * allowed:
                effort /= 4
        return effort


def _counts(sizes: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """How often a loop may run: along one dimension, or along it and all those outside it."""
    outer = 1
    for name, size in sizes.items():
        outer *= max(size, 1)
        yield from ((name, max(size, 1)), (f"up to {name}", outer))
