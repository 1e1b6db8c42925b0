"""`tvm.module`, whose contents moved to `tvm.runtime`."""

import os
from typing import Any

import tvm
from tvm.runtime import Module, system_lib

__all__ = ["Module", "enabled", "load", "system_lib"]


def load(path: str | os.PathLike[str], fmt: str = "") -> Any:
    return tvm.runtime.load_module(os.fspath(path), fmt)


def enabled(target: str) -> bool:
    """Whether this TVM can run code for the target. One that TVM has dropped cannot."""
    try:
        return bool(tvm.runtime.enabled(str(target).split(" ")[0]))
    except tvm.TVMError:
        return False
