"""The command group. Each subcommand is the function of that name in the module of that name."""

import importlib
import pkgutil
from typing import Any

import click

from nnvm_compat import NNVMError, __version__, cli
from nnvm_compat.errors import ORIGIN_PREFIX

ERROR_STATUS = 2
INTERRUPTED_STATUS = 130  # click's own is 1, which `diff` and `check` use for a finding


class _Commands(click.Group):
    """Imports only the subcommand that is asked for, and turns its errors into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(cli.__path__))
        return sorted(name for name in names if name != "main" and not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{cli.__name__}.{cmd_name}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click handles it
            raise
        except (NNVMError, OSError, MemoryError) as error:
            click.echo(f"nnvm-compat: {_one_line(str(error) or 'out of memory')}", err=True)
            ctx.exit(ERROR_STATUS)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED_STATUS)


def _one_line(message: str) -> str:
    # The line that made a node is the command's own, and names may hold terminal codes.
    text = message.partition(ORIGIN_PREFIX)[0].replace("\n", " ")
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@click.group(cls=_Commands)
@click.version_option(__version__, prog_name="nnvm-compat")
def main() -> None:
    """Run, port and compare old NNVM code on TVM 0.19 Relay."""
