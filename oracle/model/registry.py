"""The operations that a name may stand for: the built-in ones, and those of the backend in hand."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..errors import GateError

if TYPE_CHECKING:
    from .operation import Operation

OPERATIONS: "dict[str, Operation]" = {}
DEFERRED: dict[str, str] = {}  # the other built-in ones, each with the module that declares it


class Name(str):
    """It leads to its operation with no registry. In another process it is only text."""

    operation: "Operation"

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Scope:
    """One backend's kernels, each an operation named "family.function". They load when first needed."""

    def __init__(self, load: "Callable[[], Mapping[str, Operation]]" = dict) -> None:
        self._load, self.loaded = load, dict[str, "Operation"]()

    def kernels(self) -> "Mapping[str, Operation]":
        self.loaded, self._load = self.loaded or dict(self._load()), dict
        return self.loaded

    def settle(self, kernels: "Mapping[str, Operation]") -> None:
        self.loaded, self._load = self.loaded or dict(kernels), dict


SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)


@contextmanager
def scope(load: "Callable[[], Mapping[str, Operation]]" = dict) -> Iterator[Scope]:
    token = SCOPE.set(entered := Scope(load))
    try:
        yield entered
    finally:
        SCOPE.reset(token)


def register(*operations: "Operation") -> None:
    OPERATIONS.update((each.name, each) for each in operations)


def defer(module: str, *names: str) -> None:
    DEFERRED.update(dict.fromkeys(names, module))


def built_in_names() -> list[str]:
    return [*OPERATIONS, *DEFERRED]


def every_operation() -> "dict[str, Operation]":
    """Of the backend's own, those that are loaded. They include the deferred ones that it has."""
    return OPERATIONS | (SCOPE.get() or Scope()).loaded


def operation(name: Any) -> "Operation":
    """From a name, or from what `kernelgate.operation` returns."""
    if hasattr(type(name), "operation") or isinstance(name, Name):
        return name.operation  # type: ignore[no-any-return]
    if not isinstance(name, str):
        raise GateError(
            f"op is of type {type(name).__name__}; give a name, one of {', '.join(built_in_names())}"
        )
    if name in OPERATIONS:
        return OPERATIONS[name]
    if name in DEFERRED:
        return operation(getattr(import_module(DEFERRED[name]), name))
    kernels = (SCOPE.get() or Scope()).kernels()
    if found := kernels.get(name) or next((each for each in kernels.values() if each.family == name), None):
        return found
    raise GateError(f"{name!r} is not a primitive; use one of {', '.join((*kernels, *built_in_names()))}")
