"""Runs in order of time, each judged against the one before it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..results.bench import BenchRun
from ..results.reading import moment
from .compare import Comparison, compare


@dataclass(frozen=True)
class Step:
    run: BenchRun
    comparison: Comparison | None  # with the step before


def histories(runs: Iterable[BenchRun], min_effect: float) -> list[list[Step]]:
    """One history for each backend, kind of machine and set of devices."""
    series: dict[object, list[Step]] = defaultdict(list)
    for run in sorted(runs, key=moment):
        steps = series[run.facts.backend, run.place]
        steps.append(Step(run, compare(run, steps[-1].run, min_effect) if steps else None))
    return list(series.values())
