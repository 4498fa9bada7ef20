"""Whether the parts of a description agree with each other, and with the reference's parameters."""

import inspect
from collections.abc import Mapping

from ...problems import FLOATS
from ..errors import GateError
from .description import Description
from .signature import BATCH_AXES

_RESERVED = (
    "calls", "changed", "data", "dtype", "op", "out", "part", "path", "placement", "problem", "seed",
    "special", "special_in", "team", "thin", "threads",
)  # fmt: skip


def check(description: Description, parameters: Mapping[str, inspect.Parameter]) -> None:
    operands, dimensions = description.operands, {*description.dimensions, *description.computed}
    tensors = [each.name for each in operands] + [each.name for each in description.results]
    passed = {*(each.name for each in operands), *description.options, *description.told}
    if missing := [
        name for name, each in parameters.items() if each.default is each.empty and name not in passed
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
        *(description.allowed.keys() - ({"batch_axes", *BATCH_AXES} if description.has_batch else set())),
        *description.computed, *description.independent, *description.work, *description.intermediate,
        *(name for each in operands for name in f"{each.holds.index} {each.holds.length}".split()),
        *({name for names in description.arguments.values() for name in names} - description.options.keys()),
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
