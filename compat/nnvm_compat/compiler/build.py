"""`build`, and the steps of it that NNVM exposed."""

from collections.abc import Mapping
from typing import Any

from nnvm_compat.compiler import backend, host, targets
from nnvm_compat.compiler.arguments import Arguments, infer, input_values, to_numpy, to_tvm
from nnvm_compat.compiler.backend import Built, Options
from nnvm_compat.compiler.config import BuildConfig
from nnvm_compat.compiler.kernel_cache import KERNELS
from nnvm_compat.errors import NNVMError
from nnvm_compat.ir import dtypes
from nnvm_compat.ir.graph import NUMBERED_INPUTS, Graph
from nnvm_compat.ir.node import Entry
from nnvm_compat.lowering.registrations import registered
from nnvm_compat.passes import inputs
from nnvm_compat.passes.alter_layout import alter_op_layout
from nnvm_compat.passes.correct_layout import correct_layout, restore_output_layouts
from nnvm_compat.passes.fold_scale_axis import fold_scale_axis
from nnvm_compat.passes.inference import infer_shape
from nnvm_compat.passes.precompute_prune import split_constants
from nnvm_compat.passes.simplify_inference import simplify_inference
from nnvm_compat.symbols.symbol import pending_inits
from nnvm_compat.toolchain import np, tvm


def build(
    graph: Graph, target: Any, shape: Any, dtype: Any, params: Any, target_host: Any, layout: Any
) -> Built:
    config, resolved = BuildConfig.current, targets.resolve(target, target_host)
    host.use_physical_cores()
    graph, arguments = prepare(graph, shape, dtype, params, layout)
    pending_inits.clear()
    first_values = initial_values(
        arguments.inits, arguments.shapes, arguments.dtypes, arguments.params
    )
    shapes, types, values = arguments.shapes, arguments.dtypes, arguments.params

    alter = config.pass_enabled("AlterOpLayout")
    if alter and any(registered("alter_op_layout", node.op_name) for node in graph.index.nodes):
        with resolved.named:
            graph = infer(_alter_layouts(graph, ask_relay=False), shapes, types)
    graph = simplify_inference(graph)
    if values and config.pass_enabled("PrecomputePrune"):
        graph, values = precompute(graph, values)
        shapes = shapes | {name: value.shape for name, value in values.items()}
        types = types | {name: value.dtype for name, value in values.items()}
    graph = KERNELS.note_build(infer(graph, shapes, types), resolved.named)

    options = Options(
        fuse=config.pass_enabled("OpFusion"),
        fold_scales=config.pass_enabled("FoldScaleAxis"),
        alter_layouts=alter and registered("alter_op_layout", "conv2d") is None,
    )
    built = backend.compile_graph(graph, resolved, options, values)
    deploy = _with_input_numbers(built.graph, arguments.numbered)
    return Built(deploy, built.library, built.params | first_values)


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
    if graph.is_built:
        raise NNVMError(
            "the graph is already built; give it to graph_runtime.create with its library"
        )
    if not graph.outputs:
        raise NNVMError("the graph has no outputs")
    arguments = Arguments(graph, shape, dtype, params)
    if "shape" in graph.attrs:  # saved after InferShape, so it remembers its inputs' shapes
        given = infer_shape(inputs.with_shapes(graph, arguments.shapes))
        arguments.shapes = {name: tuple(s) for name, s in input_values(given, "shape").items()}
    # Unless the script names layouts, a doubt about them is no reason to refuse the graph.
    corrected = correct_layout(inputs.with_layouts(graph, layout or {}), lenient=not layout)
    return arguments.complete(corrected), arguments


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
    built = backend.compile_graph(typed, targets.Targets(targets.parse(target)), Options(), {})
    return backend.execute(built, arrays)


def precompute(graph: Graph, params: Mapping[str, Any]) -> tuple[Graph, dict[str, Any]]:
    """The graph without what depends on params alone, and the params that it then needs."""
    pruned, cut = split_constants(graph, params.keys())
    computed = {name: entry for name, entry in cut.items() if not entry.node.is_variable}
    if not computed:
        return graph, dict(params)
    results = run_graph(Graph(computed.values()), params, backend.once_only_target())
    available = {**params, **dict(zip(computed, results, strict=True))}
    needed = [node.name for node in pruned.index.variables if node.name in available]
    return pruned, {name: to_tvm(name, available[name]) for name in needed}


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
