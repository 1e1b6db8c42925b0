"""From lowered TIR to LLVM modules that hold this package's kernels, one module for each core."""

import re
from typing import Any

from nnvm_compat.formats.target_text import SYSTEM_LIB_KEY
from nnvm_compat.kernels.language import vectors_of
from nnvm_compat.kernels.layers.channels_last import MatrixProduct
from nnvm_compat.kernels.layers.dense import DenseProduct
from nnvm_compat.kernels.layers.expansion import Expansion
from nnvm_compat.kernels.layers.kernel import WindowLayer
from nnvm_compat.kernels.link import cpu_dispatch, layer_calls
from nnvm_compat.kernels.link.entries import EntryPoint
from nnvm_compat.toolchain import tvm
from nnvm_compat.workarounds import parallel_codegen, thread_count
from nnvm_compat.workarounds.parallel_codegen import IN_PARTS, in_threads, joined

_FEWEST_KERNELS = 4  # for a part to repay setting up LLVM
_MOST_PARTS = 8
_X86_INTRINSIC = "@llvm.x86."
_KERNEL = re.compile(r"^define (?=dllexport .*@tvmgen_)", re.MULTILINE)

_NamedFunction = tuple[Any, Any]  # its global name, and its TIR


class LoweredKernels:
    """A graph's TIR. None of it depends on the CPU, unless Relay chose particular instructions."""

    def __init__(self, kernels: Any, module_name: str) -> None:
        self._kernels = kernels
        self._module_name = module_name
        self.suits_any_cpu = True  # known once a library has been made

    def library(self, target: Any, module_name: str) -> Any:
        """The LLVM module for a target. With the key IN_PARTS, it imports further modules."""
        functions = sorted(self._kernels.functions.items(), key=lambda item: str(item[0].name_hint))
        # Layers of one kind share their routines, so they stay together.
        bundles: dict[type | str, list[_NamedFunction]] = {}
        for name, function in functions:
            entry = _entry(function)
            bundles.setdefault(
                layer_calls.kind_of(entry) if entry else str(name.name_hint), []
            ).append((name, function))
        count = min(
            thread_count.threads(), _MOST_PARTS, len(functions) // _FEWEST_KERNELS, len(bundles)
        )
        parts = max(1, count) if IN_PARTS in target.keys else 1
        shares: list[list[_NamedFunction]] = [[] for _ in range(parts)]
        loads = [0] * parts
        for kind, bundle in sorted(bundles.items(), key=_effort, reverse=True):
            lightest = loads.index(min(loads))
            shares[lightest] += bundle
            loads[lightest] += _effort((kind, bundle))
        return joined(in_threads(lambda part: self._module(part, target, module_name), shares))

    def _module(self, functions: list[_NamedFunction], target: Any, module_name: str) -> Any:
        from nnvm_compat.runtime import library_export

        entries = {str(name.name_hint): entry for name, f in functions if (entry := _entry(f))}
        others = {name: f for name, f in functions if name.name_hint not in entries}
        if others:
            module = parallel_codegen.build_here(
                tvm.IRModule(others, attrs=self._kernels.attrs), target
            )
        else:
            module = tvm.get_global_func("codegen.LLVMModuleCreate")(str(target), "TVMMod")
        original = str(module.get_source("ll"))
        if _X86_INTRINSIC in original:
            self.suits_any_cpu = False
        source = layer_calls.link(
            original, entries, vectors_of(target), SYSTEM_LIB_KEY in target.keys
        )
        if SYSTEM_LIB_KEY in target.keys:
            source = mergeable(source)
        else:
            source = source.replace(f"@tvmgen_{self._module_name}_", f"@tvmgen_{module_name}_")
        if module_name in cpu_dispatch.SETS:  # which calls them, and must not get another library's
            source = _KERNEL.sub("define protected ", source)
        return module if source == original else library_export.module_from(source.encode())


def _effort(bundle: tuple[type | str, list[_NamedFunction]]) -> int:
    """Roughly, the milliseconds that LLVM takes over a function of TVM's, or layers of one kind."""
    kind, functions = bundle
    if isinstance(kind, str):
        return 40
    has_products = issubclass(kind, WindowLayer | Expansion | DenseProduct | MatrixProduct)
    return 100 + 8 * len(functions) if has_products else 20 + 2 * len(functions)


def mergeable(source: str) -> str:
    """A system library's LLVM IR, made to link with a second build of the same model."""
    return _KERNEL.sub("define weak_odr ", source)


def _entry(function: Any) -> EntryPoint | None:
    text = function.attrs.get(layer_calls.ENTRY)
    return None if text is None else EntryPoint.from_text(str(text))
