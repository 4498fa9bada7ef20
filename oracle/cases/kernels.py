"""The kernels that a backend holds: functions named after an operation, and those marked by `implements`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from ..declaration import IMPLEMENTS, MARKS
from ..errors import GateError
from ..generic.declare import Declared
from ..generic.transport import packed
from ..model.operation import OPERATIONS, Operation, operation


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    operation: Operation  # under the kernel's own name
    target: Declared | str | None  # None for a function that has its operation's name

    @property
    def packed(self) -> bytes | str | None:
        target = self.target
        return packed(target.description, target.__module__) if isinstance(target, Declared) else target


def as_namespace(backend: Any) -> Any:
    """One function is a backend too."""
    name = getattr(backend, "__name__", "kernel")
    is_one = callable(backend) and not inspect.isclass(backend) and (name in OPERATIONS or _targets(backend))
    return SimpleNamespace(**{name if name.isidentifier() else "kernel": backend}) if is_one else backend


def kernels_of(backend: Any) -> dict[str, Kernel]:
    kernels = {
        name: Kernel(function, op, None)
        for name, op in OPERATIONS.items()
        if callable(function := getattr(backend, name, None))
        and not isinstance(function, Declared)
        and not _targets(function)
    }
    seen = set()
    for name, member in _members(backend).items():
        for target, place in _targets(member) if id(member) not in seen else ():
            seen.add(id(member))
            try:
                op = operation(target)
            except GateError as error:
                raise GateError(f"{place}: {error}, or what kernelgate.operation returns") from None
            if isinstance(target, str) and target == name:
                kernels[name] = Kernel(getattr(backend, name), op, None)
            else:
                own = replace(op, name=f"{op.name}.{name}")
                kernels[own.name] = Kernel(getattr(backend, name), own, target)
    found = {place for member in _members(backend).values() for _, place in _targets(member)}
    if lost := [place for place in _members(backend).get(MARKS, ()) if place not in found]:
        raise GateError(
            f"{lost[0]}: this kernel would go unchecked, since no name in the module leads to it; "
            "give it a name of its own, and put @kernelgate.implements above its other decorators"
        )
    return kernels


def accounted_for(backend: Any) -> set[str]:
    """The members that are no strays."""
    members = _members(backend)
    declared = [each for each in members.values() if isinstance(each, Declared)]
    parts = {id(part) for each in declared for part in (each, each.reference, *each.description.hooks)}
    return {*OPERATIONS, *(name for name, each in members.items() if id(each) in parts or _targets(each))}


def _members(backend: Any) -> dict[str, Any]:
    return {**vars(type(backend)), **getattr(backend, "__dict__", {})}


def _targets(member: Any) -> tuple[Any, ...]:
    member = member.__func__ if isinstance(member, staticmethod) else member
    # Proxies such as torch.ops make up any attribute that is asked for.
    targets = inspect.getattr_static(member, IMPLEMENTS, ())
    return targets if isinstance(targets, tuple) else ()
