"""The command group. Each subcommand has a module of its own."""

import click

from nnvm_compat import __version__
from nnvm_compat.cli.run import run


@click.group()
@click.version_option(__version__, prog_name="nnvm-compat")
def main() -> None:
    """Run old NNVM code on TVM 0.19 Relay."""


main.add_command(run)
