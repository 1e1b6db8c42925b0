"""LLVM works on one module with one core, so a large library is made as a module for each core.

The first imports the others. Importing this file loads TVM.
"""

from collections.abc import Callable, Collection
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
