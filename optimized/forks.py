"""Keeps `fork` from copying a lock that another thread holds, which the child could never take."""

import os
from collections.abc import Callable
from functools import wraps
from threading import RLock
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_lock = RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def delays_forks(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that may take a lock, as an import does: a fork waits until it has returned."""

    @wraps(function)
    def guarded(*args: P.args, **keywords: P.kwargs) -> R:
        with _lock:
            return function(*args, **keywords)

    return guarded
