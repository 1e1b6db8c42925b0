"""`build`, and the steps of it that NNVM exposed."""

from collections.abc import Mapping
from typing import Any

from nnvm_compat.compiler import backend, cache, folding, progress, targets
from nnvm_compat.compiler.arguments import Arguments, infer, input_values, to_numpy, to_tvm
from nnvm_compat.compiler.backend import Built, Options
from nnvm_compat.compiler.codegen import Session
from nnvm_compat.compiler.config import OPT_PASS_LEVEL, BuildConfig
from nnvm_compat.compiler.kernel_cache import KERNELS
from nnvm_compat.compiler.plan import Plan
from nnvm_compat.compiler.targets import Targets
from nnvm_compat.errors import NNVMError
from nnvm_compat.ir import dtypes
from nnvm_compat.ir.graph import NUMBERED_INPUTS, Graph
from nnvm_compat.ir.json_writer import to_document
from nnvm_compat.ir.node import Entry
from nnvm_compat.lowering import extensions
from nnvm_compat.lowering.registrations import registered
from nnvm_compat.ops import OPERATORS
from nnvm_compat.ops.convolution import Convolution
from nnvm_compat.passes import inputs
from nnvm_compat.passes.alter_layout import alter_op_layout
from nnvm_compat.passes.correct_layout import correct_layout, restore_output_layouts
from nnvm_compat.passes.fold_scale_axis import fold_scale_axis
from nnvm_compat.passes.inference import infer_shape
from nnvm_compat.passes.precompute_prune import split_constants
from nnvm_compat.passes.simplify_inference import simplify_inference
from nnvm_compat.restore import cores
from nnvm_compat.symbols.symbol import pending_inits
from nnvm_compat.toolchain import np, require, tvm


def build(
    graph: Graph, target: Any, shape: Any, dtype: Any, params: Any, target_host: Any, layout: Any
) -> Built:
    resolved, session = targets.resolve(target, target_host), Session(0)
    cores.use_physical_cores()
    arguments = _checked_arguments(graph, shape, dtype, params)
    key = _cache_key(graph, arguments, resolved, layout) if session.is_default else None
    plan = Plan.from_entry(cache.read(key) or {}) if key else None
    pending_inits.clear()
    if key and plan:
        KERNELS.note_build(plan.compiled, resolved.named)
        values = _with_weights(arguments.params, plan.weights, plan.weight_names)
        regenerate = backend.regenerator(plan.compiled, resolved, plan.options)
    else:
        with progress.shown(f"compiling {len(graph.index.nodes)} nodes"):
            typed = _complete(graph, arguments, layout)
            plan, values, regenerate = _plan(typed, arguments, resolved, session)
        if key and plan.can_be_stored:
            cache.write(key, plan.to_entry())
    deploy, library, made = plan.built
    if resolved.native is not None:
        library = _made_portable(plan.built, resolved.named, regenerate)
    available = values | made
    needed = {n.name: available[n.name] for n in deploy.index.variables if n.name in available}
    first = initial_values(arguments.inits, arguments.shapes, arguments.dtypes, arguments.params)
    return Built(_with_input_numbers(deploy, arguments.numbered), library, needed | first)


def _cache_key(graph: Graph, arguments: Arguments, resolved: Targets, layout: Any) -> str | None:
    """None where something that no key can describe, such as a user's function, has a say."""
    operators = (node.op for node in graph.index.nodes if not node.is_variable)
    described = all(map(extensions.is_stock, operators)) and not KERNELS.has_replacements
    if not cache.is_enabled() or not described or arguments.inits:
        return None
    levels = [name for name in OPT_PASS_LEVEL if BuildConfig.current.pass_enabled(name)]
    types = {
        name: dtypes.name_of("default" if dtype is None else dtype)
        for name, dtype in arguments.dtypes.items()
        if name in arguments.names
    }
    inputs = [
        (name, arguments.shapes.get(name), types.get(name), name in arguments.params)
        for name in arguments.names
    ]
    where = [str(resolved.named), str(resolved.named.host), str(resolved.native)]
    return cache.key_for([to_document(graph), inputs, where, levels, repr(layout), OPERATORS.era])


def _plan(
    graph: Graph, arguments: Arguments, resolved: Targets, session: Session
) -> tuple[Plan, dict[str, Any], backend.Regenerate]:
    config, shapes, types = BuildConfig.current, arguments.shapes, arguments.dtypes
    alter, fold = config.pass_enabled("AlterOpLayout"), config.pass_enabled("FoldScaleAxis")
    if alter and any(registered("alter_op_layout", node.op_name) for node in graph.index.nodes):
        with resolved.named:
            graph = infer(_alter_layouts(graph, ask_relay=False), shapes, types)
    own_kernels = _suits_own_kernels(graph, resolved.running) and not session.is_tuned
    graph, weights, values = simplify_inference(graph), dict[str, Entry](), arguments.params
    if values and config.pass_enabled("PrecomputePrune"):
        if fold and own_kernels:
            graph = fold_scale_axis(infer_shape(inputs.with_shapes(graph, shapes)), False)
        graph, weights = _split_weights(graph, values)
        values = _with_weights(values, Graph(weights.values()), list(weights))
        shapes = shapes | {name: value.shape for name, value in values.items()}
        types = types | {name: value.dtype for name, value in values.items()}
    typed = infer(graph, shapes, types)
    KERNELS.note_build(lambda: typed, resolved.named)
    graph = KERNELS.with_replacements(typed, resolved.named)
    options = Options(
        fuse=config.pass_enabled("OpFusion"),
        fold_scales=fold and not own_kernels,
        alter_layouts=alter and not own_kernels and registered("alter_op_layout", "conv2d") is None,
    )
    built, again = backend.compile_graph(graph, resolved, options, values, session.sized_for(graph))
    return (
        Plan(lambda: graph, options, Graph(weights.values()), list(weights), built),
        values,
        again,
    )


def _suits_own_kernels(typed: Graph, target: Any) -> bool:
    """These read plain layouts, so Relay's blocked ones would only cost transforms and time."""
    codes, convolutions = (
        typed.entry_values("dtype"),
        (node for node in typed.index.nodes if isinstance(node.op, Convolution)),
    )
    return targets.takes_own_kernels(target) and all(
        dtypes.from_code(codes[eid]) == "float32" and extensions.is_stock(node.op)
        for node in convolutions
        for eid in typed.index.output_ids(node)
    )


def _made_portable(built: Built, target: Any, regenerate: backend.Regenerate) -> Any:
    def generate(other_target: Any, module_name: str) -> Any:
        again = regenerate(other_target, module_name)
        if again.graph.attrs != built.graph.attrs or again.params.keys() != built.params.keys():
            raise NNVMError("the portable library would not fit the graph; name a CPU with -mcpu")
        return again.library

    names = [node.op.func_name for node in built.graph.index.nodes if not node.is_variable]
    kernels = [name for name in names if not name.startswith("__")]  # the runtime's own
    library = require("nnvm_compat.compiler.library")
    return library.HostLibrary(built.library, target, kernels, generate)


def _with_input_numbers(deploy: Graph, names: Mapping[str, str]) -> Graph:
    """A list of integers is the one kind of extra attribute that every runtime skips."""
    if not names:
        return deploy
    ids = {node.name: deploy.index.node_ids[node] for node in deploy.index.variables}
    numbered = [ids.get(names.get(f"input_{n}", ""), -1) for n in range(len(names))]
    return deploy.updated(**{NUMBERED_INPUTS: ("list_int", numbered)})


def prepare(
    graph: Graph, shape: Any, dtype: Any, params: Any, layout: Any
) -> tuple[Graph, Arguments]:
    """The graph with its layouts corrected and every shape and type inferred."""
    arguments = _checked_arguments(graph, shape, dtype, params)
    return _complete(graph, arguments, layout), arguments


def _checked_arguments(graph: Graph, shape: Any, dtype: Any, params: Any) -> Arguments:
    if graph.is_built:
        raise NNVMError(
            "the graph is already built; give it to graph_runtime.create with its library"
        )
    if not graph.outputs:
        raise NNVMError("the graph has no outputs")
    return Arguments(graph, shape, dtype, params)


def _complete(graph: Graph, arguments: Arguments, layout: Any) -> Graph:
    if "shape" in graph.attrs:  # saved after InferShape, so it remembers its inputs' shapes
        given = infer_shape(inputs.with_shapes(graph, arguments.shapes))
        arguments.shapes = {name: tuple(s) for name, s in input_values(given, "shape").items()}
    # Unless the script names layouts, a doubt about them is no reason to refuse the graph.
    corrected = correct_layout(inputs.with_layouts(graph, layout or {}), lenient=not layout)
    return arguments.complete(corrected)


def _alter_layouts(typed: Graph, ask_relay: bool) -> Graph:
    layouts = input_values(typed, "layout")
    altered = correct_layout(inputs.with_layouts(alter_op_layout(typed, ask_relay), layouts), True)
    return restore_output_layouts(altered, typed)


def optimize(graph: Graph, shape: Mapping[str, Any], dtype: Any, layout: Any) -> Graph:
    """The graph-level passes of the current level, as a Graph that can be read or built."""
    config = BuildConfig.current
    if config.pass_enabled("AlterOpLayout"):
        graph, arguments = prepare(graph, shape, dtype, None, layout)
        # Behind a layout transform, a weight's shape can no longer be inferred.
        graph, shape = _alter_layouts(graph, ask_relay=True), arguments.shapes
    if config.pass_enabled("SimplifyInference"):
        graph = simplify_inference(infer_shape(inputs.with_shapes(graph, shape)))
    if config.pass_enabled("FoldScaleAxis"):
        graph = fold_scale_axis(
            infer_shape(inputs.with_shapes(graph, shape)), assume_positive=False
        )
    return graph


def run_graph(graph: Graph, values: Mapping[str, Any], target: Any = "llvm") -> list[Any]:
    """Build for this machine with the shapes and types of `values`, and run once."""
    names = {node.name for node in graph.index.variables}
    arrays = {name: to_tvm(name, value) for name, value in values.items() if name in names}
    for node in graph.index.variables:
        if node.name not in arrays:
            raise node.error("has no value to run with")
    typed, _ = prepare(graph, {}, {}, arrays, None)
    where, session = Targets(targets.parse(target)), Session(len(typed.index.nodes))
    built, _ = backend.compile_graph(typed, where, Options(), {}, session)
    return backend.execute(built, arrays)


def precompute(graph: Graph, params: Mapping[str, Any]) -> tuple[Graph, dict[str, Any]]:
    """The graph without what depends on params alone, and the params that it then needs."""
    pruned, weights = _split_weights(graph, params)
    if not weights:
        return graph, dict(params)
    arrays = {
        node.name: to_tvm(node.name, params[node.name])
        for node in graph.index.variables
        if node.name in params
    }
    prepare(Graph(weights.values()), {}, {}, arrays, None)  # folding checks nothing itself
    available = _with_weights(arrays, Graph(weights.values()), list(weights))
    return pruned, {
        n.name: available[n.name] for n in pruned.index.variables if n.name in available
    }


def _split_weights(graph: Graph, params: Mapping[str, Any]) -> tuple[Graph, dict[str, Entry]]:
    pruned, cut = split_constants(graph, params.keys())
    return pruned, {name: entry for name, entry in cut.items() if not entry.node.is_variable}


def _with_weights(params: dict[str, Any], weights: Graph, names: list[str]) -> dict[str, Any]:
    results = folding.fold(weights, params)
    if results is None:
        results = run_graph(weights, params, backend.once_only_target())
    return params | {name: to_tvm(name, value) for name, value in zip(names, results, strict=True)}


def initial_values(
    inits: Mapping[str, Any],
    shapes: Mapping[str, Any],
    types: Mapping[str, Any],
    params: Mapping[str, Any],
) -> dict[str, Any]:
    """The values of `Variable(init=)`. An input that one reads is 0 unless it is a param."""
    values = dict(inits)
    symbolic = {name: init for name, init in inits.items() if isinstance(init, Entry)}
    if symbolic:
        graph = Graph(symbolic.values())
        read = {
            node.name: np.zeros(shapes[node.name], dtypes.name_of(types[node.name]))
            for node in graph.index.variables
            if node.name in shapes
        }
        results = run_graph(graph, {**read, **params}, backend.once_only_target())
        values.update(zip(symbolic, results, strict=True))
    arrays = {name: np.atleast_1d(to_numpy(name, value)) for name, value in values.items()}
    return {name: tvm.nd.array(a.astype(types.get(name) or a.dtype)) for name, a in arrays.items()}
