"""The child's side: loads a backend, and makes one case's calls to it."""

import pickle
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ...problems import DTYPES, Array, Shape, resolve_dtype
from ..backends import as_result, load_backend, strays
from ..cases.kernels import accounted_for, as_namespace, kernels_of
from ..cases.signature import capability_of
from ..devices.handover import Handover
from ..devices.host import Slot, fill_numpy_cache, poison_heap, stir_heap
from ..devices.interop import form_of, to_numpy
from ..errors import GateError
from ..model.capability import Capability
from ..model.case import Case
from ..model.geometry import work
from ..model.layouts import REPEATING
from ..model.registry import SCOPE, Scope
from .code import Witness
from .threads import Teams

_CALLS = {"once": 1, "twice": 2, "reused": 2, "many": 40}
_MANY_SECONDS = 0.5
_MOST_RESULTS = 3
_LARGE_WORK, _MOST_BYTES_A_TERM = 10**7, 64
_KEPT_BYTES = 2**26  # the slots of a larger call are not kept for the next one


@dataclass(frozen=True)
class Request:
    case: Case
    arrays: dict[str, Array]
    keywords: dict[str, Any]
    result: tuple[Shape, np.dtype[Any]]
    is_followed: bool  # by a call that must leave this one's result as it is
    later_dtypes: tuple[np.dtype[Any], ...] = ()  # of the outputs after the first


@dataclass
class Outcome:
    results: list[Any] = field(default_factory=list)  # one for each call that gave other bits
    returned: Any = None  # where that is not what the call left in `out`
    seconds: float = 0.0  # of one call
    skipped: str | None = None
    kind: str | None = None  # of a failure that needs no reference to see
    message: str = ""
    cause: str | None = None  # the same for every failure of one fault, where that can be told


class Harness:
    def __init__(
        self, source: str | bytes, search_path: tuple[str, ...], dtypes: tuple[str, ...], watches: bool
    ) -> None:
        for name in dtypes:
            resolve_dtype("dtype", name, DTYPES)
        sys.path += [entry for entry in search_path if entry not in sys.path]
        self._witness = Witness() if watches else None
        self._backend = load_backend(source) if isinstance(source, str) else pickle.loads(source)
        self._backend = as_namespace(self._backend)
        self._kernels = kernels_of(self._backend)
        SCOPE.set(
            Scope(lambda: {name: each.operation for name, each in self._kernels.items() if each.target})
        )
        self._functions: dict[str, Mapping[str | None, Callable[..., Any]]] = {}
        self._capabilities: dict[str, Capability] = {}
        for op, kernel in self._kernels.items():
            paths = {} if kernel.target else self._paths(op)
            self._functions[op] = {None: kernel.function, **paths}
            self._capabilities[op] = capability_of(op, kernel.function, tuple(paths))
        self._slots: dict[str, Slot] = defaultdict(Slot)
        self._teams = Teams()
        self._earlier: tuple[Any, Any] | None = None  # a result as it was returned, and a copy
        self._reshaped: list[str] = []
        poison_heap()
        with suppress(OSError):  # if a kernel exhausts the memory, Linux is to end this process and no other
            Path("/proc/self/oom_score_adj").write_text("1000")

    def _paths(self, op: str) -> dict[Any, Callable[..., Any]]:
        try:
            return dict(self._backend.paths(op)) if callable(getattr(self._backend, "paths", None)) else {}
        except Exception as error:
            raise GateError(f"the backend's paths({op!r}) fails: {error!r}; give {{}} for none") from None

    def describe(self) -> tuple[dict[str, Capability], list[str]]:
        """What it offers, and its public functions that the gate does not know."""
        return self._capabilities, strays(self._backend, accounted_for(self._backend))

    def operations(self) -> dict[str, bytes | str]:
        """Of the kernels that are marked by `implements`."""
        return {name: own for name, each in self._kernels.items() if (own := each.packed)}

    def code(self, is_ours: bool) -> dict[str, str]:
        return self._witness.news(is_ours) if self._witness else {}

    def paths_for(self, case: Case) -> list[str]:
        op, known = case.op, self._capabilities[case.op].paths
        if not hasattr(self._backend, "paths_for"):
            return list(known)
        try:
            names = list(self._backend.paths_for(op, case.problem, case.dtype, case["accuracy"] or "strict"))
        except Exception as error:
            raise GateError(f"the backend's paths_for fails on {case.problem}: {error!r}") from None
        if unknown := [name for name in names if name not in known]:
            raise GateError(f"the backend's paths_for gives {unknown[0]!r}, which is not in paths({op!r})")
        return names

    def run(self, request: Request) -> Outcome:
        self._earlier = self._earlier if request.case["changed"] else None
        try:
            self._place(request)
        except OSError:
            return Outcome(skipped="no address space for the operands")
        try:
            with self._teams.sized(request.case["team"]):
                return self._run(request)
        finally:
            if sum(array.nbytes for array in request.arrays.values()) > _KEPT_BYTES:
                self._slots.clear()

    def _run(self, request: Request) -> Outcome:
        case, outcome, started = request.case, Outcome(), time.perf_counter()
        function = self._functions[case.op][case["path"]]
        for number in range(_CALLS[case["calls"]]):
            is_decoy = case["calls"] == "reused" and number == 0
            self._fill(request, is_decoy)
            before = time.perf_counter()
            try:
                returned = self._call(function, request)
            except NotImplementedError as refusal:
                return Outcome(skipped=str(refusal) or "not implemented")
            except BaseException as error:
                is_greedy = isinstance(error, MemoryError) and _could_be_needed(error, work(case.problem))
                return Outcome(skipped="the kernel ran out of memory") if is_greedy else _raised(error)
            outcome.seconds = time.perf_counter() - before
            copy = _copied(to_numpy(returned))
            result = self._result(function, request, copy, outcome)
            fill_numpy_cache(prod(request.result[0]) * request.result[1].itemsize)
            complaint = self._damage(request)
            self._earlier = (
                (returned, copy)
                if (is_decoy or request.is_followed) and self._is_own(case, returned)
                else None
            )
            del returned
            if complaint:
                return Outcome(kind="memory", message=complaint)
            if not is_decoy and not any(_same_bits(result, seen) for seen in outcome.results):
                outcome.results.append(result)
            is_late = case["calls"] == "many" and time.perf_counter() - started > _MANY_SECONDS
            if is_late or len(outcome.results) == _MOST_RESULTS:
                break
        if case["calls"] == "many":
            stir_heap()
        return outcome

    def _place(self, request: Request) -> None:
        case, capability = request.case, self._capabilities[request.case.op]
        forms = {name: (array.shape, array.dtype) for name, array in request.arrays.items()} | {
            "out": request.result
        }
        # A device has no guard pages, so there both ends get a margin.
        placement = case["placement"] if capability.device == "cpu" or case["placement"] == "odd" else "roomy"
        for name, layout in case.layouts.items():
            shape, dtype = forms[name]
            self._slots[name].place(layout, shape, dtype, placement, capability.declared.get("align", 1))

    def _fill(self, request: Request, is_decoy: bool) -> None:
        tensors = request.case.operation.tensors
        for name, layout in request.case.layouts.items():
            if name != "out":
                is_turned = is_decoy and not tensors[name].is_structured and layout not in REPEATING
                self._slots[name].array[...] = (
                    np.flip(request.arrays[name]) if is_turned else request.arrays[name]
                )
            self._slots[name].remember()
        for itemsize in {request.result[1].itemsize, 4}:
            fill_numpy_cache(prod(request.result[0]) * itemsize)

    def _call(self, function: Callable[..., Any], request: Request) -> Any:
        capability = self._capabilities[request.case.op]
        handover = Handover(capability.declared.get("arrays", "numpy"), capability.device)
        given = {name: handover.option(value) for name, value in request.keywords.items()}
        given |= {name: handover.operand(self._slots[name]) for name in request.case.layouts}
        inputs = {name: given[name] for name in request.arrays}
        forms = {name: form_of(each) for name, each in inputs.items()}
        returned = function(*[given.pop(name) for name in request.case.operation.positional], **given)
        handover.finish()
        self._reshaped = [name for name, each in inputs.items() if form_of(each) != forms[name]]
        return returned

    def _result(self, function: Callable[..., Any], request: Request, returned: Any, outcome: Outcome) -> Any:
        """With `out`, that holds the first output; and whatever is returned beside it must be right too."""
        if not request.case["out"]:
            return as_result(function, returned, request.result[1], *request.later_dtypes)
        out = _copied(self._slots["out"].array)
        first, *rest = returned if isinstance(returned, tuple) and returned else [returned]
        outcome.returned = None if first is None or _same_bits(first, out) else returned
        return (out, *rest) if rest else out

    def _is_own(self, case: Case, returned: Any) -> bool:
        """Not `out` nor a view of an operand, which the next call may rightly reuse."""
        parts = to_numpy(returned if isinstance(returned, tuple) else (returned,))
        return not case["out"] and all(
            isinstance(part, np.ndarray)
            and not any(np.may_share_memory(part, self._slots[name].array) for name in case.layouts)
            for part in parts
        )

    def _damage(self, request: Request) -> str | None:
        for name in request.arrays:
            if name in self._reshaped:
                return f"the kernel changed the shape or strides of its input {name}"
            if where := self._slots[name].damage():
                return f"the kernel wrote {where} its input {name}"
        if request.case["out"]:
            self._slots["out"].poison()
            if where := self._slots["out"].damage():
                return f"the kernel wrote {'between the elements of' if where == 'to' else where} out"
        if self._earlier and not _same_bits(to_numpy(self._earlier[0]), self._earlier[1]):
            return "the kernel overwrote the result that it returned from the call before"
        return None


def _copied(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_copied, result))
    if isinstance(result, np.ndarray | np.generic):
        return np.array(result, order="K")
    return None if result is None else repr(result)[:60]


def _same_bits(result: Any, other: Any) -> bool:
    if isinstance(result, tuple) and isinstance(other, tuple):
        return len(result) == len(other) and all(map(_same_bits, result, other))
    if not (isinstance(result, np.ndarray) and isinstance(other, np.ndarray)):
        return type(result) is type(other) and result == other
    bits = f"u{result.itemsize}" if result.itemsize <= 8 and result.dtype != object else result.dtype
    return result.dtype == other.dtype and np.array_equal(result.view(bits), other.view(bits))


def _could_be_needed(error: Any, steps: int) -> bool:
    """A slow kernel may hold every term of a large call at once. A request for more is a size gone wrong."""
    asked = prod(error.shape) * error.dtype.itemsize if hasattr(error, "shape") else 0  # NumPy's says so
    return steps > _LARGE_WORK and asked <= _MOST_BYTES_A_TERM * steps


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
