"""An executor over child processes. It needs no `__main__` guard, and outlasts a lost worker."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from queue import LifoQueue
from typing import Any

from .child import Child

# Large arrays that are freed are kept for reuse, which saves most page faults.
ALLOCATOR_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
_WORKER_SETTINGS = ALLOCATOR_SETTINGS | {
    "OPENBLAS_NUM_THREADS": "1",  # each worker has a core already
    "MKL_NUM_THREADS": "1",
    "HYPOTHESIS_STORAGE_DIRECTORY": os.devnull,  # nothing of its own is kept, so it makes no folder
}


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool(Executor):
    def __init__(self, workers: int) -> None:
        self._children = [Child(_WORKER_SETTINGS | dict(os.environ)) for _ in range(workers)]
        self._idle: LifoQueue[Child] = LifoQueue()
        for child in self._children:
            self._idle.put(child)
        self._threads = ThreadPoolExecutor(workers)
        self._is_closing = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._threads.submit(self._run, fn, args, kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_closing = True
        for child in self._children:
            child.kill()
        self._threads.shutdown(cancel_futures=True)
        for child in self._children:
            child.close()

    def _run(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        child = self._idle.get()
        try:
            child.start()
            return None if self._is_closing else child.call(_apply, function, arguments, keywords)
        finally:
            self._idle.put(child)


def _apply(
    _: object, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    return function(*arguments, **keywords)
