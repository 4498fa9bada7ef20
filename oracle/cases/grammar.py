"""Drawing a whole case: a problem, its data, its options and where its operands lie."""

from collections.abc import Callable, Iterable

from ..model.capability import Capability
from ..model.case import Case
from ..model.choices import Choices
from ..model.common import THREADS
from ..model.geometry import Large, work
from ..model.operation import Operation
from ..model.setting import Draft, Setting

_EVEN_PERCENT = 20  # of cases take each option's values with equal odds, so that every pair of them comes
_LARGE_THREADS = (2, 1, 3, 4, 7, None)
_LONG_AXIS = 2**13
_BULKY_ELEMENTS = 2**21  # past this, gaps between elements and a second reference cost too much


def draw_case(
    choose: Choices,
    capability: Capability,
    dtypes: tuple[str, ...],
    effort: float = 1.0,
    large: Large | None = None,
) -> Case:
    op, geometry = capability.operation, capability.operation.geometry
    draft: Draft = {"dtype": choose.pick(dtypes), "threads": None}
    if "threads" in capability.named:
        draft["threads"] = choose.pick(_LARGE_THREADS) if large else _draw(THREADS, choose, draft, capability)
    sizes = large.draw(choose) if large else geometry.draw(choose, capability, draft["threads"], effort)
    draft["problem"] = geometry.fit(geometry.problem(geometry.varied(choose, sizes, capability)), capability)
    for _ in range(2):  # a declaration may undo the first change
        draft["problem"] = geometry.fit(geometry.drawn(draft["problem"]), capability)
    draft["problem"] = geometry.affordable(draft["problem"], capability)
    is_bulky = large is not None and draft["problem"].elements > _BULKY_ELEMENTS
    draft |= _layouts(choose, op, is_bulky) | ({"changed": None} if is_bulky else {})
    if large and choose.chance(20):  # weights that are packed once are packed only where that pays
        draft["calls"] = "reused"
    if large and not choose.chance(15):
        kind = choose.pick(op.data.plain) if choose.chance(40) else op.data.exact(draft["dtype"])
        kind = choose.pick(op.data.large) if op.data.large else kind
        draft |= {"data": kind, "special": None}
    elif large:
        draft["data"] = choose.pick(op.data.plain)
    elif op.data.large and max(sizes.values(), default=0) > _LONG_AXIS and choose.chance(75):
        draft["data"] = choose.pick(op.data.large)
    is_even = choose.chance(_EVEN_PERCENT)
    for name, setting in op.settings.items():
        if name not in draft:
            is_told = setting.role == "gate" or name in capability.named
            is_free = is_even and setting.role != "gate" and (setting.also == () or setting.offer)
            draft[name] = (
                setting.default if not is_told
                else choose.pick([*setting.odds_for(capability)]) if is_free
                else _draw(setting, choose, draft, capability)
            )  # fmt: skip
    return capability.conform(Case.of(op, draft))


def redrawn(choose: Choices, case: Case, capability: Capability, names: Iterable[str]) -> Case:
    """With these settings drawn anew."""
    draft, settings = dict(case.draft), case.operation.settings
    for name in names:
        draft[name] = _draw(settings[name], choose, draft, capability)
    return capability.conform(Case.of(case.operation, draft))


def _draw(setting: Setting, choose: Choices, draft: Draft, capability: Capability) -> object:
    if setting.draw:
        return setting.draw(choose, draft, capability)
    return choose.weighted(setting.odds_for(capability)) if setting.odds else setting.default


def _layouts(choose: Choices, op: Operation, is_bulky: bool) -> Draft:
    """Mostly those that fast paths are written for, and those with one operand out of line."""
    style = choose.weighted({"first": 32, "last": 24} | ({} if is_bulky else {"one": 20, "each": 24}))
    common = style if style in ("first", "last") else choose.pick(("first", "last"))
    odds = op.settings["out.layout"].odds
    layouts = {name: choose.weighted(odds) if style == "each" else common for name in op.tensors}
    for weights in (each for each in op.operands if style == "last" and "batch" not in each.along):
        layouts[weights.name] = choose.pick(("last", "rsck", "first"))
    if style == "last" and op.has_signature:
        layouts = {name: choose.pick(("swapped", "swapped", "transposed", "first")) for name in op.tensors}
    if style == "one":
        layouts[choose.pick((*op.positional * 2, "out"))] = choose.weighted(odds)
    return {f"{name}.layout": layout for name, layout in layouts.items()}


def large_kinds(capability: Capability) -> list[Large]:
    """One round: every kind first, so that all come early, and then the further turns of the usual ones."""
    kinds = [
        kind for kind in capability.operation.geometry.large() if kind.keyword in {"", *capability.named}
    ]
    return [kind for turn in range(max(each.turns for each in kinds)) for kind in kinds if turn < kind.turns]


def cut_down(case: Case, capability: Capability, most_work: float) -> Case:
    """With its largest sizes halved, as far as the declaration allows."""
    while work(case.problem) > most_work:
        sizes = case.sizes
        halves = (
            case.resized({key: sizes[key] // 2})
            for key in sorted(sizes, key=lambda key: -sizes[key])
            if sizes[key] > 3
        )
        smaller = next(
            (each for each in map(capability.conform, halves) if work(each.problem) < work(case.problem)),
            None,
        )
        if smaller is None:
            break
        case = smaller
    return case


def lightened(case: Case, capability: Capability, strain: Callable[[Case], list[float]], most: float) -> Case:
    """With sizes halved until no strain is above `most`: each time the size that helps most."""
    while max(own := strain(case), default=0) > most:
        halves = (case.resized({key: size // 2}) for key, size in case.sizes.items() if size > 1)
        lighter = min(map(capability.conform, halves), key=strain, default=case)
        if strain(lighter) >= own:
            break
        case = lighter
    return case


def call_before(case: Case, capability: Capability) -> Case:
    """The case with one thing changed: a cache whose key lacks that thing takes the two for the same."""
    op, change, plain = case.operation, case["changed"], case.but(changed=None, calls="once")
    if dimension := op.geometry.dimensions.get(change):
        others = [
            op.geometry.changed(plain, change, lambda value: value + (1 if value <= dimension.least else -1))
        ]
    else:
        values = {"seed": [case["seed"] + 1], "dtype": capability.dtypes}.get(change) or [
            *op.settings[change].odds_for(capability)
        ]
        turn = case["seed"] % len(values)
        others = [plain.but({change: value}) for value in (*values[turn:], *values[:turn])]
    return next((each for each in map(capability.conform, others) if each != plain), plain)
