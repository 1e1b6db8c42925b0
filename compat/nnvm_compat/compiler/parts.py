"""LLVM works on one module with one core, so a large library is made as a module for each core.

The first imports the others. Importing this file loads TVM.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import tvm

from nnvm_compat.compiler.targets import IN_PARTS
from nnvm_compat.restore import cores

T = TypeVar("T")

_BUILDER = "target.build.llvm"
_FEWEST_KERNELS = 4  # for a part to repay setting up LLVM
_MOST_PARTS = 8


def each(work: Callable[[T], Any], items: Collection[T]) -> list[Any]:
    """In threads, which run side by side while they are inside TVM."""
    if len(items) == 1:
        return [*map(work, items)]
    with ThreadPoolExecutor(cores.threads()) as pool:
        return [*pool.map(work, items)]


def of(library: Any) -> list[Any]:
    return [library, *library.imported_modules]


def joined(modules: list[Any]) -> Any:
    for module in modules[1:]:
        modules[0].import_module(module)
    return modules[0]


class Library(tvm.runtime.Module):  # type: ignore[misc]
    """Parts that pass for one module. What needs a single file has `whole` make them again."""

    def __init__(self, first: Any, kernels: Sequence[str], whole: Callable[[], Any]) -> None:
        super().__init__(first.handle)
        self._parts, self._kernels = of(first), kernels
        self._whole = functools.cache(whole if first.imported_modules else lambda: first)

    def __del__(self) -> None:
        """The handle belongs to the first part."""

    @property
    def imported_modules(self) -> list[Any]:
        """Scripts take these for device code, so the parts are left out."""
        return list(super().imported_modules[len(self._parts) - 1 :])

    def get_function(self, name: str, query_imports: bool = False) -> Any:
        return super().get_function(name, query_imports or name in self._kernels)

    def implements_function(self, name: str, query_imports: bool = False) -> Any:
        return name in self._kernels or super().implements_function(name, query_imports)

    def get_source(self, fmt: str = "") -> Any:
        return self._whole().get_source(fmt)

    def save(self, file_name: str, fmt: str = "") -> None:
        self._whole().save(str(file_name), fmt)

    def export_library(
        self, file_name: Any, fcompile: Any = None, addons: Any = None, **kwargs: Any
    ) -> Any:
        return self._parts[0].export_library(file_name, fcompile=fcompile, addons=addons, **kwargs)

    def generate_machine_code(self) -> None:
        """A module does so when it is first asked for any function. Ask them all at once."""

        def ask(part: Any) -> None:
            with contextlib.suppress(AttributeError):
                part.get_function(self._kernels[0])

        if self._kernels:
            each(ask, self._parts)


def _build_in_parts(module: Any, target: Any) -> Any:
    count = min(cores.threads(), _MOST_PARTS, len(module.functions) // _FEWEST_KERNELS)
    if IN_PARTS not in target.keys or count < 2:
        return _build(module, target)
    # Kernels with like names cost about the same, so dealing them out in order is fair.
    kernels = sorted(module.functions.items(), key=lambda item: str(item[0].name_hint))
    shares = [tvm.IRModule(dict(kernels[n::count]), attrs=module.attrs) for n in range(count)]
    return joined(each(lambda share: _build(share, target), shares))


_build = tvm.get_global_func(_BUILDER)
tvm.register_func(_BUILDER, _build_in_parts, override=True)
