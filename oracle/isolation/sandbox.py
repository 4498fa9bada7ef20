"""A backend in a child process. Whatever a call does to that process comes back as an outcome."""

import hashlib
import os
import platform
import re
import sys
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from ...problems import DTYPES
from ..backends import NAMED, split_attribute
from ..devices.torch_device import Share
from ..errors import GateError
from ..generic.transport import unpacked
from ..model.call import Call
from ..model.capability import Capability
from ..model.case import Case
from ..model.geometry import work
from ..model.operation import Operation
from .child import Child, Died
from .compilation import is_compiling
from .harness import Harness, Request
from .outcome import Outcome
from .pace import Pace
from .pool import ALLOCATOR_SETTINGS
from .threads import thread_settings

_LOAD_SECONDS = _COMPILE_SECONDS = 600.0
_HISTORY, _MOST_COMPILED = 24, 200
_PATIENCE = 8
_CHECKING_ALLOCATOR = "libc_malloc_debug.so.0"
# An overrun that the checking allocator finds is an "invalid pointer"; these are its other complaints.
_ALLOCATOR_ABORT = re.compile(r"invalid (next )?size|corrupted|corruption")

# "short" where a hang is expected, "long" to tell one from a busy machine or a late compilation
Wait = Literal["short", "usual", "long"]


class OutOfTime(Exception):
    """The run's time has ended."""


class Unanswered(OutOfTime):
    """It ended during a call, which is then neither a pass nor a hang."""


@dataclass(frozen=True)
class Source:
    """A backend in a form that another process can load."""

    label: str  # as reports and replay commands name it
    payload: str | bytes
    search_path: tuple[str, ...]
    dtypes: tuple[str, ...] = tuple(DTYPES)  # loaded up front, so that no call and no fork waits for one
    threads: dict[str, str] = field(default_factory=thread_settings)  # the user's, whatever a worker's are
    is_watched: bool = False  # for the files behind it
    share: Share = Share()  # of a device's memory

    @property
    def digest(self) -> str | None:
        """Of the backend's own file or pickle."""
        if isinstance(self.payload, bytes):
            return hashlib.sha256(self.payload).hexdigest()
        file = Path(split_attribute(self.label)[0])
        return (
            hashlib.sha256(file.read_bytes()).hexdigest() if file.suffix == ".py" and file.is_file() else None
        )

    @classmethod
    def of(cls, backend: Any) -> "Source":
        search_path = tuple(os.path.abspath(entry) for entry in (*sys.path, "."))
        if (
            isinstance(backend, ModuleType)
            and backend.__name__ != "__main__"
            and hasattr(backend, "__file__")
        ):
            ours = {f"{__name__.split('.')[0]}.{module}": name for name, module in NAMED.items()}
            is_script = "." not in backend.__name__ and not hasattr(backend, "__path__")
            is_script &= str(backend.__file__).endswith(".py")
            backend = (
                os.path.relpath(str(backend.__file__))
                if is_script
                else ours.get(backend.__name__, backend.__name__)
            )
        if isinstance(backend, str | os.PathLike):
            label = os.fspath(backend)
            is_file = split_attribute(label)[0].endswith(".py")
            return cls(
                os.path.normpath(label) if is_file else label,
                os.path.abspath(label) if is_file else label,
                search_path,
            )
        return cls(getattr(backend, "__name__", type(backend).__name__), _pickled(backend), search_path)


class Sandbox:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._child = _child_for(source, checks_heap=True)
        self._checks_heap, self._is_abandoned = True, False
        self._warm: set[tuple[str, str]] = set()
        self._opened: set[str] = set()  # the ops whose device the present process has opened
        self.paces: dict[str, Pace] = defaultdict(Pace)
        self.history: deque[Case] = deque(maxlen=_HISTORY)  # what the present process has run
        self.compiled: deque[Case] = deque(maxlen=_MOST_COMPILED)  # the same, of calls that made it compile
        self.deadline = float("inf")

    @cached_property
    def description(self) -> tuple[dict[str, Capability], list[str]]:
        _ = self.packed_operations  # asked later, it could find the process dead and no time left
        self._start()
        return self._child.call(Harness.describe)  # type: ignore[no-any-return]

    @cached_property
    def packed_operations(self) -> dict[str, bytes | str]:
        self._start()
        return self._child.call(Harness.operations)  # type: ignore[no-any-return]

    @cached_property
    def operations(self) -> dict[str, Operation]:
        return unpacked(self.packed_operations)

    @property
    def capabilities(self) -> dict[str, Capability]:
        return self.description[0]

    def code(self) -> dict[str, str]:
        """Digests of the files that the present process has come to use since this was last asked."""
        if self._source.is_watched and self._child.is_running:
            with suppress(Died):
                return self._child.call(Harness.code, self._source.label in NAMED)  # type: ignore[no-any-return]
        return {}

    @property
    def restarts_cheaply(self) -> bool:
        return self._child.forks and not any(each.compilations.are_usual for each in self.paces.values())

    def paths_for(self, case: Case) -> list[str]:
        if not self.capabilities[case.op].paths:
            return []
        self._start()
        try:
            paths: list[str] = self._child.call(Harness.paths_for, case, timeout=_LOAD_SECONDS)
        except (Died, TimeoutError) as error:
            raise GateError(f"the backend's paths_for {error or 'hangs'} on {case}") from None
        return paths

    def run(self, case: Case, call: Call, wait: Wait = "usual", *, is_followed: bool = False) -> Outcome:
        pace, keywords = self.paces[case.op], self.capabilities[case.op].keywords(call)
        form = call.result_shape, call.result_dtype
        request = Request(case, call.arrays, keywords, form, is_followed, (*call.result_dtypes[1:],))
        if not (outcome := self._attempt(request, wait)).results:
            return outcome
        seconds, is_cold = outcome.seconds, (case.op, case.dtype) not in self._warm
        self._warm.add((case.op, case.dtype))
        if wait != "short" and pace.compilations.suspects(outcome.first_seconds):
            again = outcome
            with suppress(OutOfTime):
                again = self._attempt(request, wait) if case["calls"] == "once" else outcome
            if not (again.results or again.skipped):
                return again
            if pace.compilations.record(outcome.first_seconds, again.seconds, is_cold):
                self.compiled.append(case)
            if pace.has_begun:  # the first call's time stands for every new process's
                seconds = min(seconds, again.seconds or seconds)
        pace.record(work(case.problem), seconds, case.sizes)
        return outcome

    def _attempt(self, request: Request, wait: Wait) -> Outcome:
        self._start()
        if (op := request.case.op) not in self._opened and self.capabilities[op].device != "cpu":
            try:
                self._child.call(Harness.open_device, op, timeout=_LOAD_SECONDS)
            except (Died, TimeoutError) as error:
                raise GateError(f"opening the device of {op}, its process {error or 'hangs'}") from None
            self._opened.add(op)
        timeout = self._timeout(request.case, wait)
        if time.time() >= self.deadline:
            raise OutOfTime
        self.history.append(request.case)
        try:
            outcome = self._answer(request, timeout, may_compile=wait != "short")
        except TimeoutError:
            if time.time() >= self.deadline:
                raise Unanswered(request.case) from None
            return Outcome(kind="hang", message=f"the kernel did not return within {timeout:.1f} s")
        except Died as death:
            if self._checks_heap and _ALLOCATOR_ABORT.search(death.output):
                # glibc's checking allocator can abort on its own; the usual one must agree.
                self.close()
                self._child, self._checks_heap = _child_for(self._source, checks_heap=False), False
                return self._attempt(request, wait)
            return Outcome(kind="crash", message=f"the kernel's process {death}{_last_words(death.output)}")
        if outcome.is_fatal:
            self.restart()
        return outcome

    def _answer(self, request: Request, timeout: float, *, may_compile: bool) -> Outcome:
        """A kernel that is seen to be compiling gets the timeout again, and once more afterwards."""
        child, limit = self._child, min(self.deadline, time.time() + max(timeout, _COMPILE_SECONDS))
        child.send(Harness.run, request, timeout=max(min(timeout, limit - time.time()), 0.01))
        was_compiling = False
        while not child.answers_within(min(timeout, limit - time.time())):
            is_late = time.time() >= limit
            is_busy = may_compile and not is_late and is_compiling(*child.activity())
            if (is_late or not (is_busy or was_compiling)) and not child.answers_within(0):
                child.retire()
                raise TimeoutError
            was_compiling = is_busy
        return child.receive(_LOAD_SECONDS)  # type: ignore[no-any-return]

    def take_output(self) -> str:
        return self._child.take_output()

    def restart(self) -> None:
        self._child.retire()

    def abandon(self) -> None:
        """Safe from any thread: the call in progress ends, and each later one raises OutOfTime."""
        self._is_abandoned = True
        self._child.kill()

    def close(self) -> None:
        self._child.close()

    def _timeout(self, case: Case, wait: Wait) -> float:
        pace, size = self.paces[case.op], work(case.problem)
        is_cold = (case.op, case.dtype) not in self._warm
        declared: float | None = self.capabilities[case.op].declared.get("timeout")
        if wait == "short":
            timeout = pace.short_timeout(size, is_cold)
        elif declared:
            timeout = declared + pace.start_up(is_cold)
        else:
            timeout = pace.timeout(size, is_cold)
            if wait == "long":
                timeout = max(timeout, min(_PATIENCE * timeout, (self.deadline - time.time()) / 2))
        return timeout * (2 if case["calls"] in ("twice", "reused") else 1) + int(case["calls"] == "many")

    def _start(self) -> None:
        if self._is_abandoned:
            raise OutOfTime
        if self._child.is_running:
            return
        self._warm.clear()
        self._opened.clear()
        self.history.clear()
        self.compiled.clear()
        try:
            self._child.start(min(_LOAD_SECONDS, max(self.deadline - time.time(), 0.01)))
        except TimeoutError:
            if time.time() >= self.deadline:
                raise OutOfTime from None
            raise GateError(f"loading the backend {self._source.label} does not finish") from None
        except Died as death:
            raise GateError(
                f"loading {self._source.label}, its process {death}{_last_words(death.output)}"
            ) from None


def _child_for(source: Source, *, checks_heap: bool) -> Child:
    """Idle threads sleep, since the checker needs their cores; and glibc checks the end of each block."""
    settings = ALLOCATOR_SETTINGS | {
        "OMP_WAIT_POLICY": "passive",
        "OPENBLAS_THREAD_TIMEOUT": "4",
        "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
    }
    if checks_heap and _has_checking_allocator():
        settings |= {"LD_PRELOAD": _CHECKING_ALLOCATOR, "MALLOC_CHECK_": "3", "MALLOC_TOP_PAD_": str(2**26)}
    inherited = {name: os.environ[name] for name in os.environ.keys() - thread_settings().keys()}
    arguments = (source.payload, source.search_path, source.dtypes, source.is_watched, source.share)
    return Child(settings | inherited | source.threads, Harness, arguments, may_fork=True)


def _has_checking_allocator() -> bool:
    folders = (f"/usr/lib/{platform.machine()}-linux-gnu", "/usr/lib64", "/usr/lib")
    return platform.libc_ver()[0] == "glibc" and any(
        Path(each, _CHECKING_ALLOCATOR).exists() for each in folders
    )


def _last_words(output: str) -> str:
    """The allocator's or a sanitizer's complaint, and the line of Python that was running."""
    before, _, stack = output.partition("Fatal Python error")
    lines = [line.strip() for line in before.splitlines() if line.strip()]
    said = [line for line in lines if line.startswith("SUMMARY")] or lines[-1:]
    frames = [line.strip() for line in stack.splitlines() if "File " in line and "ctypes" not in line][:1]
    frames = [frame for frame in frames if str(Path(__file__).parent) not in frame]
    return "".join(f"; {line[:300]}" for line in said + frames)


def _pickled(backend: Any) -> bytes:
    """By value where it comes from a script or a test, which the child could not import."""
    import cloudpickle

    members = [backend, type(backend), *getattr(backend, "__dict__", {}).values()]
    modules = {sys.modules.get(getattr(member, "__module__", None) or "") for member in members}
    tests = [
        module
        for module in modules
        if module and module.__name__.rpartition(".")[2].startswith(("test_", "conftest"))
    ]
    for module in tests:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(backend))
    except Exception as error:
        raise GateError(
            f"the backend cannot be sent to a child process ({error}); give its file's path"
        ) from None
    finally:
        for module in tests:
            cloudpickle.unregister_pickle_by_value(module)
