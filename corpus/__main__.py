"""python -m corpus: measures the gate against the planted faults and the right kernels."""

from pathlib import Path

import click

from . import backends
from .faults import FAULTS
from .kernels import RIGHT_KERNELS


@click.group()
def main() -> None:
    """Measure the gate against planted faults and right kernels."""


@main.command("list")
def list_faults() -> None:
    """Print each fault's name, class, primitive and description."""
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


if __name__ == "__main__":
    main()
