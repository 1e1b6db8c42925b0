"""The targets that tests run on."""

from typing import Any

from nnvm_compat.toolchain import require


def ctx_list() -> list[tuple[str, Any]]:
    """(target, device) for each of NNVM_TEST_TARGETS, or llvm and cuda, that has a device."""
    return require("nnvm_compat.restore.devices").available("NNVM_TEST_TARGETS")  # type: ignore[no-any-return]
