"""The one path from a Relay function to a library: optimise, fuse, generate code, and cache."""

import functools
import hashlib
import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nnvm_compat.backends.relay import extensions, relay_walk, retyping
from nnvm_compat.backends.relay.diagnostics import RelayError, quiet_relay
from nnvm_compat.backends.relay.relay_walk import Expr, op_name
from nnvm_compat.compiler import cache, codegen, fusion, weight_packing
from nnvm_compat.compiler.arguments import GivenParams, Params
from nnvm_compat.compiler.codegen import Session
from nnvm_compat.compiler.deploy_graph import deploy_graph
from nnvm_compat.compiler.targets import (
    Targets,
    is_system_library,
    may_be_in_parts,
    parse,
    takes_own_kernels,
)
from nnvm_compat.errors import NNVMError
from nnvm_compat.formats.json_writer import to_json
from nnvm_compat.ir import dtypes
from nnvm_compat.ir.graph import Graph
from nnvm_compat.kernels.link import pairing, rewrites
from nnvm_compat.kernels.link.llvm_modules import LoweredKernels
from nnvm_compat.ops.special import Kernel
from nnvm_compat.passes.serialise import reader
from nnvm_compat.toolchain import relay, tvm
from nnvm_compat.workarounds.parallel_codegen import in_threads, joined, parts_of

_NAME_BYTES = 5

_log = logging.getLogger("nnvm")


class Options(NamedTuple):
    """Which optimisations a Relay function gets."""

    fuse: bool = True
    fold_scales: bool = False
    alter_layouts: bool = False
    own_kernels: bool = False
    precompute: bool = False  # do the work that depends on params alone at build time
    cache_precompute: bool = False  # only where Relay's own operators do that work


class Built(NamedTuple):
    """A deploy graph with its library."""

    graph: Graph
    library: Any
    params: Params  # those that compiling made; the graph reads given ones too
    kernels: LoweredKernels | None = None

    def read_params(self, given: Params) -> Params:
        """Of the given params and its own, those that the graph reads."""
        known = given | self.params
        return {x.name: known[x.name] for x in self.graph.index.variables if x.name in known}

    @property
    def can_be_stored(self) -> bool:
        return not self.params and all(part.type_key == "llvm" for part in parts_of(self.library))

    def to_entry(self) -> dict[str, bytes]:
        """The files of its entry in the cache."""
        from nnvm_compat.runtime import library_export

        parts = parts_of(self.library)
        return {
            "deploy.json": to_json(self.graph).encode(),
            "parts": b"%d" % len(parts),
            **{f"code{n}.bc": library_export.content(part, "bc") for n, part in enumerate(parts)},
        }

    @classmethod
    def from_entry(cls, entry: Mapping[str, bytes]) -> "Built | None":
        """The build in an entry of the cache, or None if it holds none that loads."""
        from nnvm_compat.runtime import library_export

        try:
            code = [entry[f"code{n}.bc"] for n in range(max(1, int(entry["parts"])))]
            library = joined(in_threads(library_export.module_from, code))
            return cls(reader().read(entry["deploy.json"]), library, {})
        except (KeyError, OSError, ValueError, NNVMError, tvm.TVMError):
            return None


Generate = Callable[[Any, str], Built]  # from a target and a module name


class Program:
    """An optimised Relay function, from which code can be generated for any target.

    Packed weights depend on the target, so a portable library repeats only `generate`.
    The function's last outputs are the new values of the `assigned` inputs.
    """

    def __init__(
        self,
        function: Expr,
        params: GivenParams,
        targets: Targets,
        options: Options,
        assigned: Sequence[str] = (),
        reserved_names: Sequence[str] = (),
    ) -> None:
        with retyping.skipped():
            function = relay_walk.run_passes(function, relay.transform.SimplifyInference())
        if options.fold_scales or options.alter_layouts:
            function = _with_level_3_passes(function, targets, options)
        if options.own_kernels:
            with retyping.skipped(function):
                function = relay_walk.run_passes(rewrites.for_own_kernels(function))
        self.weights: Params = {}  # computed from the params
        constant = params.keys() - assigned
        if options.precompute and (split := weight_packing.split_weights(function, constant)):
            key = key_of(split.precompute, "once") if options.cache_precompute else None
            results = evaluate(split.precompute, params, key)
            self.weights.update(zip(split.names, results, strict=True))
            function = relay_walk.run_passes(split.main)
        self.function = function
        self._fused = functools.cache(lambda: _fused(function, targets, options))
        self._system_name = functools.cache(lambda: _unique_name(function, targets, options))
        self._assigned = assigned
        self._reserved_names = reserved_names

    def generate(self, target: Any, module_name: str = "default") -> Built:
        if module_name == "default" and is_system_library(target):
            module_name = self._system_name()
        generated = codegen.generate(self._fused(), target, module_name)
        names = [str(param.name_hint) for param in self.function.params]
        graph, renamed = deploy_graph(
            generated.document, names, self._assigned, self._reserved_names
        )
        constants = {new: generated.constants[old] for old, new in renamed.items()}
        return Built(graph, generated.module, constants, generated.kernels)


def _fused(typed: Expr, targets: Targets, options: Options) -> Expr:
    is_ours = options.own_kernels and takes_own_kernels(targets.running) and _is_stock_tvm()
    with retyping.skipped(typed):
        fused = fusion.fuse(typed, options.fuse)
        return pairing.paired(fused) if options.fuse and is_ours else fused


def _is_stock_tvm() -> bool:
    from nnvm_compat.workarounds import operator_overrides

    return not operator_overrides.exist()


def _unique_name(function: Expr, targets: Targets, options: Options) -> str:
    """A module name that only equal code shares. A program has one registry for all its kernels."""
    calls = (op_name(expr) or "" for expr, _ in relay_walk.post_order(function.body))
    if not _is_stock_tvm() or any(name.startswith(extensions.PREFIX) for name in calls):
        return secrets.token_hex(_NAME_BYTES)  # a user's function has a say in it
    described = tvm.ir.structural_hash(function), str(targets.named), options.fuse
    return hashlib.shake_128(repr(described).encode()).hexdigest(_NAME_BYTES)


def _with_level_3_passes(function: Expr, targets: Targets, options: Options) -> Expr:
    # Only backward folding: Relay's forward folding divides by the scale, which may be 0.
    passes = [relay.transform.CanonicalizeOps()]
    if options.fold_scales:
        passes.append(relay.transform.BackwardFoldScaleAxis())
    product_types = _product_types(function)
    if options.alter_layouts and "float16" not in product_types:  # blocked kernels would sum in it
        passes += [relay.transform.Legalize(), relay.transform.AlterOpLayout()]
    # Integer weights are packed for particular instructions, which portable code lacks.
    target = targets.running if all(map(dtypes.is_float, product_types)) else targets.named
    try:
        with quiet_relay(), target:
            return relay_walk.run_passes(function, *passes)
    except RelayError as error:
        _log.info("building without level 3 optimisations. %s", error)
        return function


def _product_types(function: Expr) -> set[str]:
    return {
        parts[0].checked_type.dtype
        for expr, parts in relay_walk.post_order(function.body)
        if op_name(expr) in ("nn.conv2d", "nn.dense")
    }


def key_of(function: Expr, *settings: str | int) -> str | None:
    """The cache's key for a function under the settings in force, or None if it has none."""
    description = Session(0).description()
    if description is None or not cache.applies():
        return None
    # Relay's text rounds numbers, so the function is known by its JSON.
    return cache.key_for(["relay", tvm.ir.save_json(function), description, settings])


def cached(key: str | None, make: Callable[[], Built]) -> Built:
    """The build that is stored under the key, or else a new one, which is then stored."""
    built = Built.from_entry(cache.read(key) or {}) if key else None
    if built is None:
        built = make()
        if key and built.can_be_stored:
            cache.write(key, built.to_entry())
    return built


def exportable(
    built: Built, targets: Targets, regenerate: Generate, cache_key: str | None = None
) -> Any:
    """The library, made to hide its parts, and to save portable code if it is for this very CPU."""
    from nnvm_compat.compiler import libraries

    has_parts = may_be_in_parts(targets.running) and built.library.imported_modules
    if targets.native is None and not has_parts:
        return built.library

    kept = built.kernels

    def generate(other_target: Any, module_name: str) -> Any:
        nonlocal kept
        if kept and kept.suits_any_cpu:
            return kept.library(other_target, module_name)
        again = regenerate(other_target, module_name)
        kept = kept or again.kernels
        ours, theirs = (
            to_json(graph).replace(f"tvmgen_{module_name}_", "tvmgen_default_")
            for graph in (built.graph, again.graph)
        )
        if ours != theirs:
            raise NNVMError("the portable library would not fit the graph; name a CPU with -mcpu")
        return again.library

    names = [
        node.op_as(Kernel).func_name for node in built.graph.index.nodes if not node.is_variable
    ]
    kernels = [name for name in names if not name.startswith("__")]  # the runtime's own
    whole = functools.partial(generate, targets.running, "default")
    if targets.native is None:
        return libraries.SplitLibrary(built.library, kernels, whole)
    # The graph is in the key because stored code escapes the comparison above.
    export_key = cache_key and cache.key_for([cache_key, to_json(built.graph)])
    return libraries.HostLibrary(built.library, targets.named, kernels, generate, whole, export_key)


def once_only_target() -> Any:
    """The target for code that runs once, where optimising would take longer than it saves."""
    return parse("llvm -opt-level=0")


def evaluate(function: Expr, values: GivenParams, key: str | None = None) -> list[Any]:
    """The outputs of a Relay function, compiled for this machine and run once."""
    target = once_only_target()
    built = cached(key, lambda: Program(function, {}, Targets(target), Options()).generate(target))
    return execute(built, values)


def execute(built: Built, values: GivenParams) -> list[Any]:
    """The outputs of one run of a build for this machine's CPU."""
    from nnvm_compat.runtime import graph_runtime

    executor = graph_runtime.create(built.graph, built.library, tvm.cpu())
    executor.run(**{**values, **built.params})
    outputs = [executor.get_output(i) for i in range(executor.get_num_outputs())]
    return [output.copyto(tvm.cpu()) for output in outputs]
