"""A timing process, as its parent sees it. It is stopped between requests, so its threads cannot spin."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from .peers.location import onednn_environment
from .store import Store

_LOG_TAIL = 400
_LOAD_SECONDS = 300  # imports do not count toward a call's timeout


class RequestFailed(Exception):
    """The runtime raised, crashed or hung."""


class Process:
    """Starts on the first request, and again after a crash."""

    def __init__(self, runtime: str, backend: str, store: Store, timeout: float) -> None:
        self.runtime, self._backend, self._store, self._timeout = runtime, backend, store, timeout
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def alive(self) -> bool:
        return self._child is not None

    def restart(self) -> None:
        self.close()
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        descriptors = (theirs.fileno(), self._store.file.fileno())
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        environment.pop("OMP_WAIT_POLICY", None)  # sleeping threads would add their waking to every call
        if self.runtime == "onednn":
            environment |= onednn_environment()
        with theirs:
            # In a group of its own, a stopped child gets SIGHUP when we die, and no Ctrl-C before that.
            self._child = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    f"{__package__}.worker",
                    *map(str, descriptors),
                    self.runtime,
                    self._backend,
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=descriptors,
                process_group=0,
                env=environment,
            )
        self._connection.send(("load", ()))
        self._loading = True

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def send(self, method: str, *arguments: Any) -> None:
        if self._child is None:
            self.restart()
        with suppress(OSError):  # `receive` then says how it died
            self._signal(signal.SIGCONT)
            self._connection.send((method, arguments))

    def receive(self) -> Any:
        """Raises NotImplementedError where the runtime declines, and RequestFailed for any other trouble."""
        try:
            if self._loading:
                self._answer(max(self._timeout, _LOAD_SECONDS))  # a failure repeats in the next answer
                self._loading = False
            status, answer = self._answer(self._timeout)
            self._signal(signal.SIGSTOP)
        except (EOFError, OSError):
            raise RequestFailed(self._cause_of_death()) from None
        if status == "done":
            return answer
        raise (NotImplementedError if status == "declined" else RequestFailed)(answer)

    def _answer(self, timeout: float) -> Any:
        if not self._connection.poll(timeout):
            self.close()
            raise RequestFailed(f"no answer in {timeout:g} s")
        return pickle.loads(self._connection.recv_bytes())

    def _signal(self, number: int) -> None:
        assert self._child is not None
        os.killpg(self._child.pid, number)

    def _cause_of_death(self) -> str:
        child = self._child
        assert child is not None
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _LOG_TAIL))
        output = self._log.read().decode(errors="replace").strip()
        self.close()
        status = child.returncode
        cause = f"crashed: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
        return f"{cause}: {output}" if output else cause

    def close(self) -> None:
        if self._child is not None:
            with suppress(ProcessLookupError, PermissionError):
                self._signal(signal.SIGKILL)
            self._child.wait()
            self._child = None
            self._connection.close()
            self._log.close()
