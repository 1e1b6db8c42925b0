"""`nnvm-compat run`."""

import os
import sys

import click

from nnvm_compat.eras import ERA_VARIABLE, ERAS
from nnvm_compat.restore.hook import DISABLE_VARIABLE, RUN_VARIABLE


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option(
    "--era",
    type=click.Choice([str(era) for era in ERAS]),
    help="The operator set: 2016, or 2019 (NNVM 0.4 to 0.6, the default).",
)
@click.argument(
    "arguments",
    nargs=-1,
    required=True,
    type=click.UNPROCESSED,
    metavar="(SCRIPT | -m MODULE) [ARGS]...",
)
def run(era: str | None, arguments: tuple[str, ...]) -> None:
    """Run a script or a module as `python` does, with old behaviour restored too."""
    environment = {key: value for key, value in os.environ.items() if key != DISABLE_VARIABLE}
    environment[RUN_VARIABLE] = "1"
    environment.setdefault("TOPHUB_LOCATION", "NONE")  # or relay.build would download tuning logs
    if era:
        environment[ERA_VARIABLE] = era
    # Becoming Python itself is the only way to match it in arguments, signals and exit status.
    os.execve(sys.executable, [sys.executable, *arguments], environment)
