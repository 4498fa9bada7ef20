"""`kernelgate.operation`: reading its arguments, and checking them against the reference's parameters."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, update_wrapper
from typing import TYPE_CHECKING, Any

from ...problems import FLOATS
from ..errors import GateError
from .consistency import check
from .description import Definition, Description, Input, Operand, Output, Result
from .reading import home_of, libraries_of, uses_products
from .signature import Term, allowed_sizes, parse
from .words import sample, value_of, word_of

if TYPE_CHECKING:
    from ..model.operation import Operation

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
    variants: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Input | str] | None = None,
    outputs: Mapping[str, Output | str] | None = None,
    dtypes: Sequence[str] = FLOATS,
    name: str | None = None,
    library: str | None = None,
    independent: str = "",
    work: str = "",
    intermediate: str = "",
    data: Mapping[str, Callable[..., None]] | None = None,
    finish: Callable[..., None] | None = None,
    explain: Callable[..., str | None] | None = None,
) -> Callable[[Callable[..., Any]], Declared]:
    """Makes an operation of a reference in plain NumPy or plain torch. See docs/your-own-operation.md.

    signature: each tensor's axes, as in "... rows (heads d), w: d -> ... rows".
    sizes: for a dimension, an int, a list, a range, or a function of other dimensions and of options.
    options: for a keyword of the reference, a list of values or a Hypothesis strategy.
    variants: the same, for what only the operands show, such as a format. No function is given these.
    inputs, outputs: for a tensor, an `Input` or `Output`; or a dtype's name, or "positive".
    library: "numpy" or "torch", where the reference does not show which.
    independent: dimensions along which a large call may be cut, as "..." always may.
    work: the dimensions whose product counts the steps of a call, where the gate's guess is poor.
    intermediate: the same, for the elements of the reference's largest array.
    data: further kinds of data, each a function that changes the arrays of a `Draw`.
    finish: such a function, which runs last on every kind of data.
    explain: from a call, a wrong result and a mask of its wrong values, to a line of the report.
    """
    caller = sys._getframe(1)
    place = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
    imported = {home_of(value) for value in caller.f_globals.values()}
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
            hidden = {key: _values(key, each) for key, each in (variants or {}).items()}
            operands = _operands(given, parameters, {*told, *values}, inputs or {})
            description = Description(
                name=own,
                place=place,
                definition=_definition(reference, parameters, operands, hidden),
                libraries=libraries_of(library, reference, imported),
                operands=operands,
                results=_results(returned, outputs or {}),
                told=told,
                options=values | hidden,
                allowed={key: _allowed(key, each) for key, each in stated.items() if not callable(each)},
                computed={key: each for key, each in stated.items() if callable(each)},
                defaults=_defaults(values, parameters) | {key: each[0] for key, each in hidden.items()},
                unspoken=tuple(hidden),
                dtypes=tuple(dtypes),
                independent=tuple(independent.split()),
                work=tuple(work.split()),
                intermediate=tuple(intermediate.split()),
                data=dict(data or {}),
                finish=finish,
                explain=explain,
                has_products=uses_products(reference),
            )
            check(description, parameters)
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
        axes = {name for term in terms for name in term.dimensions}
        if clash := next((name for name in [*parameters][: len(terms)] if name in axes), None):
            raise GateError(f"{clash} names both an input and an axis; rename one of them")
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
    reference: Callable[..., Any],
    parameters: Mapping[str, inspect.Parameter],
    operands: Sequence[Operand],
    hidden: Iterable[str],
) -> Definition:
    by_name = [each.name for each in operands if not each.is_optional]
    for name, parameter in parameters.items():
        if by_name[:1] != [name] or parameter.kind == parameter.KEYWORD_ONLY:
            break
        by_name.pop(0)
    ignored = {"threads", "out", *(each.name for each in operands)} - parameters.keys() | {*hidden}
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


def _allowed(name: str, given: Any) -> Sequence[int]:
    if not (sizes := allowed_sizes(given)):
        raise GateError(f"the size {name} is {given!r:.60}; give an int, a list of ints or a rising range")
    return sizes
