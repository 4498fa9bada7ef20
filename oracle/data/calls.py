"""What all kinds of data share: thinning, repeated values and a call's plain options."""

from typing import Any

from ...problems import Array
from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.layouts import REPEATING, repeat_as
from ..model.setting import Draft, Setting, resets
from .stream import Stream

LONG_SUM = 256


def _draw_thin(choose: Choices, draft: Draft, capability: Capability) -> int:
    terms = capability.operation.terms(draft["problem"])
    return max(terms // choose.pick((24, 200)), 1) if terms > LONG_SUM and choose.chance(12) else 1


# Of the first operand's values, one in `thin` is kept. Each is kept in exactly one `part`.
THINNING = (
    Setting(
        "thin",
        1,
        also=range(1, 2**41),
        draw=_draw_thin,
        traits=(resets("thin", "on dense data", "thin", 1, is_size=True),),
    ),
    Setting("part", 0, also=range(2**41), fit=lambda part, draft, _: part % draft["thin"]),
)


def thin_out(case: Case, array: Array, zero: int = 0) -> None:
    if case["thin"] > 1:
        array[Stream(case["seed"] + 1).signed(array.shape, 31) % min(case["thin"], 2**30) != case["part"]] = (
            zero
        )


def typical_terms(case: Case) -> int:
    return max(case.operation.terms(case.problem) // int(case["thin"]), 1)


def repeat_for_layouts(case: Case, arrays: dict[str, Array]) -> bool:
    """Returns whether any operand has a layout that repeats its values."""
    repeats = {
        name: layout for name, layout in case.layouts.items() if layout in REPEATING and name in arrays
    }
    arrays |= {name: repeat_as(layout, arrays[name]) for name, layout in repeats.items()}
    return bool(repeats)


def plain_options(case: Case) -> dict[str, Any]:
    op = case.operation
    told = ((name, value) for name, value in case.settings if name in op.keywords and name not in op.tensors)
    return {name: op.keywords[name].meaning(value) for name, value in told}
