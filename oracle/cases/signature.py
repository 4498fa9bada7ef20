"""Reading what a function takes from its signature and its declaration."""

import inspect
from collections.abc import Callable
from typing import Any

from ..bounds.contracts import check_contract
from ..declaration import ATTRIBUTE
from ..errors import GateError
from ..generic.narrowing import narrowed
from ..model.capability import DECLARED_LAYOUTS, Capability
from ..model.formats import dtype_names
from ..model.geometry import Rule, listed, one_of
from ..model.operation import OPERATIONS, Operation, operation

_SWITCH: Rule = (
    lambda value: not isinstance(value, list | tuple) and value in (True, False),
    "True or False",
)
_RULES: dict[str, Rule] = {
    "dtypes": (lambda value: all(map(dtype_names, listed(value))), ""),
    "contract": (lambda value: not check_contract(value), ""),  # type: ignore[func-returns-value]
    "layout": one_of("any", *DECLARED_LAYOUTS),
    "arrays": one_of("numpy", "torch", single=True),
    "device": (
        lambda value: isinstance(value, str) or type(value).__name__ == "device",
        'a name, such as "cuda"',
    ),
    "align": one_of(*(2**power for power in range(13)), single=True),
    "empty": _SWITCH,
    "finite": _SWITCH,
    "timeout": (lambda value: isinstance(value, int | float) and value > 0, "a positive number of seconds"),
}
_ESSENTIAL = ("kernel_size", "input_shape")  # no default can stand for these


def capability_of(op: Any, function: Callable[..., Any], paths: tuple[str, ...] = ()) -> Capability:
    op, declared = operation(op).name, dict(getattr(function, ATTRIBUTE, {}))
    if (
        isinstance(next(iter(listed(declared.get("align", ()))), 0), str)
        and "align" in operation(op).keywords
    ):
        declared["options"] = {**declared.get("options", {}), "align": declared.pop("align")}  # not in bytes
    try:
        _check_declaration(operation(op), declared)
    except ValueError as error:
        raise GateError(f"the declaration of {op}: {error}") from None
    declared |= {"device": str(declared["device"])} if "device" in declared else {}
    named, required, idle = _read_signature(operation(op), function, declared)
    capability = Capability(op, named, required, declared, paths, idle, function is operation(op).definition)
    for name in operation(op).keywords.keys() - named if operation(op).has_signature else ():
        if len(narrowed(capability, name)) > 1:
            raise GateError(
                f"the declaration of {op} gives {name} several values, but the function has no such "
                "parameter; add it, or declare the one value that is built in"
            )
    if not capability.dtypes:
        raise GateError(
            f"the declaration of {op} leaves it no dtype; give some of {', '.join(operation(op).dtypes)}"
        )
    return capability


def _check_declaration(op: Operation, declared: dict[str, Any]) -> None:
    # One declaration may serve all the passes over a layer.
    peers = [op] if op.has_signature else [each for each in OPERATIONS.values() if not each.has_signature]
    rules = _RULES | {name: rule for each in peers for name, rule in each.geometry.rules.items()}
    if op.has_signature:
        rules["layout"] = one_of("any", "dense_rows", *DECLARED_LAYOUTS)
    for keyword, value in declared.items():
        if keyword not in rules:
            raise GateError(f"supports() has no keyword {keyword!r}; use {', '.join(rules)}")
        is_empty = keyword != "contract" and not (value if isinstance(value, range) else listed(value))
        if is_empty or not rules[keyword][0](value):
            raise GateError(
                f"{keyword} is {value!r}; give {'at least one value' if is_empty else rules[keyword][1]}"
            )
    if str(declared.get("device", "cpu")) != "cpu" and declared.get("arrays") != "torch":
        raise GateError('only tensors can be put on a device; add arrays="torch", or leave the device out')


def _read_signature(
    op: Operation, function: Callable[..., Any], declared: dict[str, Any]
) -> tuple[frozenset[str], frozenset[str], tuple[str, ...]]:
    common = {*op.fixed, *(name for name, each in op.keywords.items() if each.role == "option")}
    ambiguous = {name: each.default for name, each in op.keywords.items() if each.is_ambiguous}
    common |= ambiguous.keys() & declared.keys()
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # compiled without a signature
        return frozenset(common), frozenset(), ()
    slots = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][: len(op.operands)]
    known = Capability.complete(op.name).named
    has_star = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    if (len(slots) < len(op.operands) and not has_star) or any(each.name in known for each in slots):
        raise GateError(f"{op.name} must take {' and '.join(op.positional)} first, by position")
    named, required, idle = set(), set(), []
    for parameter in (each for each in parameters[len(slots) :] if each.kind != each.VAR_POSITIONAL):
        is_its_own = parameter.name in ambiguous.keys() - common and not any(
            parameter.default is each for each in (ambiguous[parameter.name], parameter.empty)
        )
        if parameter.kind == parameter.VAR_KEYWORD:
            named |= common
        elif parameter.name in known and not is_its_own and parameter.kind != parameter.POSITIONAL_ONLY:
            named.add(parameter.name)
            required |= {parameter.name} if parameter.default is parameter.empty else set()
        elif parameter.default is parameter.empty:
            raise GateError(
                f"{op.name} needs {parameter.name!r}, which the gate cannot give by keyword; "
                f"give it a default, or use one of {', '.join(sorted(known))}"
            )
        else:
            idle.append(parameter.name)
    if missing := [name for name in _ESSENTIAL if name in op.fixed and name not in named]:
        raise GateError(f"{op.name} does not take {missing[0]}; add that parameter")
    return frozenset(named), frozenset(required), tuple(idle)
