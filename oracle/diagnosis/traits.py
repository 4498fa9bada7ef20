"""Traits: the ways in which a case differs from the plainest one, each with the means to remove it.

The traits that survive shrinking are what a fault needs. They say what makes it vanish, and tell it from
other faults.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...problems import FLOATS
from ..cases.capability import Capability
from ..cases.case import DEFAULTS, TENSORS, Case
from ..cases.conform import conform
from ..cases.sizes import Sizes, field_of, problem_from, sizes_of


@dataclass(frozen=True)
class Trait:
    passes: str  # completes "it passes ..."
    remove: Callable[[Case], Case]
    is_size: bool = False


def resized(case: Case, changes: Sizes) -> Case:
    return replace(case, problem=problem_from(type(case.problem), sizes_of(case.problem) | changes))


def _setting(name: str, passes: str, plain: Any = ...) -> Trait:
    return Trait(passes, lambda case: replace(case, **{name: DEFAULTS[name] if plain is ... else plain}))


def _sizes(passes: str, fields: str, change: Callable[[int], int], is_size: bool = False) -> Trait:
    def remove(case: Case) -> Case:
        sizes = sizes_of(case.problem)
        changes = {key: change(value) for key, value in sizes.items() if field_of(key) in fields.split()}
        return case if changes.items() <= sizes.items() else resized(case, changes)

    return Trait(passes, remove, is_size)


def _at_most(most: int, field: str, noun: str) -> Trait:
    return _sizes(f"with {noun.format(most)}", field, lambda value: min(value, most), is_size=True)


def _contiguous(tensor: str) -> Trait:
    return Trait(
        f"when {tensor} is contiguous",
        lambda case: replace(case, layouts=tuple(entry for entry in case.layouts if entry[0] != tensor)),
    )


def _symmetric(case: Case) -> Case:
    sizes = sizes_of(case.problem)
    pads = {axis: max(sizes[f"before{axis}"], sizes[f"after{axis}"]) for axis in range(sizes.get("rank", 0))}
    return resized(case, {f"{side}{axis}": pad for axis, pad in pads.items() for side in ("before", "after")})


def _ungrouped(case: Case) -> Case:
    return resized(case, {"groups": 1})


TRAITS: dict[str, Trait] = {
    "path": _setting("path", "through the plain function"),
    "threads": Trait("on one thread", lambda case: replace(case, threads=1)),
    "fast": _setting("accuracy", 'with accuracy="strict"'),
    "special": _setting("special", "on ordinary values"),
    "magnitude": Trait(
        "on values of ordinary size",
        lambda case: replace(case, data="exact") if case.data in ("subnormal", "huge", "range") else case,
    ),
    **{f"{tensor} layout": _contiguous(tensor) for tensor in TENSORS},
    "calls": Trait(
        "when its buffers are new",
        lambda case: replace(case, calls="once") if case.calls == "reused" else case,
    ),
    "guard": Trait(
        "when no guard page touches the operands",
        lambda case: replace(case, placement="roomy") if case.placement in ("end", "start") else case,
    ),
    "alignment": Trait(
        "when the operands are aligned",
        lambda case: replace(case, placement="roomy") if case.placement == "odd" else case,
    ),
    "out": _setting("out", "without out="),
    "mask": _setting("return_mask", "without the mask"),
    "activation": _setting("activation", "without the activation"),
    **{name: _setting(name, f"without {name}") for name in ("multiply", "add", "bias", "scale", "indices")},
    "return_indices": _setting("return_indices", "without the indices"),
    "out_dtype": _setting("out_dtype", "without out_dtype"),
    "x_zero_point": _setting("x_zero_point", "with x_zero_point=0"),
    "y_zero_point": _setting("y_zero_point", "with y_zero_point=0"),
    "count_include_pad": _setting("count_include_pad", "when padding is counted"),
    "dtype": Trait("in f32", lambda case: replace(case, dtype="f32") if case.dtype in FLOATS else case),
    "signed": Trait("on u8 input", lambda case: replace(case, dtype="u8") if case.dtype == "s8" else case),
    "empty": _sizes("when no axis is empty", "batch inputs outputs size", lambda value: max(value, 1)),
    "groups": Trait("with one group", _ungrouped),
    "ceil_mode": _sizes("without ceil_mode", "ceil_mode", lambda _: 0),
    "dilation": _sizes("without dilation", "dilation", lambda _: 1),
    "padding": _sizes("without padding", "before after", lambda _: 0),
    "cropping": _sizes("without negative padding", "before after", abs),
    "uneven padding": Trait("with symmetric padding", _symmetric, is_size=True),
    "stride": _sizes("with stride 1", "stride", lambda _: 1),
    "batch": _at_most(2, "batch", "a batch of {}"),
    "inputs": _at_most(2, "inputs", "{} input channels"),
    "outputs": _at_most(2, "outputs", "{} output channels"),
    "kernel": _at_most(3, "kernel", "kernels up to {}"),
    "image": _at_most(6, "size", "images up to {}"),
}


def without(case: Case, names: Iterable[str], capability: Capability) -> Case:
    for name in names:
        case = TRAITS[name].remove(case)
    return conform(case, capability)


def traits_of(case: Case, capability: Capability) -> tuple[str, ...]:
    case = conform(case, capability)
    return tuple(
        name
        for name, trait in TRAITS.items()
        if (plainer := trait.remove(case)) != case != conform(plainer, capability)
    )
