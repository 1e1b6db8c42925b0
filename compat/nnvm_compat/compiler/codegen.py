"""Relay's code generation for a function that is already optimised and fused."""

import contextlib
import copy
import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from nnvm_compat.backends.relay import retyping
from nnvm_compat.backends.relay.diagnostics import quiet_relay
from nnvm_compat.backends.relay.relay_walk import Expr
from nnvm_compat.compiler.targets import is_system_library, takes_own_kernels, with_own_kernels
from nnvm_compat.formats.target_text import SYSTEM_LIB_KEY
from nnvm_compat.ir import collector
from nnvm_compat.ir.graph import Graph
from nnvm_compat.kernels.link.llvm_modules import LoweredKernels, mergeable
from nnvm_compat.toolchain import autotvm, relay, tvm
from nnvm_compat.workarounds import (
    deep_stack,
    interrupts,
    native_log,
    parallel_codegen,
    quick_calls,
)

T = TypeVar("T")

# Relay runs these at every level. Their work is done, and SimplifyExpr gives up on valid graphs.
_ALREADY_DONE = (
    "FuseOps", "SimplifyInference", "SimplifyExpr", "SimplifyExprPostAlterOp", "FlattenAtrousConv",
    "Legalize", "QnnLegalize", "QnnCanonicalize", "SplitArgs", "RemoveUnusedFunctions",
)  # fmt: skip
_EXTRA_PASSES = "tir.add_lower_pass"


class Generated(NamedTuple):
    document: dict[str, Any]  # Relay's graph JSON
    module: Any
    constants: dict[str, Any]
    kernels: LoweredKernels | None  # for a target that takes this package's kernels


class Session:
    """The settings in force where `build` was called, to generate code under later or elsewhere."""

    def __init__(self, num_nodes: int) -> None:
        self._num_nodes = num_nodes
        self._config = dict(tvm.transform.PassContext.current().config)
        self._tuning = autotvm.DispatchContext.current

    def sized_for(self, graph: Graph) -> "Session":
        twin = copy.copy(self)
        twin._num_nodes = len(graph.index.nodes)
        return twin

    @property
    def is_tuned(self) -> bool:
        return not isinstance(self._tuning, autotvm.FallbackContext)

    def description(self) -> list[object] | None:
        """The settings as JSON, or None where they hold code, such as a pass or a dispatcher."""
        if not all(isinstance(v, int | str | tvm.tir.IntImm) for v in self._config.values()):
            return None
        described: list[object] = [sorted((str(k), str(v)) for k, v in self._config.items())]
        context = self._tuning
        while type(context) is autotvm.task.ApplyHistoryBest:
            tables = context.best_by_targetkey, context.best_by_model
            chosen = [{key: given.config for key, (given, _) in table.items()} for table in tables]
            for table in (*chosen, context._best_user_defined):
                # A cost decides between two implementations of an operator.
                described.append([(str(key), str(c), c.cost) for key, c in table.items()])
            context = context._old_ctx
        return described if isinstance(context, autotvm.FallbackContext) else None

    def run(self, work: Callable[[], T]) -> T:
        """The result of the work, done under these settings on a stack that is deep enough."""

        def under_settings() -> T:
            with quiet_relay(), tvm.transform.PassContext(opt_level=3, config=self._config):
                outer = autotvm.DispatchContext.current
                autotvm.DispatchContext.current = self._tuning
                try:
                    return work()
                finally:
                    autotvm.DispatchContext.current = outer

        parallel_codegen.install()
        quick_calls.install()
        with interrupts.delivered(), native_log.filtered(), collector.paused():
            return deep_stack.call(under_settings, self._num_nodes)


def generate(function: Expr, target: Any, module_name: str = "default") -> Generated:
    """The graph and code of a fused and typed function.

    BuildModule is used directly because `relay.build` would download tuning logs.
    """
    from nnvm_compat.backends.relay.strict_arithmetic import strict_arithmetic
    from nnvm_compat.backends.relay.strict_strategies import with_strict_strategies
    from nnvm_compat.runtime import library_export

    config = dict(tvm.transform.PassContext.current().config)
    if target.kind.name == "llvm":
        config[_EXTRA_PASSES] = [*config.get(_EXTRA_PASSES, ()), (0, strict_arithmetic())]
    is_ours = takes_own_kernels(target)
    if is_ours:
        from nnvm_compat.kernels.link import schedules

        # In a system library, TVM registers only the functions that it made.
        calling = schedules.calling_layers(leaves_entries=SYSTEM_LIB_KEY not in target.keys)
        config[_EXTRA_PASSES] = [(0, calling), *config.get(_EXTRA_PASSES, ())]
        config.setdefault("tir.disable_cse_tir", True)  # LLVM does the same, far faster
    keyed = with_strict_strategies(with_own_kernels(target))
    runtime_options = {"system-lib": True} if is_system_library(target) else {}
    withholding: contextlib.AbstractContextManager[list[Any]] = (
        parallel_codegen.withheld() if is_ours else contextlib.nullcontext([])
    )
    is_untuned = is_ours and isinstance(autotvm.DispatchContext.current, autotvm.FallbackContext)
    with (
        quick_calls.untuned() if is_untuned else contextlib.nullcontext(),
        retyping.skipped(
            function, is_ours, opt_level=0, disabled_pass=_ALREADY_DONE, config=config
        ),
        withholding as tir,
    ):
        text, module, constants = relay.build_module.BuildModule().build(
            tvm.IRModule({"main": function}),
            target=tvm.target.Target.canon_multi_target_and_host(keyed),
            runtime=relay.backend.Runtime("cpp", runtime_options),
            mod_name=module_name,
        )
    kernels = LoweredKernels(tir[0], module_name) if tir else None
    if kernels:
        module = kernels.library(target, module_name)
    elif runtime_options and module.type_key == "llvm" and not module.imported_modules:
        module = library_export.module_from(mergeable(module.get_source("ll")).encode())
    return Generated(json.loads(text, strict=False), module, constants, kernels)
