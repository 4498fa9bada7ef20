"""What `supports` may say of an operation's own sizes and options."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from math import lcm
from typing import Any

from ..model.capability import Capability
from ..model.geometry import Rule, listed
from .description import Description
from .signature import allowed_sizes
from .words import word_of

# The gate's own keywords. A size or an option of such a name goes in sizes= or options=.
_KEYWORDS = (
    "dtypes", "contract", "layout", "arrays", "device", "align", "empty", "finite", "timeout", "extreme",
    "sizes", "options", "multiple_of",
)  # fmt: skip


def stated(capability: Capability, group: str, name: str) -> Any:
    """What a kernel has declared of a size or an option, by its own keyword or in its group; else ()."""
    own = () if name in _KEYWORDS else capability.declared.get(name, ())
    return capability.declared.get(group, {}).get(name, own)


def narrowed(capability: Capability, option: str) -> list[str]:
    """The words of the values that a kernel has declared; none if it takes all."""
    own = stated(capability, "options", option)
    return [word_of(each) for each in (own if isinstance(own, list | range) or own == () else [own])]


def rules_for(description: Description, dimensions: Sequence[str]) -> dict[str, Rule]:
    names = (*dimensions, *["batch_axes"] * description.has_batch)
    size: Rule = (
        lambda value: (
            value in description.dimensions if isinstance(value, str) else bool(allowed_sizes(value))
        ),
        "an int, a list of ints, a rising range or another dimension's name",
    )
    option: Rule = (lambda value: bool(listed(value)), "a value, or a list of values")
    step: Rule = (lambda value: type(value) is int and value > 0, "a positive int")
    own = dict.fromkeys(names, size) | dict.fromkeys(description.options, option)
    return {name: rule for name, rule in own.items() if name not in _KEYWORDS} | {
        "sizes": _mapping(names, size),
        "options": _mapping([*description.options], option),
        "multiple_of": _mapping([*dimensions], step),
        "extreme": (lambda value: isinstance(value, bool), "True or False"),
    }


def _mapping(names: Sequence[str], rule: Rule) -> Rule:
    def test(value: Any) -> bool:
        return isinstance(value, Mapping) and value.keys() <= {*names} and all(map(rule[0], value.values()))

    return test, f"a mapping from some of ({', '.join(names)}) to {rule[1]}"


def common(one: Sequence[int], other: Sequence[int]) -> Sequence[int]:
    if not isinstance(one, range) or not isinstance(other, range):
        few, many = (other, one) if isinstance(one, range) else (one, other)
        return [size for size in few if size in many]
    fine, coarse = sorted((one, other), key=lambda each: each.step)
    starts = coarse[bisect_left(coarse, fine.start) :][: fine.step]
    first = next((size for size in starts if size in fine), None)
    return () if first is None else range(first, min(one.stop, other.stop), lcm(one.step, other.step))
