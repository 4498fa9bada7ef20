"""What a run's times mean: shares of the hardware limit, ratios to peers, and the targets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf
from statistics import geometric_mean, median

from ..results.bench import BenchRun, TimedRow, Timing
from .families import FAMILIES, FLOAT_ROW_FLOOR, OVERALL_TARGET, PLAN_OVERHEAD_SECONDS, SCALING_TARGET, Target

_DISTURBED = 1.6
ANY_ROUTE = Target(None, routes=("native", "cast", "f32"))


@dataclass(frozen=True)
class Score:
    row: TimedRow
    peer: Timing | None  # the fastest of those that its family's first target selects
    ratio: float | None  # that peer's time / ours
    share: float | None  # the least possible time / ours
    compute_bound: bool
    disturbed: bool  # its yardstick was far slower in the race than elsewhere in the run


@dataclass(frozen=True)
class Standing:
    family: str
    title: str
    against: str
    rows: int
    value: str
    target: str
    met: bool | None
    ratio: float | None = None  # set where it counts toward the overall mean
    goal: float | None = None

    @property
    def verdict(self) -> str:
        return {True: "met", False: "missed", None: ""}[self.met]


def targets_of(family: str) -> tuple[Target, ...]:
    return FAMILIES.get(family, FAMILIES["other"]).targets


def fastest(peers: Iterable[Timing], target: Target) -> Timing | None:
    """A peer that failed the check still counts: leaving it out could only flatter the backend."""
    chosen = (
        p for p in peers if p.contender.route in target.routes and p.contender.name.startswith(target.peer)
    )
    return min(chosen, key=lambda peer: peer.seconds, default=None)


def ratio_to(row: TimedRow, target: Target) -> float | None:
    peer = fastest(row.peers, target)
    return peer.seconds / row.subject.seconds if peer else None


def _work(row: TimedRow) -> object:
    """Equal for rows whose yardsticks do the same."""
    facts, yardstick = row.facts, row.yardstick
    return yardstick.contender, facts.device, facts.threads, yardstick.bytes_moved and facts.bytes_moved


def scores(run: BenchRun) -> list[Score]:
    limits = {limit.threads: limit for limit in run.facts.limits}
    result, usual = [], dict[object, float]()
    for row in run.rows:
        usual[_work(row)] = min(*row.yardstick.samples, usual.get(_work(row), inf))
    for row in run.rows:
        target, share, compute_bound = targets_of(row.facts.family)[0], None, False
        if not row.facts.device and (limit := limits.get(row.facts.threads)):
            # Tensors that fit a cache copy faster than memory does, so that rate is their limit.
            cached = (row.yardstick.bytes_moved or 0) / row.yardstick.seconds
            computing = row.facts.flops / limit.flops
            moving = row.facts.bytes_moved / max(limit.bandwidth, cached)
            share, compute_bound = max(computing, moving) / row.subject.seconds, computing > moving
        disturbed = (
            median(row.yardstick.best_of_turns[: row.yardstick.raced]) > _DISTURBED * usual[_work(row)]
        )
        result.append(
            Score(row, fastest(row.peers, target), ratio_to(row, target), share, compute_bound, disturbed)
        )
    return result


def on_most_threads(scored: list[Score]) -> list[Score]:
    most = max((score.row.facts.threads for score in scored), default=1)
    return [score for score in scored if score.row.facts.threads == most or score.row.facts.device]


def standings(run: BenchRun) -> list[Standing]:
    """Each family against its targets, then the figures for the whole run. All use the most threads."""
    every = scores(run)
    scored = on_most_threads(every)
    families = [
        standing
        for name in FAMILIES
        for standing in _family(name, [score for score in scored if score.row.facts.family == name])
    ]
    return [*families, *_overall(families, scored), *_scaling(every)]


def _family(name: str, scored: list[Score]) -> Iterator[Standing]:
    family = FAMILIES[name]
    if name == "overhead" and scored:
        seconds = max(score.row.subject.seconds for score in scored)
        goal = f"under {PLAN_OVERHEAD_SECONDS * 1e6:g} µs"
        met: bool | None = seconds < PLAN_OVERHEAD_SECONDS
        yield Standing(name, family.title, "the clock", len(scored), f"{seconds * 1e6:.2f} µs", goal, met)
        return
    for target in family.targets:
        pairs = [(score, ratio) for score in scored if (ratio := ratio_to(score.row, target))]
        if not pairs:
            continue
        mean = geometric_mean(ratio for _, ratio in pairs)
        if target.whole_network:
            spent = [score.row.subject.seconds * score.row.facts.count for score, _ in pairs]
            mean = sum(ours * ratio for ours, (_, ratio) in zip(spent, pairs, strict=True)) / sum(spent)
        value, goal = f"{mean:.2f}x", f"{target.ratio:g}x" if target.ratio else ""
        met = mean >= target.ratio if target.ratio else None
        if target.or_share and all(score.share for score, _ in pairs):
            share = geometric_mean(min(score.share or 0, 1) for score, _ in pairs)
            value, goal = f"{value}, {share:.0%}", f"{goal} or {target.or_share:.0%}"
            met = met or share >= target.or_share
        counted = mean if target is family.targets[0] and target.ratio else None
        yield Standing(
            name, family.title, target.against, len(pairs), value, goal, met, counted, target.ratio
        )


def _overall(families: list[Standing], scored: list[Score]) -> Iterator[Standing]:
    counted = [standing for standing in families if standing.ratio]
    if len(counted) > 1:
        mean, rows = geometric_mean(s.ratio or 0 for s in counted), sum(s.rows for s in counted)
        title, goal = f"Mean of {len(counted)} families", f"{OVERALL_TARGET:g}x"
        yield Standing("", title, "each one's first line", rows, f"{mean:.2f}x", goal, mean >= OVERALL_TARGET)
    if ratios := [ratio for score in scored if (ratio := ratio_to(score.row, ANY_ROUTE))]:
        value = f"{geometric_mean(ratios):.2f}x"
        yield Standing("", "Mean of all rows", "fastest peer, casts included", len(ratios), value, "", None)
    floats = [score.ratio for score in scored if score.ratio and score.row.facts.op != "conv_int8"]
    if floats:
        under = sum(ratio < FLOAT_ROW_FLOOR for ratio in floats)
        title, goal = f"Worst float row ({under} under the floor)", f"{FLOAT_ROW_FLOOR:g}x"
        yield Standing("", title, "its family's peer", len(floats), f"{min(floats):.2f}x", goal, not under)


def _scaling(scored: list[Score]) -> Iterator[Standing]:
    serial = {s.row.facts.case: s.row.subject.seconds for s in scored if s.row.facts.threads == 1}
    for threads in sorted({score.row.facts.threads for score in scored} - {1}):
        gains = [
            serial[score.row.facts.case] / score.row.subject.seconds
            for score in scored
            if score.row.facts.threads == threads and score.compute_bound and score.row.facts.case in serial
        ]
        if gains:
            mean, title = geometric_mean(gains), f"{threads} threads, compute-bound rows"
            goal, met = (f"{SCALING_TARGET:g}x", mean >= SCALING_TARGET) if threads == 2 else ("", None)
            yield Standing("", title, "1 thread", len(gains), f"{mean:.2f}x", goal, met)
