"""What a reference's code shows without being run: its library, and whether it has matrix products."""

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from ..errors import GateError

_LIBRARIES = ("numpy", "torch")
_PRODUCTS = {
    "@",
    "matmul",
    "einsum",
    "dot",
    "tensordot",
    "linear",
    "mm",
    "bmm",
    "addmm",
    "scaled_dot_product_attention",
}


def home_of(value: Any) -> str:
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(home or type(value).__module__).partition(".")[0]


def libraries_of(stated: str | None, reference: Callable[..., Any], imported: set[str]) -> tuple[str, ...]:
    """The one that the reference names, or else those that its file imports."""
    if stated not in (None, *_LIBRARIES):
        raise GateError(f'library is {stated!r}; give "numpy" or "torch"')
    used = (value for function in _functions(reference, set()) for value in _used_by(function))
    named = {stated} if stated else {*map(home_of, used)}
    return next(
        tuple(name for name in _LIBRARIES if name in each) for each in (named, imported, {"numpy"})
        if each & {*_LIBRARIES}
    )  # fmt: skip


def uses_products(reference: Callable[..., Any]) -> bool:
    """If not, it must spell out every term of a sum, which takes far more memory."""
    codes = [code for function in _functions(reference, set()) for code in _codes(function)]
    operators = {each.argrepr for code in codes for each in dis.get_instructions(code)}
    return not _PRODUCTS.isdisjoint({*operators, *(name for code in codes for name in code.co_names)})


def _functions(function: Any, seen: set[int]) -> Iterator[FunctionType]:
    """It, and those of its own package that it calls."""
    if inspect.isfunction(function := inspect.unwrap(function)) and id(function) not in seen:
        seen.add(id(function))
        yield function
        for value in filter(inspect.isfunction, _used_by(function)):
            yield from _functions(value, seen) if home_of(value) == home_of(function) else ()


def _codes(function: FunctionType) -> list[CodeType]:
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return codes


def _used_by(function: FunctionType) -> Iterator[Any]:
    """Its globals, the modules that it imports, and its free variables."""
    for name in {name for code in _codes(function) for name in code.co_names}:
        yield function.__globals__.get(name, sys.modules.get(name))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents
