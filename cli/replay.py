"""`kernelgate replay`."""

from pathlib import Path

import click

from ..oracle.diagnosis.examiner import Passed, Skipped
from ..oracle.errors import GateError
from ..oracle.search import run
from ..reports.verify.terminal import Terminal
from .verify import known_option


@click.command()
@click.argument("case")
@click.argument("backend", default="optimized")
@known_option
def replay(case: str, backend: str, known: Path | None) -> None:
    """Run one CASE from a report on BACKEND.

    Exit status: 0 it passes, 1 it fails, 2 bad usage or the backend cannot run it.
    """
    result, output = run.replay(case, backend, known=known)
    terminal = Terminal()
    if output:
        terminal.say(output.rstrip(), "dim")
    if isinstance(result, Skipped):
        raise GateError(f"{backend} cannot run this case: {result.reason}")
    if isinstance(result, Passed):
        terminal.say(f"ok  {case.strip()} on {backend}", "green")
        return
    terminal.found(result)
    raise SystemExit(1)
