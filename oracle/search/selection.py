"""Which kernels and dtypes a run checks, from what was asked for and what the backend has."""

from collections.abc import Iterable

from ..errors import GateError
from ..model.capability import Capability
from ..model.formats import dtype_names
from ..model.operation import operation
from ..model.registry import built_in_names
from .coverage import left_out


def selection(ops: Iterable[str] | None, dtypes: Iterable[str] | None) -> tuple[list[str], set[str]]:
    asked = [op for op in _names(ops) if operation(op)]
    return asked, {name for given in _names(dtypes) for name in dtype_names(given)}


def kernels_named(asked: list[str], capabilities: dict[str, Capability]) -> list[str]:
    """An operation's name stands for all its kernels."""
    kernels = {
        name: [each for each in capabilities if name in (each, operation(each).family)] for name in asked
    }
    return list(dict.fromkeys(each for name, own in kernels.items() for each in own or [name]))


def searched_dtypes(
    capabilities: dict[str, Capability], asked: list[str], wanted: set[str], backend: str, strays: list[str]
) -> dict[str, tuple[str, ...]]:
    if missing := [op for op in asked if op not in capabilities]:
        raise GateError(
            f"{backend} has no function {missing[0]}; it has {', '.join(capabilities) or 'no primitive'}"
        )
    if not capabilities:
        others = "".join(f"; {note}" for note in left_out({}, (), strays))
        remedy = f"name a function after a primitive: {', '.join(built_in_names())}"
        remedy += "; or mark one with @kernelgate.implements"
        raise GateError(f"{backend} has nothing to check; {remedy}{others}")
    dtypes = {
        op: tuple(name for name in capabilities[op].dtypes if name in wanted) for op in asked or capabilities
    }
    if (without := [op for op in asked if not dtypes[op]]) or not any(dtypes.values()):
        who = (
            f"{without[0]} of {backend} does not take"
            if without
            else f"no chosen function of {backend} takes"
        )
        raise GateError(f"{who} {' or '.join(sorted(wanted))}; choose other dtypes")
    return {op: names for op, names in dtypes.items() if names}


def _names(given: Iterable[str] | str | None) -> list[str]:
    entries = [given] if isinstance(given, str) else list(given or ())
    return [name.strip() for entry in entries for name in entry.split(",")]
