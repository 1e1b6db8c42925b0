"""The library of a plain "llvm" build. Importing this module loads TVM."""

import functools
from collections.abc import Callable
from typing import Any

from nnvm_compat.toolchain import tvm


class HostLibrary(tvm.runtime.Module):  # type: ignore[misc]
    """Runs code made for this CPU, and saves code that runs on any CPU of the architecture."""

    def __init__(self, native: Any, generate_portable: Callable[[], Any]) -> None:
        super().__init__(native.handle)
        self._native = native
        self._portable = functools.cache(generate_portable)

    def __del__(self) -> None:
        """The handle belongs to `_native`."""

    def save(self, file_name: str, fmt: str = "") -> None:
        """`export_library` saves through this method too."""
        self._portable().save(str(file_name), fmt)
