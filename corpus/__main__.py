"""python -m corpus: measures the gate against the planted faults and the right kernels."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from math import ceil
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import click
from threadpoolctl import threadpool_limits

from . import backends, campaigns, comparison
from .backends import FAMILIES, FAULTS, RIGHT_KERNELS
from .transformers import comparison as transformer_comparison
from .verdicts import ask_gate, table

T = TypeVar("T")

COUNT = click.IntRange(1)
jobs_option = click.option("--jobs", "-j", type=COUNT, default=1, show_default=True, help="Cores to use.")
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The first seed."
)


def one_blas_thread() -> None:
    threadpool_limits(1)


def run_all(tasks: Sequence[Callable[[], T]], jobs: int, describe: Callable[[T], str]) -> Iterator[T]:
    """The results as they come, each with a line of progress on standard error."""
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), one_blas_thread)
    try:
        for number, future in enumerate(as_completed([pool.submit(task) for task in tasks]), 1):
            click.echo(f"[{number}/{len(tasks)}] {describe(future.result())}", err=True)
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def chosen(names: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    """A family's name stands for all its members."""
    names = [each for name in names for each in FAMILIES.get(name, [name]) if each in known or each == name]
    if unknown := set(names) - set(known):
        raise click.UsageError(f"there is no {min(unknown)!r} here; `python -m corpus list` gives the names")
    return names or known


@click.group()
def main() -> None:
    """Measure the gate against planted faults and right kernels."""


@main.command("list")
def list_kernels() -> None:
    """Describe each right kernel and each fault."""
    for name, kernel in RIGHT_KERNELS.items():
        click.echo(f"{name} [right] {kernel.__doc__}")
    for fault in FAULTS.values():
        click.echo(f"{fault.name} [{fault.category}; {fault.witness.op}] {fault.description}")


@main.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def export(folder: Path) -> None:
    """Write every kernel to FOLDER as NAME.py, for `kernelgate verify`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in [*RIGHT_KERNELS, *FAULTS]:
        backends.export(name, folder)
    click.echo(f"wrote {len(RIGHT_KERNELS)} right kernels and {len(FAULTS)} faults to {folder}")


@main.command()
@click.argument("faults", nargs=-1)
@click.option("--seeds", type=COUNT, default=5, show_default=True, help="Searches for each fault.")
@click.option("--time", type=click.FloatRange(0, min_open=True), help="Seconds for each [a default run].")
@seed_option
@jobs_option
def catch(faults: Sequence[str], seeds: int, time: float | None, seed: int, jobs: int) -> None:
    """Let the gate search for each of FAULTS (by default, all). Exits with 1 on a miss."""
    names = chosen(faults, list(FAULTS))
    tasks = [
        partial(campaigns.hunt, name, each, time) for each in range(seed, seed + seeds) for name in names
    ]
    hunts = sorted(run_all(tasks, jobs, str), key=lambda hunt: hunt.seconds)
    caught, missed = [hunt for hunt in hunts if hunt.caught], [hunt for hunt in hunts if not hunt.caught]
    always = len(set(names) - {hunt.fault for hunt in missed})
    click.echo(
        f"{len(caught)} of {len(hunts)} searches succeeded; {always} of {len(names)} faults on every seed"
    )
    if caught:
        click.echo(f"median time to catch: {median(hunt.seconds for hunt in caught):.1f} s; the slowest:")
    for hunt in [*caught[-5:], *sorted(missed, key=str)]:
        click.echo(f"  {hunt}")
    sys.exit(bool(missed))


@main.command()
@click.argument("kernels", nargs=-1)
@click.option("--cases", type=COUNT, default=100_000, show_default=True, help="Shared among the kernels.")
@seed_option
@jobs_option
def alarms(kernels: Sequence[str], cases: int, seed: int, jobs: int) -> None:
    """Run the gate on the right KERNELS (by default, all). Exits with 1 on any finding."""
    names = chosen(kernels, list(RIGHT_KERNELS))
    share = ceil(cases / len(names))
    tasks = [
        partial(campaigns.check_right_kernel, name, each, share) for each, name in enumerate(names, seed)
    ]
    reports = dict(
        run_all(
            tasks, jobs, lambda done: f"{done[0]}: {done[1].checked} cases, {len(done[1].findings)} findings"
        )
    )
    for name, report in reports.items():
        for finding in report.findings:
            click.echo(f"{name}: {finding.kind} on {finding.case}\n  {finding.message}")
    rows = [row for report in reports.values() for row in report.rows]
    used = max((row.budget_used or 0 for row in rows), default=0)
    click.echo(
        f"{sum(row.failed for row in rows)} false alarms in {sum(row.checked for row in rows)} cases; "
        f"errors on random data reached {used:.2f} of the radius"
    )
    sys.exit(not all(report.passed for report in reports.values()))


@main.command()
@click.option("--misses", is_flag=True, help="Also name what each checker missed or wrongly rejected.")
@click.option("--of", "family", type=click.Choice([*FAMILIES]), default="layers", show_default=True)
@seed_option
@jobs_option
def compare(misses: bool, family: str, seed: int, jobs: int) -> None:
    """Print the Markdown table of the gate against our models of other checkers."""
    own: Any = comparison if family == "layers" else transformer_comparison
    tasks = [
        partial(ask_gate, own.COMPARED[first::10], seed, own.gate_cases, own.controls) for first in range(10)
    ]
    tasks += [partial(own.ask_rivals, name, seed) for name in own.COMPARED]
    batches = run_all(tasks, jobs, lambda batch: f"{len(batch)} verdicts, the last on {batch[-1].kernel}")
    verdicts = [verdict for batch in batches for verdict in batch]
    click.echo(table(verdicts, own.CHECKERS))
    for verdict in sorted(verdicts, key=repr) if misses else ():
        if verdict.rejected != (verdict.kernel in FAULTS):
            mistake = f"rejects {verdict.kernel} on the call of" if verdict.rejected else "misses"
            click.echo(f"{verdict.checker} {mistake} {verdict.call}")


if __name__ == "__main__":
    main()
