"""The child's side: loads a backend, and makes one case's calls to it."""

import pickle
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...problems import DTYPES, Array, Problem, Shape, resolve_dtype
from ..assertions import as_result
from ..backends import load_backend
from ..cases.capability import Capability
from ..cases.layouts import REPEATING
from ..errors import GateError
from ..interop import to_numpy, to_torch
from ..primitives import TABLE
from .memory import Slot, fill_numpy_cache, poison_heap, stir_heap

_CALLS = {"once": 1, "twice": 2, "reused": 2, "many": 40}
_MANY_SECONDS = 0.5
_MOST_RESULTS = 3
_KEPT_BYTES = 2**26  # the slots of a larger call are not kept for the next one


@dataclass(frozen=True)
class Request:
    op: str
    path: str | None
    arrays: dict[str, Array]
    keywords: dict[str, Any]
    layouts: dict[str, str]
    placement: str
    calls: str
    result: tuple[Shape, np.dtype[Any]]
    gives_out: bool


@dataclass
class Outcome:
    results: list[Any] = field(default_factory=list)  # one for each call that gave other bits
    seconds: float = 0.0  # of one call
    skipped: str | None = None
    kind: str | None = None  # of a failure that needs no reference to see
    message: str = ""
    cause: str | None = None  # the same for every failure of one fault, where that can be told


class Harness:
    def __init__(self, source: str | bytes, search_path: tuple[str, ...], dtypes: tuple[str, ...]) -> None:
        for name in dtypes:
            resolve_dtype("dtype", name, DTYPES)
        sys.path += [entry for entry in search_path if entry not in sys.path]
        self._backend = load_backend(source) if isinstance(source, str) else pickle.loads(source)
        if callable(self._backend) and (name := getattr(self._backend, "__name__", "")) in TABLE:
            self._backend = SimpleNamespace(**{name: self._backend})
        self._functions: dict[str, Mapping[str | None, Callable[..., Any]]] = {}
        self._capabilities: dict[str, Capability] = {}
        for op in TABLE:
            if callable(function := getattr(self._backend, op, None)):
                paths = self._paths(op)
                self._functions[op] = {None: function, **paths}
                self._capabilities[op] = Capability.of(op, function, tuple(paths))
        self._slots: dict[str, Slot] = defaultdict(Slot)
        poison_heap()

    def _paths(self, op: str) -> dict[Any, Callable[..., Any]]:
        try:
            return dict(self._backend.paths(op)) if callable(getattr(self._backend, "paths", None)) else {}
        except Exception as error:
            raise GateError(f"the backend's paths({op!r}) fails: {error!r}; give {{}} for none") from None

    def capabilities(self) -> dict[str, Capability]:
        return self._capabilities

    def paths_for(self, op: str, problem: Problem, dtype: str, accuracy: str) -> list[str]:
        if not hasattr(self._backend, "paths_for"):
            return list(self._capabilities[op].paths)
        try:
            names = list(self._backend.paths_for(op, problem, dtype, accuracy))
        except Exception as error:
            raise GateError(f"the backend's paths_for fails on {problem}: {error!r}") from None
        if unknown := [name for name in names if name not in self._capabilities[op].paths]:
            raise GateError(f"the backend's paths_for gives {unknown[0]!r}, which is not in paths({op!r})")
        return names

    def run(self, request: Request) -> Outcome:
        try:
            return self._run(request)
        finally:
            if sum(array.nbytes for array in request.arrays.values()) > _KEPT_BYTES:
                self._slots.clear()

    def _run(self, request: Request) -> Outcome:
        function, outcome = self._functions[request.op][request.path], Outcome()
        try:
            operands = self._place(request)
        except OSError:
            return Outcome(skipped="no address space for the operands")
        started = time.perf_counter()
        for number in range(_CALLS[request.calls]):
            is_decoy = request.calls == "reused" and number == 0
            self._fill(request, is_decoy)
            before = time.perf_counter()
            try:
                returned = self._call(function, request, operands)
            except NotImplementedError as refusal:
                return Outcome(skipped=str(refusal) or "not implemented")
            except BaseException as error:
                return _raised(error)
            outcome.seconds = time.perf_counter() - before
            result = as_result(function, _copied(returned), request.result[1])
            fill_numpy_cache(prod(request.result[0]) * request.result[1].itemsize)
            del returned
            if complaint := self._damage(request):
                return Outcome(kind="memory", message=complaint)
            if not is_decoy and not any(_same_bits(result, seen) for seen in outcome.results):
                outcome.results.append(result)
            is_late = request.calls == "many" and time.perf_counter() - started > _MANY_SECONDS
            if is_late or len(outcome.results) == _MOST_RESULTS:
                break
        if request.calls == "many":
            stir_heap()
        return outcome

    def _place(self, request: Request) -> dict[str, Array]:
        forms = {name: (array.shape, array.dtype) for name, array in request.arrays.items()}
        forms |= {"out": request.result} if request.gives_out else {}
        align = self._capabilities[request.op].declared.get("align", 1)
        return {
            name: self._slots[name].place(
                request.layouts.get(name, "first"), shape, dtype, request.placement, align
            )
            for name, (shape, dtype) in forms.items()
        }

    def _fill(self, request: Request, is_decoy: bool) -> None:
        for name, array in request.arrays.items():
            is_turned = is_decoy and name != "indices" and request.layouts.get(name) not in REPEATING
            self._slots[name].array[...] = np.flip(array) if is_turned else array
            self._slots[name].remember()
        if request.gives_out:
            self._slots["out"].remember()
        for itemsize in {request.result[1].itemsize, 4}:
            fill_numpy_cache(prod(request.result[0]) * itemsize)

    def _call(self, function: Callable[..., Any], request: Request, operands: dict[str, Array]) -> Any:
        declared = self._capabilities[request.op].declared
        given: dict[str, Any] = {name: array.view() for name, array in operands.items()}
        keywords = request.keywords
        if declared.get("arrays") == "torch":
            given = {name: to_torch(array, declared.get("device", "cpu")) for name, array in given.items()}
            if keywords.get("out_dtype") is not None:
                keywords = keywords | {"out_dtype": to_torch(np.empty(0, keywords["out_dtype"]), "cpu").dtype}
        positional = [given.pop(name) for name in TABLE[request.op].operands]
        returned = to_numpy(function(*positional, **(keywords | given)))
        if not request.gives_out:
            return returned
        out = to_numpy(given["out"])
        return (out, *returned[1:]) if isinstance(returned, tuple) else out

    def _damage(self, request: Request) -> str | None:
        for name in request.arrays:
            if where := self._slots[name].damage():
                return f"the kernel wrote {where} its input {name}"
        if request.gives_out:
            self._slots["out"].poison()
            if where := self._slots["out"].damage():
                return f"the kernel wrote {'between the elements of' if where == 'to' else where} out"
        return None


def _copied(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_copied, result))
    return (
        np.array(result, order="K")
        if isinstance(result, np.ndarray | np.generic)
        else result and repr(result)[:60]
    )


def _same_bits(result: Any, other: Any) -> bool:
    if isinstance(result, tuple) and isinstance(other, tuple):
        return len(result) == len(other) and all(map(_same_bits, result, other))
    return np.asarray(result).tobytes() == np.asarray(other).tobytes()


def _place_of(frame: traceback.FrameSummary) -> str:
    return f"{Path(frame.filename).name}:{frame.lineno}"


def _raised(error: BaseException) -> Outcome:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.filename != __file__] or frames[-1:]
    own = [frame for frame in theirs if frame.filename == theirs[0].filename][-1]
    caller = f", called from {_place_of(own)}" * (own is not theirs[-1])
    place, text = _place_of(theirs[-1]), " ".join(str(error).split())[:400]
    # One line can raise for many reasons, and many lines for one: the first words tell reasons apart.
    words = " ".join(word for word in text.split()[:6] if word.isalpha())
    message = f"the kernel raised {type(error).__name__} at {place}{caller}: {text}"
    return Outcome(kind="crash", message=message, cause=f"{type(error).__name__}: {words or place}")
