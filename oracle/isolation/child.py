"""A process that runs functions for us, can be replaced when it dies, and never outlives us."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .channel import receive, send

_PACKAGE_PARENT = str(Path(__file__).parents[3])
_PROGRAM = f"""\
import sys
sys.path.append(sys.argv.pop(1))
from {__package__}.serve import main
main(int(sys.argv.pop()))
"""
# The shell's input is a pipe that only we hold. However we end, it closes, and the shell kills its group.
_WATCHDOG = ("/bin/sh", "-c", "read _; kill -s KILL 0")
_OUTPUT_TAIL = 4000
_EXIT_SECONDS = 10


class Died(Exception):
    def __init__(self, status: int, output: str) -> None:
        names = {-member.value: member.name for member in signal.Signals}
        super().__init__(
            f"was killed by {names[status]}" if status in names else f"exited with status {status}"
        )
        self.output = output


class Child:
    """`call(function, *arguments)` runs `function(state, *arguments)` there; `prepare` makes the state."""

    def __init__(
        self,
        environment: Mapping[str, str],
        prepare: Callable[..., Any] = tuple,
        arguments: tuple[Any, ...] = (),
        *,
        may_fork: bool = False,
    ) -> None:
        self._environment, self._preparation = environment, (prepare, arguments, may_fork)
        self._resources = ExitStack()
        self._control: socket.socket | None = None
        self._connection: socket.socket | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self.forks = False  # whether a fresh process costs only a fork

    @property
    def is_running(self) -> bool:
        return self._connection is not None

    def start(self, timeout: float | None = None) -> socket.socket:
        if self._connection is None:
            try:
                control = self._control or self._launch(timeout)
                self._connection, theirs = socket.socketpair()
                with theirs:
                    socket.send_fds(control, [b"."], [theirs.fileno()])
                self._server: int = receive(self._connection)
            except (EOFError, ConnectionError):
                died = Died(self._process.wait(), self.take_output())
                self.close()
                raise died from None
            except BaseException:
                self.close()
                raise
        return self._connection

    def call(self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> Any:
        """Raises what the function raises, or Died, or TimeoutError. The next call gets a new process."""
        connection = self.start()
        connection.settimeout(timeout)
        try:
            send(connection, (function, arguments))
            result, error = receive(connection)
        except (EOFError, ConnectionError):
            raise self._reap() from None
        except BaseException:
            self.retire()
            raise
        if error is not None:
            raise error
        return result

    def retire(self) -> None:
        """Ends the process that serves calls."""
        if self._connection is not None:
            with suppress(ProcessLookupError):
                os.kill(self._server, signal.SIGKILL)
            self._reap()

    def take_output(self) -> str:
        """The end of what the child has printed since this was last asked."""
        descriptor = self._output.fileno()
        tail = os.pread(descriptor, _OUTPUT_TAIL, max(0, os.fstat(descriptor).st_size - _OUTPUT_TAIL))
        os.ftruncate(descriptor, 0)
        os.lseek(descriptor, 0, os.SEEK_SET)  # the child shares this offset
        return tail.decode(errors="replace")

    def kill(self) -> None:
        """Safe from any thread: a call in progress raises Died."""
        if (watchdog := self._watchdog) is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(watchdog.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        if self._connection is not None:
            self._connection.close()
        self._control = self._connection = self._watchdog = None
        self._resources.close()

    def _launch(self, timeout: float | None) -> socket.socket:
        hold = self._resources.enter_context
        self._output = hold(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self._watchdog = hold(subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0))
        self._control, theirs = socket.socketpair()
        hold(self._control)
        with theirs:
            self._process = hold(
                subprocess.Popen(
                    (sys.executable, "-P", "-c", _PROGRAM, _PACKAGE_PARENT, str(theirs.fileno())),
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                    env=self._environment,
                    process_group=self._watchdog.pid,
                )
            )
        self._control.settimeout(timeout)
        send(self._control, self._preparation)
        self.forks, error = receive(self._control)
        if error is not None:
            raise error
        self._control.settimeout(_EXIT_SECONDS)
        return self._control

    def _reap(self) -> Died:
        assert self._connection is not None and self._control is not None  # noqa: PT018
        self._connection.close()
        self._connection = None
        with suppress(EOFError, OSError):
            if self.forks:
                return Died(receive(self._control), self.take_output())
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.kill()
        died = Died(self._process.wait(), self.take_output())
        self.close()
        return died
