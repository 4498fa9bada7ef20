"""The calls that a wrong kernel may have computed in place of the one that it was given."""

from collections.abc import Iterator
from dataclasses import replace

from ..model.call import Call
from .description import Description

_MOST_VALUES = 16  # of an option; more come from a strategy, and one of them would fit by chance


def lookalikes(description: Description, call: Call) -> Iterator[tuple[str, Call]]:
    """Each with one option changed or one optional input left out, and the words for that."""
    fixed = {
        *description.shaping,
        *description.unspoken,
        *(each.holds.option for each in description.results),
    }
    for each in description.operands:
        if each.is_optional and each.name in call.arrays.keys() - fixed and not each.holds.saved:
            arrays = {name: array for name, array in call.arrays.items() if name != each.name}
            yield f"{each.name} were not given", replace(call, arrays=arrays)
    for name, values in description.options.items():
        others = dict.fromkeys((description.defaults[name], *values * (len({*values}) <= _MOST_VALUES)))
        for value in others if name not in fixed else ():
            if value != call.options[name]:
                yield f"{name} were {value!r}", replace(call, options=call.options | {name: value})
