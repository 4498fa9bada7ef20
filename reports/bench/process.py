"""A timing process, as its parent sees it. It is stopped between requests, so its threads cannot spin."""

import os
import signal
import sys
from typing import Any

from ...oracle.errors import GateError
from ...oracle.isolation.child import Child, Died
from .peers.location import onednn_environment
from .store import Store
from .worker import Worker

_LOG_TAIL = 400
_LOAD_SECONDS = 300  # imports do not count toward a call's timeout


class RequestFailed(Exception):
    """The runtime raised, crashed or hung."""


class Process:
    """Starts on the first request, and again after a crash."""

    def __init__(self, runtime: str, backend: str, store: Store, timeout: float) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        environment.pop("OMP_WAIT_POLICY", None)  # sleeping threads would add their waking to every call
        if runtime == "onednn":
            environment |= onednn_environment()
        descriptor, self._timeout = store.file.fileno(), timeout
        self._child = Child(environment, Worker, (runtime, backend, descriptor), descriptors=[descriptor])

    @property
    def alive(self) -> bool:
        return self._child.is_running

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def send(self, method: str, *arguments: Any) -> None:
        self._child.resume()
        self._child.send(_answer, method, *arguments)

    def receive(self) -> Any:
        """Raises NotImplementedError where the runtime declines, and RequestFailed for any other trouble."""
        timeout = max(self._timeout, _LOAD_SECONDS)
        try:
            self._child.start(timeout)
            return self._child.receive(timeout := self._timeout)
        except TimeoutError:
            raise RequestFailed(f"no answer in {timeout:g} s") from None
        except Died as death:
            cause = f"crashed: {signal.strsignal(-death.status)}" if death.status < 0 else str(death)
            output = death.output[-_LOG_TAIL:].strip()
            raise RequestFailed(f"{cause}: {output}" if output else cause) from None
        finally:
            self._child.pause()

    def close(self) -> None:
        self._child.close()


def _answer(worker: Worker, method: str, *arguments: Any) -> Any:
    """Runs in the child. A runtime's own exceptions stay there, as the parent may be unable to load them."""
    try:
        return getattr(worker, method)(*arguments)
    except NotImplementedError as error:
        raise NotImplementedError(str(error) or "not implemented") from None
    except (GateError, ImportError) as error:
        raise RequestFailed(str(error)) from None
    except SystemExit as error:
        raise RequestFailed(f"exited with status {error.code or 0}") from None
    except Exception as error:
        raise RequestFailed(f"{type(error).__name__}: {error}") from None
