"""What one function of a backend takes, read from its signature and its declaration."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...problems import ACTIVATIONS, DTYPES, FLOATS, dtype_name, resolve_dtype
from ..declaration import ATTRIBUTE
from ..errors import GateError
from ..primitives import Primitive, primitive
from ..tolerance.contracts import Contract, contract_for
from .call import Call
from .case import DEFAULTS

_LAYOUTS = {"channels_first": "first", "contiguous": "first", "channels_last": "last"}
_WORDS = {
    "layout": ("any", *_LAYOUTS),
    "padding": ("any", "nonnegative", "symmetric", "none"),
    "arrays": ("numpy", "torch"),
    "activations": ACTIVATIONS,
    "rank": (1, 2, 3),
    "empty": (True, False),
    "align": tuple(2**power for power in range(13)),
}
_COUNTS = ("kernel_size", "stride", "dilation", "groups")
_SIZES = ("batch", "channels", "in_channels", "out_channels")
_KEYWORDS = (*_WORDS, *_COUNTS, "dtypes", "multiple_of", "device", "timeout", "contract")
_ESSENTIAL = ("kernel_size", "input_shape")  # no default can stand for these


@dataclass(frozen=True)
class Capability:
    op: str
    named: frozenset[str]  # the options that the function is given
    required: frozenset[str] = frozenset()  # those of them that have no default
    declared: dict[str, Any] = field(default_factory=dict)
    paths: tuple[str, ...] = ()

    @classmethod
    def complete(cls, op: str) -> "Capability":
        """Of a function that takes everything."""
        entry = primitive(op)
        return cls(op, frozenset((*entry.geometry, *entry.options, *entry.extras, "threads", "out")))

    @classmethod
    def of(cls, op: str, function: Callable[..., Any], paths: tuple[str, ...] = ()) -> "Capability":
        declared = dict(getattr(function, ATTRIBUTE, {}))
        for keyword, value in declared.items():
            try:
                _check_keyword(keyword, value)
            except ValueError as error:
                raise GateError(f"the declaration of {op}: {error}") from None
        capability = cls(op, *_read_signature(primitive(op), function), declared, paths)
        if not capability.dtypes:
            choices = ", ".join(primitive(op).dtypes)
            raise GateError(f"the declaration of {op} leaves it no dtype; give some of {choices}")
        return capability

    def allowed(self, keyword: str) -> tuple[Any, ...]:
        """The values declared for a keyword; none if it is free."""
        return _listed(self.declared[keyword]) if keyword in self.declared else ()

    @property
    def dtypes(self) -> tuple[str, ...]:
        declared = {name for given in self.allowed("dtypes") for name in dtype_names(given)}
        return tuple(name for name in primitive(self.op).dtypes if name in declared or not declared)

    @property
    def layouts(self) -> tuple[str, ...]:
        declared = self.allowed("layout")
        return () if "any" in declared else tuple(_LAYOUTS[name] for name in declared)

    def contract(self, dtype: str) -> Contract:
        return contract_for(self.declared.get("contract", ()), dtype)

    def keywords(self, call: Call) -> dict[str, Any]:
        """The call's options in full form, without its arrays. An extra is left out while it is idle."""
        op = call.primitive
        idle = (name for name in self.named if name in op.options or name in self.required)
        keywords = {name: DEFAULTS[name] if name != "indices" else None for name in idle if name in DEFAULTS}
        if "threads" in keywords:
            keywords["threads"] = 1
        keywords |= op.geometry_of(call.problem) | call.options
        return {name: value for name, value in keywords.items() if name in self.named}


def dtype_names(given: Any) -> tuple[str, ...]:
    if isinstance(given, str) and given == "int8":
        return ("u8", "s8")
    allowed = [name for name in DTYPES if name != "s32"]
    if isinstance(given, str) and given in allowed:
        return (given,)  # resolving bf16 would load ml_dtypes, which a refusal should not wait for
    return (dtype_name(resolve_dtype("dtypes", given, allowed)),)


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | set | frozenset | range) else (value,)


def _check_keyword(keyword: str, value: Any) -> None:
    entries, remedy = _listed(value), None
    if keyword not in _KEYWORDS:
        raise GateError(f"supports() has no keyword {keyword!r}; use {', '.join(_KEYWORDS)}")
    if keyword == "contract":
        for dtype in (*FLOATS, "u8", "s8"):
            contract_for(value, dtype)
    elif not entries:
        remedy = "at least one value"
    elif keyword == "dtypes":
        for entry in entries:
            dtype_names(entry)
    elif keyword in _WORDS and any(entry not in _WORDS[keyword] for entry in entries):
        remedy = " or ".join(map(repr, _WORDS[keyword]))
    elif (
        keyword in _COUNTS
        and (keyword, value) != ("groups", "depthwise")
        and not all(map(_is_count, entries))
    ):
        remedy = "a positive int or a list of them"
    elif keyword == "multiple_of" and not (
        isinstance(value, Mapping) and value.keys() <= set(_SIZES) and all(map(_is_count, value.values()))
    ):
        remedy = f"a mapping from {', '.join(_SIZES)} to positive ints"
    elif keyword == "timeout" and not (isinstance(value, int | float) and value > 0):
        remedy = "a positive number of seconds"
    if remedy:
        raise GateError(f"{keyword} is {value!r}; give {remedy}")


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value > 0


def _read_signature(op: Primitive, function: Callable[..., Any]) -> tuple[frozenset[str], frozenset[str]]:
    common = {*op.geometry, *op.options}
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # compiled without a signature
        return frozenset(common), frozenset()
    slots = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][: len(op.operands)]
    known = Capability.complete(op.name).named
    has_star = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    if (len(slots) < len(op.operands) and not has_star) or any(each.name in known for each in slots):
        raise GateError(f"{op.name} must take {' and '.join(op.operands)} first, by position")
    named, required = set(), set()
    for parameter in parameters[len(slots) :]:
        is_required = parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
        if parameter.kind == parameter.VAR_KEYWORD:
            named |= common
        elif parameter.name in known and parameter.kind != parameter.POSITIONAL_ONLY:
            named.add(parameter.name)
            required |= {parameter.name} if is_required else set()
        elif is_required:
            raise GateError(
                f"{op.name} needs {parameter.name!r}, which the gate cannot give by keyword; "
                f"give it a default, or use one of {', '.join(sorted(known))}"
            )
    for name in _ESSENTIAL:
        if name in op.geometry and name not in named:
            raise GateError(f"{op.name} does not take {name}; add that parameter")
    return frozenset(named), frozenset(required)
