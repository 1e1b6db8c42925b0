"""`nnvm-compat run`."""

import importlib.util
import os
import sys

import click

from nnvm_compat.eras import ERA_VARIABLE, ERAS
from nnvm_compat.restore.hook import DISABLE_VARIABLE, RUN_VARIABLE, TENSORFLOW_VARIABLE
from nnvm_compat.toolchain import np

_WIDE_X86 = ("AVX2", "FMA3", "AVX512", "X86_V3", "X86_V4")


def _approximating_features() -> list[str]:
    """With these, NumPy's float32 exp and log are too rough for old tests' tolerance of 1e-7."""
    # Only optional features may be switched off, and each NumPy has its own list of them.
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    return [name for name in extensions.get("found", ()) if name.startswith(_WIDE_X86)]


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option(
    "--era",
    type=click.Choice([str(era) for era in ERAS]),
    help="The operator set: 2016, or 2019 (NNVM 0.4 to 0.6, the default).",
)
@click.option(
    "--tensorflow",
    type=click.Choice(["1", "2"]),
    default="1",
    help="1 (the default) restores TensorFlow 1 and Keras 2; 2 leaves both as they are installed.",
)
@click.argument(
    "arguments",
    nargs=-1,
    required=True,
    type=click.UNPROCESSED,
    metavar="(SCRIPT | -m MODULE) [ARGS]...",
)
def run(era: str | None, tensorflow: str, arguments: tuple[str, ...]) -> None:
    """Run a script or a module as `python` does, with old behaviour restored too."""
    environment = {key: value for key, value in os.environ.items() if key != DISABLE_VARIABLE}
    environment[RUN_VARIABLE] = "1"
    environment.setdefault("TOPHUB_LOCATION", "NONE")  # or relay.build would download tuning logs
    if "NPY_ENABLE_CPU_FEATURES" not in environment and (features := _approximating_features()):
        environment.setdefault("NPY_DISABLE_CPU_FEATURES", " ".join(features))
    environment[TENSORFLOW_VARIABLE] = tensorflow
    if tensorflow == "1" and importlib.util.find_spec("tf_keras"):
        environment["TF_USE_LEGACY_KERAS"] = "1"
    if era:
        environment[ERA_VARIABLE] = era
    # Becoming Python itself is the only way to match it in arguments, signals and exit status.
    os.execve(sys.executable, [sys.executable, *arguments], environment)
