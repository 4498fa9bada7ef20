"""The main program of a child process."""

import faulthandler
import os
import resource
import signal
import socket
import sys
import traceback
import warnings
from contextlib import suppress
from glob import glob
from io import TextIOWrapper
from pathlib import Path
from typing import Any, cast

from .channel import SHOW_STACK, receive, send

_PF_EXITING = 4  # Linux can still list a thread for a moment after it was joined


def main(descriptor: int) -> None:
    """Prepares once, then serves each connection that it is handed: in a fork, where that is safe."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    faulthandler.register(SHOW_STACK, all_threads=False)
    for stream in (sys.stdout, sys.stderr):  # we read them, whatever the terminal can show
        cast(TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    control = socket.socket(fileno=descriptor)
    with suppress(EOFError, ConnectionError):
        prepare, arguments, may_fork = receive(control)
        state, error = _attempt(prepare, *arguments)
        forks = may_fork and _survives_forks()
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as connection:
                server = os.fork() if forks else 0
                if not server:
                    _serve(connection, state, forks, error)
            send(control, os.waitstatus_to_exitcode(os.waitpid(server, 0)[1]))


def _serve(connection: socket.socket, state: Any, forks: bool, error: Exception | None) -> None:
    connection.setblocking(True)
    try:
        send(connection, (os.getpid(), forks, error))
        while error is None:
            function, arguments = receive(connection)
            reply = _attempt(function, state, *arguments)
            sys.stdout.flush()
            send(connection, reply)
            del arguments, reply  # or a large case's arrays would stay through the next one
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _attempt(function: Any, *arguments: Any) -> tuple[Any, Exception | None]:
    try:
        return function(*arguments), None
    except Exception as error:
        error.add_note(traceback.format_exc())
        return None, error


def _survives_forks() -> bool:
    """An OpenMP team, a JIT's pool or a GPU's driver would not survive a fork. Each has threads.

    OpenBLAS has threads too, but ends them at a fork and restarts them on demand: so count after one.
    """
    with suppress(OSError), warnings.catch_warnings(action="ignore"):
        trial = os.fork() or os._exit(0)
        os.kill(trial, signal.SIGKILL)  # it may be stuck on another thread's lock
        os.waitpid(trial, 0)
    threads = 0
    for status in glob("/proc/self/task/*/stat"):
        with suppress(OSError):  # it is gone
            threads += not int(Path(status).read_bytes().rpartition(b")")[2].split()[6]) & _PF_EXITING
    return threads == 1
