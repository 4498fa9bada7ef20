"""The threads that a kernel sees: its user's, or an OpenMP team of another size."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_EARLY_LOOKS, _CALLS_A_LOOK = 8, 64  # finding the runtimes costs milliseconds, and they may load late


def thread_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.endswith(("_THREADS", "_THREAD_LIMIT"))}


class Teams:
    def __init__(self) -> None:
        self._calls = 0
        self._runtimes: Any = None

    @contextmanager
    def sized(self, count: int | None) -> Iterator[None]:
        with ExitStack() as restore:
            if count is not None:
                if torch := sys.modules.get("torch"):
                    restore.callback(torch.set_num_threads, torch.get_num_threads())
                restore.enter_context(self._openmp().limit(limits=count))
                if torch:
                    torch.set_num_threads(count)
            yield

    def _openmp(self) -> Any:
        if self._calls < _EARLY_LOOKS or self._calls % _CALLS_A_LOOK == 0:
            from threadpoolctl import ThreadpoolController

            self._runtimes = ThreadpoolController().select(user_api="openmp")
        self._calls += 1
        return self._runtimes
