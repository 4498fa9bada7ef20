"""`kernelgate.operation`: reading its arguments, and checking them against the reference's parameters."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, update_wrapper
from types import CodeType
from typing import TYPE_CHECKING, Any

from ...problems import FLOATS
from ..errors import GateError
from .description import Definition, Description, Input, Operand, Output, Result
from .signature import Term, parse
from .words import sample, value_of, word_of

if TYPE_CHECKING:
    from ..model.operation import Operation

_RESERVED = (
    "calls", "changed", "data", "dtype", "op", "out", "part", "path", "placement", "problem", "seed",
    "special", "special_in", "team", "thin", "threads",
)  # fmt: skip
_LIBRARIES = ("numpy", "torch")
_EMPTY = inspect.Parameter.empty


class Declared:
    """An operation. Calling it calls its reference."""

    def __init__(self, description: Description, reference: Callable[..., Any]) -> None:
        update_wrapper(self, reference, updated=())
        self.description, self.reference, self.__name__ = description, reference, description.name

    def __call__(self, *arrays: Any, **options: Any) -> Any:
        return self.reference(*arrays, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Declared, (self.description, self.reference)

    @cached_property
    def operation(self) -> "Operation":
        from .assemble import assemble

        return assemble(self.description)

    @cached_property
    def backward(self) -> "Declared":
        """From the outputs' gradients and then the inputs, to the gradient of each float input."""
        from .backward import backward_of

        description = backward_of(self.description)
        return Declared(description, description.definition)


def operation(
    signature: str,
    *,
    sizes: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Input | str] | None = None,
    outputs: Mapping[str, Output | str] | None = None,
    dtypes: Sequence[str] = FLOATS,
    name: str | None = None,
    library: str | None = None,
    independent: str = "",
    work: str = "",
    data: Mapping[str, Callable[..., None]] | None = None,
    finish: Callable[..., None] | None = None,
    explain: Callable[..., str | None] | None = None,
) -> Callable[[Callable[..., Any]], Declared]:
    """Makes an operation of a reference in plain NumPy or plain torch. See docs/your-own-operation.md.

    signature: each tensor's axes, as in "... rows (heads d), w: d -> ... rows".
    sizes: for a dimension, an int, a list, a range, or a function of other dimensions.
    options: for a keyword of the reference, a list of values or a Hypothesis strategy.
    inputs, outputs: for a tensor, an `Input` or `Output`; or a dtype's name, or "positive".
    library: "numpy" or "torch", where the reference does not show which.
    independent: dimensions along which a large call may be cut, as "..." always may.
    work: the dimensions whose product counts the steps of a call, where the gate's guess is poor.
    data: further kinds of data, each a function that changes the arrays of a `Draw`.
    finish: such a function, which runs last on every kind of data.
    explain: from a call, a wrong result and a mask of its wrong values, to a line of the report.
    """
    caller = sys._getframe(1)
    place = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
    imported = {_library_of(value) for value in caller.f_globals.values()}
    if callable(signature):
        raise GateError(f'{place}: give a signature, as in @kernelgate.operation("rows width -> rows width")')

    def declare(reference: Callable[..., Any]) -> Declared:
        own, stated = name or getattr(reference, "__name__", ""), sizes or {}
        try:
            if not own.isidentifier():
                raise GateError('a name must be an identifier; add name="my_operation"')
            given, returned = parse(signature)
            parameters = _parameters(reference)
            dimensions = {each for term in (*given, *returned) for each in term.dimensions} | {*stated}
            told = tuple(each for each in parameters if each in dimensions and each not in (options or ()))
            values = {key: _values(key, each) for key, each in (options or {}).items()}
            operands = _operands(given, parameters, {*told, *values}, inputs or {})
            description = Description(
                name=own, place=place, definition=_definition(reference, parameters, operands),
                libraries=_libraries(library, reference, imported), operands=operands,
                results=_results(returned, outputs or {}), told=told, options=values,
                allowed={key: _allowed(key, each) for key, each in stated.items() if not callable(each)},
                computed={key: each for key, each in stated.items() if callable(each)},
                defaults=_defaults(values, parameters), dtypes=tuple(dtypes),
                independent=tuple(independent.split()), work=tuple(work.split()), data=dict(data or {}),
                finish=finish, explain=explain,
            )  # fmt: skip
            _check(description, parameters)
        except GateError as error:
            raise GateError(f"{place}: {own}: {error}") from None
        return Declared(description, reference)

    return declare


def _parameters(reference: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        every = inspect.signature(reference).parameters
    except (TypeError, ValueError):
        raise GateError("the reference has no parameters to read; wrap it in a Python function") from None
    return {
        name: each for name, each in every.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def _operands(
    terms: Sequence[Term],
    parameters: Mapping[str, inspect.Parameter],
    taken: set[str],
    inputs: Mapping[str, Any],
) -> tuple[Operand, ...]:
    """Terms without a label go to the reference's parameters, in order."""
    free = [name for name in parameters if name not in taken | {term.label for term in terms}]
    if len(free) < sum(not term.label for term in terms):
        raise GateError(
            f"the signature has {len(terms)} inputs, but the reference takes ({', '.join(parameters)}); "
            "give it a parameter for each input"
        )
    names = [term.label or free.pop(0) for term in terms]
    holds = _holdings(Input, names, inputs)
    if missing := [name for name in names if name not in parameters and not holds[name].saved]:
        raise GateError(
            f"the signature has the input {missing[0]}, which the reference lacks; add that parameter"
        )
    return tuple(
        Operand(name, term, holds[name], bool(holds[name].saved) or parameters[name].default is None)
        for name, term in zip(names, terms, strict=True)
    )


def _results(terms: Sequence[Term], outputs: Mapping[str, Any]) -> tuple[Result, ...]:
    names = [
        term.label or (f"output{number}" if terms[1:] else "output") for number, term in enumerate(terms)
    ]
    holds = _holdings(Output, names, outputs)
    return tuple(Result(name, term, holds[name]) for name, term in zip(names, terms, strict=True))


def _holdings(kind: Any, names: list[str], given: Mapping[str, Any]) -> dict[str, Any]:
    side = f"{kind.__name__.lower()}s"
    if unknown := [name for name in given if name not in names]:
        raise GateError(f"{side} has {unknown[0]!r}, but the {side} are {', '.join(names)}; use one of those")
    stated = {name: given.get(name, kind()) for name in names}
    return {
        name: each if isinstance(each, kind) else Input(positive=True) if (each, kind) == ("positive", Input)
        else kind(dtype=each)
        for name, each in stated.items()
    }  # fmt: skip


def _definition(
    reference: Callable[..., Any], parameters: Mapping[str, inspect.Parameter], operands: Sequence[Operand]
) -> Definition:
    by_name = [each.name for each in operands if not each.is_optional]
    for name, parameter in parameters.items():
        if by_name[:1] != [name] or parameter.kind == parameter.KEYWORD_ONLY:
            break
        by_name.pop(0)
    ignored = {"threads", "out", *(each.name for each in operands)} - parameters.keys()
    return Definition(reference, tuple(by_name), frozenset(ignored))


def _values(name: str, given: Any) -> tuple[Any, ...]:
    if hasattr(given, "do_draw"):
        given = sample(given)
    if isinstance(given, str) or not isinstance(given, Iterable) or not (values := list(given)):
        raise GateError(
            f"the option {name} is {given!r:.60}; give a list of values, or a Hypothesis strategy"
        )
    return tuple(value_of(word_of(each)) for each in values)


def _defaults(values: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    if unknown := [name for name in values if name not in parameters]:
        raise GateError(f"options has {unknown[0]!r}, which the reference does not take; add that parameter")
    stated = {name: parameters[name].default for name in values}
    return {
        name: values[name][0] if each is _EMPTY else value_of(word_of(each)) for name, each in stated.items()
    }


def allowed_sizes(given: Any) -> Sequence[int]:
    """In rising order; none if `given` does not state sizes."""
    if isinstance(given, range):
        return given if given.step > 0 and given.start >= 0 else ()
    values = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    return sorted(set(values)) if all(type(each) is int and each >= 0 for each in values) else ()


def _allowed(name: str, given: Any) -> Sequence[int]:
    if not (sizes := allowed_sizes(given)):
        raise GateError(f"the size {name} is {given!r:.60}; give an int, a list of ints or a rising range")
    return sizes


def _library_of(value: Any) -> str:
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(home or type(value).__module__).partition(".")[0]


def _libraries(stated: str | None, reference: Callable[..., Any], imported: set[str]) -> tuple[str, ...]:
    """The one that the reference names, or else those that its file imports."""
    if stated not in (None, *_LIBRARIES):
        raise GateError(f'library is {stated!r}; give "numpy" or "torch"')
    named = {stated} if stated else {*map(_library_of, _used_by(reference, set()))}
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


def _check(description: Description, parameters: Mapping[str, inspect.Parameter]) -> None:
    operands, dimensions = description.operands, {*description.dimensions, *description.computed}
    tensors = [each.name for each in operands] + [each.name for each in description.results]
    passed = {*(each.name for each in operands), *description.options, *description.told}
    if missing := [
        name for name, each in parameters.items() if each.default is _EMPTY and name not in passed
    ]:
        raise GateError(
            f"the reference needs {missing[0]}, which is neither an input nor an option; "
            f'add its axes to the signature, or its values as options={{"{missing[0]}": [...]}}'
        )
    if twice := [name for name in tensors if tensors.count(name) > 1 or name in description.options]:
        raise GateError(f"{twice[0]} names two things; give one of them another name")
    keywords = {"out"} & passed | passed - {each.name for each in operands if not each.is_optional}
    if taken := keywords & {*_RESERVED}:
        raise GateError(f"the gate itself uses the name {taken.pop()}; give that parameter another")
    if operands[0].is_optional or description.results[0].holds.option:
        raise GateError("the first input and the first output cannot be optional; put another first")
    shown = {name for each in operands for name in each.term.dimensions} | {*description.told}
    if unknown := dimensions - shown - description.computed.keys():
        name = unknown.pop()
        raise GateError(
            f"no input has the axis {name}; correct its spelling, give the reference a keyword {name}, "
            f'or compute it with sizes={{"{name}": lambda ...: ...}}'
        )
    in_use = {name for term in description.terms.values() for name in term.dimensions} | {*description.told}
    mentioned = [
        *(description.allowed.keys() - ({"batch_axes"} if description.has_batch else set())),
        *description.computed, *description.independent, *description.work,
        *(name for each in operands for name in f"{each.holds.index} {each.holds.length}".split()),
        *(name for rule in description.computed.values() for name in _parameters(rule)),
    ]  # fmt: skip
    if unknown := {name for name in mentioned if not name.isdigit()} - in_use:
        raise GateError(f"the signature has no axis {unknown.pop()}; use one of {', '.join(sorted(in_use))}")
    if switches := {each.holds.option for each in description.results} - passed - {""}:
        raise GateError(f"an output depends on {switches.pop()}, which is no option; add it to options")
    if not description.dtypes or not {*description.dtypes} <= {*FLOATS}:
        raise GateError(f"dtypes is {description.dtypes}; give some of {', '.join(FLOATS)}")
    for each in operands:
        if (ends := each.holds.between) and not (len(ends) == 2 and ends[0] <= ends[1]):
            raise GateError(f"{each.name} lies between {ends}; give the least value and then the greatest")
