"""The targets that tests run on."""

import os
from typing import Any

import tvm


def available(variable: str) -> list[tuple[str, Any]]:
    """(target, device) for each target listed in the environment variable that has a device."""
    listed = (os.environ.get(variable) or "llvm,cuda").split(",")
    pairs = [(target, tvm.device(target, 0)) for target in dict.fromkeys(map(str.strip, listed))]
    return [(target, device) for target, device in pairs if device.exist]


def ctx_list() -> list[tuple[str, Any]]:
    return available("RELAY_TEST_TARGETS")
