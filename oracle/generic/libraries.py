"""Telling whether a reference is written in NumPy or in torch."""

import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from ..errors import GateError

_LIBRARIES = ("numpy", "torch")


def home_of(value: Any) -> str:
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(home or type(value).__module__).partition(".")[0]


def libraries_of(stated: str | None, reference: Callable[..., Any], imported: set[str]) -> tuple[str, ...]:
    """The one that the reference names, or else those that its file imports."""
    if stated not in (None, *_LIBRARIES):
        raise GateError(f'library is {stated!r}; give "numpy" or "torch"')
    named = {stated} if stated else {*map(home_of, _used_by(reference, set()))}
    return next(
        tuple(name for name in _LIBRARIES if name in each) for each in (named, imported, {"numpy"})
        if each & {*_LIBRARIES}
    )  # fmt: skip


def _used_by(function: Any, seen: set[int]) -> Iterator[Any]:
    """Its globals and free variables, and those of the functions of its own module that it calls."""
    if not inspect.isfunction(function := inspect.unwrap(function)) or id(function) in seen:
        return
    seen.add(id(function))
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    names = {name for code in codes for name in code.co_names}
    values = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    for value in (*values, *inspect.getclosurevars(function).nonlocals.values()):
        yield value
        if getattr(value, "__module__", None) == function.__module__:
            yield from _used_by(value, seen)
