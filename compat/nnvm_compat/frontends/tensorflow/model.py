"""Walks a frozen GraphDef, handing most nodes one at a time to Relay's importer."""

import graphlib
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from nnvm_compat import files
from nnvm_compat.errors import NNVMError, suggestion
from nnvm_compat.frontends import raising
from nnvm_compat.frontends.calls import Call
from nnvm_compat.frontends.common import UnsupportedError, require_framework
from nnvm_compat.frontends.network import Network, Value
from nnvm_compat.frontends.tensorflow import protos
from nnvm_compat.frontends.tensorflow.operators import CONVERTERS, WORKING_LAYOUT
from nnvm_compat.ir import shapes
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import relay, require, tvm

_SOURCES = ("Const", "Placeholder", "PlaceholderWithDefault")
_UNFROZEN = ("Variable", "VariableV2", "VarHandleOp", "ReadVariableOp", "ResourceGather")
# Relay converts these alike at any size.
_SHAPE_FREE = """Abs Add AddN AddV2 ArgMax ArgMin Ceil ClipByValue Concat ConcatV2 Cosh Equal Erf
    Exp ExpandDims Expm1 Floor FloorDiv FloorMod Gather GatherV2 Greater GreaterEqual LeakyRelu
    LeftShift Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr LRN Maximum Minimum MirrorPad
    Mul Neg NotEqual Pack Pad PadV2 Pow RealDiv Relu Relu6 Reshape RightShift Rsqrt Sigmoid Sign
    Sinh Softsign Split Sqrt Square SquaredDifference Squeeze Sub Tanh Transpose
    ZerosLike""".split()
_SHAPED = """BroadcastTo DepthToSpace Fill GatherNd OneHot Range ReverseV2 SelectV2 Slice
    SpaceToDepth SplitV Tile Unpack""".split()
SUPPORTED = frozenset((*_SOURCES, *CONVERTERS, *_SHAPE_FREE, *_SHAPED))


def from_tensorflow(
    graph: Any,
    layout: str | None = "NHWC",
    shape: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
) -> tuple[Symbol, dict[str, Any]]:
    """A frozen GraphDef, or its file, as a Symbol and its params.

    `layout="NCHW"` transposes around each convolution and pooling. `shape` is by placeholder
    name. `outputs` names nodes or tensors, and defaults to the last node.
    """
    tf = require_framework("tensorflow", "tensorflow")
    if isinstance(graph, str | os.PathLike):
        with files.naming(graph):
            graph = protos.parse(tf, files.read_bytes(graph))
    graph = graph.as_graph_def() if hasattr(graph, "as_graph_def") else graph
    if not isinstance(graph, tf.compat.v1.GraphDef) or not graph.node:
        raise NNVMError(f"expected a GraphDef with nodes, got {type(graph).__name__}")
    given = {name.removesuffix(":0"): extents for name, extents in (shape or {}).items()}
    return _Importer(tf, graph, layout, given).convert(
        [outputs] if isinstance(outputs, str) else outputs
    )


def _tensor(reference: str) -> tuple[str, int]:
    name, _, position = reference.partition(":")
    if position and not position.isdecimal():
        raise NNVMError(f"expected a tensor's name such as 'node:0', got {reference!r}")
    return name, int(position or 0)


def _sources(node: Any) -> list[tuple[str, int]]:
    return [_tensor(reference) for reference in node.input if not reference.startswith("^")]


class _Importer:
    def __init__(self, tf: Any, graph: Any, layout: str | None, given: Mapping[str, Any]) -> None:
        self._tf, self._layout, self._given = tf, layout, given
        self._nodes = {node.name: node for node in graph.node}
        self._network = Network("TensorFlow", self._nodes)
        self._results: dict[str, list[Value]] = {}  # absent for what cannot be imported
        self._cells: list[str] = []
        self._states: list[Symbol] = []

    def convert(self, outputs: Sequence[str] | None) -> tuple[Symbol, dict[str, Any]]:
        last = [name for name, node in self._nodes.items() if node.op != "NoOp"][-1:]
        references = list(outputs or last)
        order = self._needed([_tensor(reference)[0] for reference in references])
        self._cells = [name for name in order if self._nodes[name].op == "LSTMBlockCell"]
        # Inputs come first, since their types decide how constants are stored.
        for name in sorted(order, key=lambda name: self._nodes[name].op != "Placeholder"):
            with self._network.converting(self._nodes[name].op, name):
                self._visit(self._nodes[name])
        self._network.refuse_unsupported()
        values = []
        for reference in references:
            name, position = _tensor(reference)
            results = self._results[name][-1:] if name in self._cells else self._results[name]
            if ":" in reference and position >= len(self._results[name]):
                raise NNVMError(f"{name!r} has no output {position} that can be imported")
            values += [self._results[name][position]] if ":" in reference else results
        if self._cells:  # as NNVM had it: (layers, 2, batch, units), with c before h
            _, *extents = self._states_shape
            states = [self._results[cell][i].symbol for cell in self._cells for i in (1, 6)]
            stacked = sym.reshape(sym.concatenate(*states, axis=0), shape=(-1, 2, *extents))
            values.append(self._network.value(stacked))
        return self._network.finish(values)

    def _needed(self, names: list[str]) -> list[str]:
        sources: dict[str, list[str]] = {}
        while names:
            name = names.pop()
            if name not in self._nodes:
                close = suggestion(name, list(self._nodes))
                raise NNVMError(f"the graph has no node {name!r}{close}")
            if name not in sources:
                node = self._nodes[name]
                # A loop is refused for its operators, not as a cycle.
                cut = node.op == "NextIteration" or self._is_fed(node)
                sources[name] = [] if cut else [source for source, _ in _sources(node)]
                names += sources[name]
        in_file_order = {name: sources[name] for name in self._nodes if name in sources}
        places = {name: place for place, name in enumerate(in_file_order)}
        if all(places[source] < places[name] for name in places for source in sources[name]):
            return list(in_file_order)
        try:
            return list(graphlib.TopologicalSorter(in_file_order).static_order())
        except graphlib.CycleError as error:
            raise NNVMError(f"node {error.args[1][0]!r} depends on its own output") from None

    def _is_fed(self, node: Any) -> bool:
        optional = node.op == "PlaceholderWithDefault"
        return bool(node.op == "Placeholder" or (optional and node.name in self._given))

    def _visit(self, node: Any) -> None:
        if node.op in _UNFROZEN:
            raise UnsupportedError("a variable (freeze the graph first)")
        sources = [] if self._is_fed(node) else _sources(node)
        complete = all(name in self._results for name, _ in sources)
        if complete and any(position >= len(self._results[name]) for name, position in sources):
            raise UnsupportedError("an input that only training makes")
        inputs = [self._results[name][position] for name, position in sources] if complete else []
        # A weight keeps its name through the Identity that reads it.
        folds = inputs and node.op != "Identity" and all(x.is_small_constant for x in inputs)
        if folds and (arrays := protos.evaluate(self._tf, node, [x.array for x in inputs])):
            self._results[node.name] = list(map(self._network.constant, arrays))
        elif node.op not in SUPPORTED:
            self._network.lacks(node.op, node.name)
        elif complete:
            self._results[node.name] = self._convert(node, inputs)

    def _convert(self, node: Any, inputs: list[Value]) -> list[Value]:
        if node.op in _SOURCES:
            return inputs or [self._source(node)]
        attrs = protos.attributes(self._tf, node) | {WORKING_LAYOUT: self._layout}
        if node.name in self._cells:
            inputs[1:3] = self._layer_states(self._cells.index(node.name), inputs[1])
        call = Call(self._network, node.op, attrs, inputs)
        return CONVERTERS.convert(call) or self._through_relay(node, inputs)

    def _source(self, node: Any) -> Value:
        name, dtype = node.name, self._tf.as_dtype(node.attr["dtype"].type).name
        given = shapes.from_user(self._given[name], repr(name)) if name in self._given else None
        if node.op == "Const" and dtype == "string":  # an encoded image, which the script decodes
            return self._network.input(name, given, "uint8")
        if node.op == "Const":
            return self._network.constant(self._tf.make_ndarray(node.attr["value"].tensor), name)
        declared = node.attr["shape"].shape
        if given is None and (declared.unknown_rank or "shape" not in node.attr):
            return self._network.input(name, None, dtype)
        extents = [dim.size for dim in declared.dim] if given is None else list(given)
        if min(extents, default=0) < 0:
            warnings.warn(f"{name!r} has shape {extents}; 1 is used for each -1", stacklevel=5)
        return self._network.input(name, [extent if extent > 0 else 1 for extent in extents], dtype)

    def _layer_states(self, layer: int, initial: Value) -> list[Value]:
        """NNVM made every cell's state an input, stacked under the first cell's name."""
        if not self._states:
            self._states_shape = (len(self._cells), *initial.shape)
            self._states = [
                self._network.input(
                    f"{self._cells[0]}_{part}", self._states_shape, initial.dtype
                ).symbol
                for part in "ch"
            ]
        layers = (sym.split(s, indices_or_sections=len(self._cells), axis=0) for s in self._states)
        return [self._network.value(sym.squeeze(parts[layer], axis=0)) for parts in layers]

    def _through_relay(self, node: Any, inputs: list[Value]) -> list[Value]:
        arguments, variables, params = [], {}, {}
        for position, value in enumerate(inputs):
            name = f"x{position}"
            if value.is_small_constant and value.is_scalar:
                arguments.append(relay.const(value.array, value.dtype))
                continue
            variables[name] = value
            shape = value.assumed_shape if node.op in _SHAPE_FREE else value.shape
            arguments.append(relay.var(name, shape=shape, dtype=value.dtype))
            if value.is_small_constant:
                params[name] = tvm.nd.array(value.array)
        attrs = protos.attributes(self._tf, node, for_relay=True)
        attrs |= {"_output_shapes": [None], "_node_name": node.name, "_target_layout": "NHWC"}
        converters = require("tvm.relay.frontend.tensorflow_ops")._convert_map
        with raising.asking_relay():
            result = converters[node.op](arguments, attrs, params, tvm.IRModule())
            if isinstance(result, relay.TupleWrapper):
                result = result.astuple()
            body = relay.Tuple(list(result)) if isinstance(result, list | tuple) else result
            return raising.raised(self._network, body, variables)
