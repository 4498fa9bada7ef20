"""The operations that a name may stand for: the built-in ones, and those of the backend in hand."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ..errors import GateError

if TYPE_CHECKING:
    from .operation import Operation

OPERATIONS: "dict[str, Operation]" = {}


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


def every_operation() -> "dict[str, Operation]":
    """Of the backend's own, those that are loaded."""
    return OPERATIONS | (SCOPE.get() or Scope()).loaded


def operation(name: Any) -> "Operation":
    """From a name, or from what `kernelgate.operation` returns."""
    if hasattr(type(name), "operation") or isinstance(name, Name):
        return name.operation  # type: ignore[no-any-return]
    if not isinstance(name, str):
        raise GateError(f"op is of type {type(name).__name__}; give a name, one of {', '.join(OPERATIONS)}")
    if name in OPERATIONS:
        return OPERATIONS[name]
    kernels = (SCOPE.get() or Scope()).kernels()
    if found := kernels.get(name) or next((each for each in kernels.values() if each.family == name), None):
        return found
    raise GateError(f"{name!r} is not a primitive; use one of {', '.join((*kernels, *OPERATIONS))}")
