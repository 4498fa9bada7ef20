"""From a description to an operation."""

from functools import partial
from typing import Any

from ..model.capability import Capability
from ..model.choices import Choices
from ..model.operation import Operation, Tensor
from ..model.setting import Draft, Setting, flag, resets
from .bound import Bounds
from .calls import call_of
from .data import Operands
from .description import Description, Operand
from .formats import dtype_of
from .geometry import Axes
from .lookalikes import lookalikes
from .narrowing import narrowed
from .words import word_of

_NOT_FINITE = ("NaN", "infinity")  # as the values of a variant


def assemble(description: Description) -> Operation:
    geometry = Axes(description)

    def tensor(name: str, **more: Any) -> Tensor:
        def labels(problem: Any) -> tuple[str, ...]:
            axes = description.terms[name].spelled(geometry.sizes(problem))
            return tuple(f"along {'*'.join(axis)}" for axis in axes)

        return Tensor(
            name, lambda problem: geometry.shape(name, geometry.extents(problem)), (), labels, **more
        )

    def operand(each: Operand) -> Tensor:
        return tensor(each.name, is_structured=each.holds.is_structured or not each.term.dimensions)

    def dtype(holds: Any, call: Any) -> Any:
        return dtype_of(holds, call.dtype, call.options)

    optional = [each for each in description.operands if each.is_optional]
    return Operation(
        description.name,
        description.definition,
        geometry,
        operands=tuple(operand(each) for each in description.operands if not each.is_optional),
        outputs=tuple(
            tensor(each.name, dtype=partial(dtype, each.holds), option=each.holds.option)
            for each in description.results
        ),
        fixed=description.told,
        problem_of=geometry.exactly,
        terms=lambda _: 1,
        data=Operands(description, geometry).data(),
        bound=Bounds(description, geometry),
        options=(
            *map(_switch, optional),
            *(_option(description, geometry, name) for name in description.options),
        ),
        optional=tuple(map(operand, optional)),
        dtypes=description.dtypes,
        call_of=partial(call_of, description, geometry),
        explain=description.explain,
        lookalikes=partial(lookalikes, description),
    )


def _switch(operand: Operand) -> Setting:
    name = operand.name
    if not operand.holds.saved:
        return flag(name, 55, f"without {name}", describe=lambda given: given is not False)
    return flag(
        name,
        80,
        f"without {name}",
        "extra",
        describe=lambda given: given is not False,
        fit=lambda given, _, capability: given or name in capability.required,
    )


def _option(description: Description, geometry: Axes, name: str) -> Setting:
    """A case holds the word for each value."""
    words = [word_of(each) for each in description.options[name]]
    default = word_of(description.defaults[name])

    declaration = f"{name}={description.options[name][0]!r}" * (name in description.unspoken)

    def draw(choose: Choices, _: Draft, capability: Capability) -> str:
        return choose.pick(narrowed(capability, name) or words)

    def fit(word: str, draft: Draft, capability: Capability) -> str:
        if name in description.shaping:
            return word_of(geometry.chosen(geometry.sizes(draft["problem"]))[name])
        allowed = narrowed(capability, name)
        if name in description.unspoken and word in _NOT_FINITE and capability.declared.get("finite"):
            return default
        return word if not allowed or word in allowed else allowed[0]

    return Setting(
        name,
        default,
        dict.fromkeys(words, 1),
        role="gate" if name in description.unspoken else "option",
        also=None,
        draw=draw,
        fit=fit,
        describe=word_of,
        built_in=lambda capability: next(iter(narrowed(capability, name)), default),
        traits=(resets(name, f"with {name}={words[0]}", name, words[0], declaration=declaration),),
    )
