"""A process that runs functions for us, can be replaced when it dies, and never outlives us."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .channel import SHOW_STACK, receive, send

_PACKAGE_PARENT = str(Path(__file__).parents[3])
_PROGRAM = f"""\
import sys
sys.path.append(sys.argv.pop(1))
from {__package__}.serve import main
main(int(sys.argv.pop()))
"""
# The shell's input is a pipe that only we hold. However we end, it closes, and the shell kills its group.
# A paused group gets SIGHUP at that moment, which the shell must survive.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP; read _; kill -s KILL 0")
_OUTPUT_TAIL = 20_000  # holds a deep stack
_EXIT_SECONDS, _STACK_SECONDS, _LONGEST_WAIT = 10, 0.1, 10**6


class Died(Exception):
    def __init__(self, status: int, output: str) -> None:
        names = {-member.value: member.name for member in signal.Signals}
        super().__init__(
            f"was killed by {names[status]}" if status in names else f"exited with status {status}"
        )
        self.status, self.output = status, output


class _Tail:
    """The end of what goes into a pipe. A thread keeps the pipe empty, until its last writer is gone."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._pipe, self._lock, self._kept = os.fdopen(descriptor, "rb", 0), threading.RLock(), b""
        threading.Thread(target=self._follow, daemon=True).start()

    def take(self, leave: str = "") -> str:
        with self._lock:
            self._read()
            kept, self._kept = self._kept, leave.encode()
        return kept.decode(errors="replace")

    def _follow(self) -> None:
        (waiting := select.poll()).register(self._pipe, select.POLLIN)
        while waiting.poll() and self._read() != b"":
            pass
        with self._lock:
            self._pipe.close()

    def _read(self) -> bytes | None:
        with self._lock:
            part = b"" if self._pipe.closed else self._pipe.read(2**20)  # all that a pipe can hold
            self._kept = (self._kept + (part or b""))[-_OUTPUT_TAIL:]
        return part


class Child:
    """`call(function, *arguments)` runs `function(state, *arguments)` there; `prepare` makes the state."""

    def __init__(
        self,
        environment: Mapping[str, str],
        prepare: Callable[..., Any] = tuple,
        arguments: tuple[Any, ...] = (),
        *,
        may_fork: bool = False,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._environment, self._preparation = environment, (prepare, arguments, may_fork)
        self._descriptors, self._resources = descriptors, ExitStack()
        self._server: int | None = None  # known once it has prepared
        self._control: socket.socket | None = None
        self._connection: socket.socket | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self.forks = False  # whether a fresh process costs only a fork

    @property
    def is_running(self) -> bool:
        return self._connection is not None

    def start(self, timeout: float | None = None) -> socket.socket:
        """Waits until the process has prepared."""
        try:
            connection, error = self._connect(timeout), None
            if self._server is None:
                self._server, self.forks, error = receive(connection)
        except (EOFError, ConnectionError):
            error = Died(self._process.wait(), self.take_output())
        except BaseException as other:
            error = other
        if error is not None:
            self.close()
            raise error
        return connection

    def call(self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> Any:
        """Raises what the function raises, or Died, or TimeoutError. The next call gets a new process."""
        self.start()
        self.send(function, *arguments, timeout=timeout)
        return self.receive(timeout)

    def send(self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> None:
        """The first half of `call`. It does not wait for a new process, so several can load at once."""
        try:
            with suppress(ConnectionError):  # `receive` then says how it died
                send(self._connect(timeout), (function, arguments))
        except BaseException:
            self.retire()
            raise

    def receive(self, timeout: float | None = None) -> Any:
        connection = self.start(timeout)
        try:
            result, error = receive(connection)
        except (EOFError, ConnectionError):
            raise Died(self._reap(), self.take_output()) from None
        except BaseException:
            self.retire()
            raise
        if error is not None:
            raise error
        return result

    def answers_within(self, seconds: float) -> bool:
        """Between `send` and `receive`. Its death counts as an answer."""
        assert self._connection is not None
        (waiting := select.poll()).register(self._connection, select.POLLIN)
        try:
            return bool(waiting.poll(1000 * min(max(seconds, 0), _LONGEST_WAIT)))
        except BaseException:
            self.retire()
            raise

    def activity(self) -> tuple[str, int]:
        """The Python stack of the call in progress, and the process group of all that it has started."""
        assert self._server is not None and self._watchdog is not None  # noqa: PT018
        printed = self.take_output()
        with suppress(ProcessLookupError):
            os.kill(self._server, SHOW_STACK)
        time.sleep(_STACK_SECONDS)
        return self._output.take(leave=printed), self._watchdog.pid

    def retire(self) -> None:
        """Ends the process that serves calls. Its output can be taken until the next one starts."""
        if self._server is not None:
            with suppress(ProcessLookupError):
                os.kill(self._server, signal.SIGKILL)
            self._reap()
        elif self.is_running:
            self.close()

    def take_output(self) -> str:
        """The end of what the child has printed since this was last asked."""
        return self._output.take()

    def pause(self) -> None:
        """Stops the process and all that it started, but not the watchdog."""
        self._signal(signal.SIGSTOP)
        if self._watchdog is not None:
            self._watchdog.send_signal(signal.SIGCONT)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        """Safe from any thread: a call in progress raises Died."""
        self._signal(signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        if self._connection is not None:
            self._connection.close()
        self._control = self._connection = self._watchdog = self._server = None
        self._resources.close()

    def _signal(self, number: int) -> None:
        if (watchdog := self._watchdog) is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(watchdog.pid, number)

    def _connect(self, timeout: float | None) -> socket.socket:
        if self._connection is None:
            if self._control is not None:
                self.take_output()  # the last fork's
            self._connection, theirs = socket.socketpair()
            with theirs, suppress(ConnectionError):  # the connection then ends too
                socket.send_fds(self._control or self._launch(timeout), [b"."], [theirs.fileno()])
        self._connection.settimeout(timeout)
        return self._connection

    def _launch(self, timeout: float | None) -> socket.socket:
        hold = self._resources.enter_context
        self._watchdog = hold(subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0))
        self._control, theirs = socket.socketpair()
        hold(self._control).settimeout(timeout)
        reader, writer = os.pipe()
        self._output = _Tail(reader)
        with theirs, open(writer, "wb") as output:
            self._process = hold(
                subprocess.Popen(
                    (sys.executable, "-P", "-c", _PROGRAM, _PACKAGE_PARENT, str(theirs.fileno())),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno(), *self._descriptors],
                    env=self._environment,
                    process_group=self._watchdog.pid,
                )
            )
        send(self._control, self._preparation)
        self._control.settimeout(_EXIT_SECONDS)
        return self._control

    def _reap(self) -> int:
        assert self._connection is not None and self._control is not None  # noqa: PT018
        self._connection.close()
        self._connection = self._server = None
        with suppress(EOFError, OSError):
            if self.forks:
                return int(receive(self._control))
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.close()
        return self._process.wait()
