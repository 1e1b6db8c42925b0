"""`build`, its options and its steps."""

from nnvm_compat.api.build_module import (
    _run_graph,
    build,
    initialize_variables,
    optimize,
    precompute_prune,
)
from nnvm_compat.compiler.config import OPT_PASS_LEVEL, BuildConfig, build_config

__all__ = [
    "OPT_PASS_LEVEL",
    "BuildConfig",
    "_run_graph",
    "build",
    "build_config",
    "initialize_variables",
    "optimize",
    "precompute_prune",
]
