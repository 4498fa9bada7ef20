"""The operands of a case: a kind of data for all, a change for each, special values, and the author's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...problems import FLOATS, Array, dtype_name
from ..data.calls import repeat_for_layouts
from ..data.specials import SPECIALS, plant
from ..data.stream import Stream
from ..model.call import Call
from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.common import is_given
from ..model.geometry import Sizes
from ..model.operation import Data
from ..model.setting import Draft, Setting, resets
from .description import Description, Operand
from .formats import dtype_of, is_float
from .geometry import Axes
from .values import CHANGES, EXTREME, floats, integers, sprinkle
from .words import value_of

_KINDS = {"random": 66, "small": 12, "exact": 8, "positive": 11, "unit": 3}
_OWN_ODDS, _OWN_DRAWS = 18, 6  # of an author's kind of data: in the search, and on a listed problem
_SPECIAL_PERCENT = 14


@dataclass(frozen=True)
class Draw:
    """One case's operands, as an author's own function finds them. It may change or replace any in `arrays`.

    `stream` gives random values that are the same on every machine. `arrays` has only the optional inputs
    that the case passes, and each is cast to its own dtype afterwards.
    """

    stream: Stream
    sizes: Sizes
    options: dict[str, Any]
    arrays: dict[str, Array]
    dtype: str
    kind: str


class Operands:
    def __init__(self, description: Description, geometry: Axes) -> None:
        self._description, self._geometry = description, geometry
        self._varied = [
            each
            for each in description.operands
            if is_float(each.holds.dtype) and not each.holds.is_structured
        ]
        self._unbounded = [
            each.name
            for each in self._varied
            if not (each.holds.finite or each.holds.positive or each.holds.between)
        ]
        self._never_infinite = {each.name for each in self._varied if not each.holds.infinite}

    def data(self) -> Data:
        own = tuple(self._description.data)
        ordinary = resets("data", "on ordinary data", "data", "random", (*own, "subnormal"))
        finite = resets("special", "on finite values", "special", None, declaration="finite=True")
        settings = (
            Setting(
                "data",
                "random",
                _KINDS | dict.fromkeys(own, _OWN_ODDS),
                also=("subnormal",),
                fit=self._fit_kind,
                traits=(ordinary,),
            ),
            *map(self._change, self._varied),
            Setting(
                "special", None, SPECIALS, draw=self._draw_special, fit=self._fit_special, traits=(finite,)
            ),
            Setting(
                "special_in",
                also=self._unbounded,
                fit=lambda name, draft, _: draft["special"] and name,
                draw=lambda choose, draft, _: draft["special"] and choose.pick(self._unbounded),
            ),
        )
        plain = ("random", "small", "positive", *own)
        return Data(settings, self._build, lambda _: "random", plain, self._variants, (*plain, *own))

    def _change(self, operand: Operand) -> Setting:
        name, percent = f"{operand.name}.values", max(70 // len(self._varied), 22)

        def draw(choose: Choices, draft: Draft, _: Capability) -> str | None:
            return choose.weighted(CHANGES) if choose.chance(percent) else None

        def fit(change: str | None, draft: Draft, capability: Capability) -> str | None:
            is_refused = change in EXTREME and not capability.declared.get("extreme", True)
            return None if is_refused or not is_given(capability.operation, operand.name, draft) else change

        passes, mild = f"when {operand.name} holds ordinary values", CHANGES.keys() - {*EXTREME}
        traits = (
            resets(f"{operand.name} extremes", passes, name, None, EXTREME, declaration="extreme=False"),
            resets(f"{operand.name} values", passes, name, None, mild),
        )
        return Setting(name, None, CHANGES, draw=draw, fit=fit, traits=traits)

    def _fit_kind(self, kind: str, _: Draft, capability: Capability) -> str:
        is_infinite = getattr(self._description.data.get(kind), "plants_infinity", False)
        return "random" if is_infinite and capability.declared.get("finite") else kind

    def _draw_special(self, choose: Choices, *_: Any) -> str | None:
        return choose.weighted(SPECIALS) if self._unbounded and choose.chance(_SPECIAL_PERCENT) else None

    def _fit_special(self, special: str | None, draft: Draft, capability: Capability) -> str | None:
        is_allowed, target = (
            special == "zero_block" or not capability.declared.get("finite"),
            draft["special_in"],
        )
        is_taken = target in self._unbounded and is_given(capability.operation, target, draft)
        if not (special and is_allowed and is_taken):
            return None
        is_infinite = not special.startswith(("nan", "zero"))
        return "nan" if is_infinite and target in self._never_infinite else special

    def _variants(self, case: Case) -> Iterator[Case]:
        plain = case.but({f"{each.name}.values": None for each in self._varied}, data="random", special=None)
        given = [each.name for each in self._varied if each.name in case.layouts]
        changes = [{"data": kind} for kind in ("small", "positive", *[*self._description.data] * _OWN_DRAWS)]
        changes += [{f"{name}.values": change} for change in CHANGES for name in given]
        # A seed for each, so that masks, lengths and indices differ too.
        return (plain.but(change, seed=case["seed"] + number) for number, change in enumerate(changes))

    def _build(self, case: Case) -> Call:
        description, kind = self._description, case["data"]
        sizes = self._geometry.extents(case.problem)
        options = {name: value_of(case[name]) for name in description.options}
        options |= self._geometry.chosen(sizes) | {name: sizes[name] for name in description.told}
        draw = Draw(Stream(case["seed"]), sizes, options, {}, case.dtype, kind)
        given = [each for each in description.operands if each.name in case.layouts]
        forms = {
            each.name: (self._geometry.shape(each.name, sizes), dtype_of(each.holds, case.dtype, options))
            for each in given
        }

        def settle() -> None:
            for name, array in draw.arrays.items():
                draw.arrays[name] = np.array(
                    np.broadcast_to(array, forms[name][0]), forms[name][1], order="C"
                )
            repeat_for_layouts(case, draw.arrays)

        for number, each in enumerate(description.operands):
            if each.name in forms and not each.holds.saved:
                # A stream for each, so that shrinking one operand leaves the others' values alone.
                stream = Stream(case["seed"] + (number + 1 << 64))
                draw.arrays[each.name] = _values(each, case, stream, draw, *forms[each.name])
        if kind in description.data:
            description.data[kind](draw)
        settle()
        if (special := case["special"]) and case["special_in"] in draw.arrays:
            target = draw.arrays[case["special_in"]]
            if dtype_name(target.dtype) in FLOATS:
                plant(special, target if target.ndim else target[None], draw.stream)
        if description.finish:
            description.finish(draw)
        settle()
        draw.arrays.update({each.name: each.holds.saved(draw) for each in given if each.holds.saved})
        settle()
        is_plain = kind == "random" and not special and not any(case[f"{each.name}.values"] for each in given)
        threads = {"threads": case["threads"]} if case["threads"] else {}
        return Call(
            case.operation,
            case.problem,
            draw.arrays,
            options | threads,
            "random" if is_plain else "any",
            finite=not special,
            format=case.dtype,
        )


def _values(
    operand: Operand, case: Case, stream: Stream, draw: Draw, shape: Any, dtype: np.dtype[Any]
) -> Array:
    holds = operand.holds
    if holds.fill:
        values = np.array(holds.fill(draw, shape))
    elif dtype.kind in "iub" or holds.index or holds.length:
        values = integers(stream, shape, holds, dtype, draw.sizes, draw.kind)
    else:
        values = floats(stream, shape, draw.kind, case[f"{operand.name}.values"], holds, dtype)
    sprinkle(stream, values, holds.sometimes)
    return values
