"""The `kernelgate` command. A subcommand's module loads only when it is used."""

from importlib import import_module
from typing import Any

import click

from ..oracle.errors import GateError
from ..problems import ProblemError

# Each is a click command of that name, in the module of that name.
_COMMANDS = ("verify", "replay", "bench", "report")


class _Refusal(click.ClickException):
    exit_code = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f".{cmd_name}", __package__), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (GateError, ProblemError, OSError) as error:
            raise _Refusal(str(error)) from None


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="kernelgate")
def main() -> None:
    """Proves deep-learning kernels right and keeps them fast."""
