"""The settings that every operation has: threads, layouts, where operands lie and how often they are used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...problems.limits import MAX_THREADS
from .choices import Choices
from .layouts import LAYOUTS, MATRIX_LAYOUTS, REPEATING
from .setting import Draft, Setting, Trait, flag, resets

if TYPE_CHECKING:
    from .capability import Capability
    from .operation import Operation, Tensor

_COUNTS = range(1, MAX_THREADS + 1)
_THREADS = {
    None: 8, 1: 15, 2: 17, 3: 14, 4: 9, 5: 3, 6: 2, 7: 8, 8: 3, 16: 1, 20: 1, 23: 1, 26: 1, 27: 5, 28: 3,
    64: 2, 92: 1,
}  # fmt: skip
_TEAMS = {None: 40, 1: 10, 2: 14, 3: 14, 4: 8, 5: 3, 7: 6, 8: 3, 16: 1, 27: 1}
_LAYOUTS = dict(zip(LAYOUTS, (30, 24, 4, 4, 9, 8, 6, 6, 3, 4, 2), strict=True))
_WITH_DENSE_ROWS = {name: name for name in ("first", "swapped", "broadcast")} | {"uniform": "broadcast"}

OUT = flag(
    "out", 50, "without out=", "extra",
    fit=lambda given, _, capability: given or "out" in capability.required, describe=lambda _: True,
)  # fmt: skip
THREADS = Setting(
    "threads", None, _THREADS, role="extra", also=_COUNTS,
    draw=lambda choose, *_: choose.between(9, 64) if choose.chance(4) else choose.weighted(_THREADS),
    traits=(resets("threads", "on one thread", "threads", 1),),
)  # fmt: skip


def layout_setting(name: str, tensor: "Tensor", has_matrices: bool) -> Setting:
    def fit(layout: str, draft: Draft, capability: "Capability") -> str:
        op = capability.operation
        if not is_given(op, name, draft):
            return "first"
        if allowed := capability.layouts:  # a function that takes several gets all its tensors in one of them
            layout = draft[f"{op.positional[0]}.layout"]
            layout = layout if layout in allowed else allowed[0]
        if "dense_rows" in capability.allowed("layout"):
            layout = _WITH_DENSE_ROWS.get(layout, "sliced") if tensor.shape(draft["problem"])[1:] else "first"
        if layout in REPEATING and (name == "out" or tensor.is_structured):
            return "first"
        if layout == "far" and capability.device != "cpu":
            layout = "sliced"
        if layout == "reversed" and capability.declared.get("arrays") == "torch":
            return "stepped"
        rank = 1 if draft.get(name) == "per_channel" else len(tensor.shape(draft["problem"]))
        is_plain = rank == 1 and name != "out" and layout not in ("stepped", "reversed", *REPEATING)
        is_last = rank == 2 or (bool(allowed) and op.geometry.channel_axis == -1)  # its channels, already
        return (
            "first"
            if is_plain or (layout == "last" and is_last) or (layout, rank) == ("swapped", 2)
            else layout
        )

    declaration = 'layout="contiguous"' * (not tensor.is_structured and name != "out")
    plain = resets(
        f"{name} layout", f"when {name} is contiguous", f"{name}.layout", "first", declaration=declaration
    )
    odds = _LAYOUTS | dict.fromkeys(MATRIX_LAYOUTS * has_matrices, 10)
    return Setting(f"{name}.layout", "first", odds, fit=fit, traits=(plain,))


def is_given(op: "Operation", tensor: str, draft: Draft) -> bool:
    """ "common" is one value for the whole tensor, passed as a number."""
    return tensor in op.positional or draft[tensor] not in (None, False, "common")


def call_settings(op: "Operation") -> Iterator[Setting]:
    def team(count: int | None, _: Draft, capability: "Capability") -> int | None:
        return None if "threads" in capability.named else count

    def earlier_change(choose: Choices, _: Draft, capability: "Capability") -> str | None:
        if not choose.chance(14):
            return None
        told = [name for name, each in op.geometry.dimensions.items() if each.keyword in capability.named]
        told += [name for name in op.keywords if name in capability.named]
        return choose.pick(told if told and choose.chance(60) else untold)

    untold = [name for name, each in op.geometry.dimensions.items() if not each.keyword]
    untold += ["seed", "dtype", "placement", *(f"{name}.layout" for name in op.tensors)]
    yield Setting("team", None, _TEAMS, "with OpenMP's default team", also=_COUNTS, fit=team)
    yield Setting("seed", 0, also=range(2**63), draw=lambda choose, *_: choose.below(2**16))
    guard = resets("guard", "when no guard page touches the operands", "placement", "roomy", ("end", "start"))
    aligned = resets("alignment", "when the operands are aligned", "placement", "roomy", ("odd",))
    yield Setting(
        "placement", "roomy", {"end": 45, "start": 28, "odd": 22, "roomy": 5}, traits=(guard, aligned)
    )
    fresh = resets("calls", "when its buffers are new", "calls", "once", ("reused",))
    yield Setting("calls", "once", {"once": 80, "twice": 10, "reused": 10}, also=("many",), traits=(fresh,))
    changes = (*op.geometry.dimensions, *op.keywords, *untold)
    yield Setting("changed", passes="without the call before it", also=changes, draw=earlier_change)
    yield Setting("path", passes="through the plain function", also=None)


def dtype_traits(dtypes: tuple[str, ...]) -> Iterator[Trait]:
    name, plain = "signed" if "s8" in dtypes else "dtype", dtypes[0]
    yield Trait(name, f"in {plain}", lambda case: case.but(dtype=plain), declaration=f'dtypes=["{plain}"]')
