"""Walks an ONNX graph. What needs no shapes is converted directly, and the rest by Relay."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnvm_compat import files
from nnvm_compat.errors import NNVMError
from nnvm_compat.frontends import raising
from nnvm_compat.frontends.calls import Call
from nnvm_compat.frontends.common import UnsupportedError, require_framework
from nnvm_compat.frontends.network import Network, Value
from nnvm_compat.frontends.onnx import layers  # noqa: F401
from nnvm_compat.frontends.onnx.tensors import CONVERTERS, type_name
from nnvm_compat.ir import shapes
from nnvm_compat.ir.graph import INPUT_NUMBER
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import np, relay, require

_STANDARD_DOMAINS = ("", "ai.onnx")
# Of the operators that Relay's importer knows, those that NNVM's operators can express.
THROUGH_RELAY = """BitShift ConstantOfShape DepthToSpace Expand GatherElements GatherND Hardmax
    Mod OneHot Range Shrink Tile Where""".split()
SUPPORTED = frozenset((*CONVERTERS, *THROUGH_RELAY))


def from_onnx(
    model: Any, shape: Mapping[str, Sequence[int]] | None = None
) -> tuple[Symbol, dict[str, Any]]:
    """An ONNX model, or its file, as a Symbol and its params.

    `shape` overrides the inputs' declared shapes. Only a model that computes with them needs it.
    """
    onnx = require_framework("onnx", "onnx")
    if isinstance(model, str | os.PathLike):
        model = _load(onnx, model)
    graph = getattr(model, "graph", model)  # until 2018, NNVM took the graph itself
    if not isinstance(graph, onnx.GraphProto) or not graph.output:
        raise NNVMError(f"expected an ONNX model with outputs, got {type(model).__name__}")
    imports = getattr(model, "opset_import", ())
    version = next((entry.version for entry in imports if entry.domain in _STANDARD_DOMAINS), 1)
    return _Importer(onnx, graph, version).convert(shape or {})


def _load(onnx: Any, path: files.PathLike) -> Any:
    from google.protobuf.message import DecodeError

    with files.naming(path):
        try:
            return onnx.load(os.fspath(path), format="protobuf")
        except DecodeError:
            files.refuse_pointer(files.read_bytes(path))
            raise NNVMError("not an ONNX model, or cut short") from None


class _Importer:
    def __init__(self, onnx: Any, graph: Any, version: int) -> None:
        self._onnx, self._graph, self._version = onnx, graph, version
        names = [tensor.name for tensor in (*graph.input, *graph.initializer)]
        self._network = Network("ONNX", names + [name for n in graph.node for name in n.output])
        # None for the results of what cannot be imported.
        self._values: dict[str, Value | None] = {
            tensor.name: self._network.constant(onnx.numpy_helper.to_array(tensor), tensor.name)
            for tensor in graph.initializer
        }

    def convert(self, given: Mapping[str, Sequence[int]]) -> tuple[Symbol, dict[str, Any]]:
        inputs = [record for record in self._graph.input if record.name not in self._values]
        for number, record in enumerate(inputs):
            name, kind = record.name, record.type.tensor_type
            declared = [max(0, dim.dim_value) for dim in kind.shape.dim]
            shape = given.get(name, given.get(f"input_{number}"))
            shape = shapes.from_user(shape, repr(name)) if shape is not None else None
            if shape is None and kind.HasField("shape"):
                shape = tuple(declared)
            dtype = type_name(kind.elem_type or self._onnx.TensorProto.FLOAT)
            self._values[name] = self._network.input(name, shape, dtype, **{INPUT_NUMBER: number})
        outputs = [record.name for record in self._graph.output]
        needed = set(outputs)
        for node in reversed(list(self._needed(needed))):
            self._values.update(dict.fromkeys(node.output))
            self._visit(node, node.name or node.output[0], needed)
        self._network.refuse_unsupported()
        return self._network.finish(filter(None, map(self._find, outputs)))

    def _needed(self, names: set[str]) -> Iterator[Any]:
        """The nodes that the named tensors depend on, last first. Their inputs join `names`."""
        for node in reversed(self._graph.node):
            if names.intersection(node.output):
                names.update(filter(None, node.input))
                yield node

    def _find(self, name: str) -> Value | None:
        if name not in self._values:
            raise NNVMError(f"the tensor {name!r} is not an input, and no earlier node makes it")
        return self._values[name]

    def _visit(self, node: Any, name: str, needed: set[str]) -> None:
        operator, standard = node.op_type, node.domain in _STANDARD_DOMAINS
        with self._network.converting(operator, name):
            inputs = [self._find(tensor) if tensor else None for tensor in node.input]
            complete = all(inputs[i] for i, tensor in enumerate(node.input) if tensor)
            results = self._folded(node, inputs) if standard and complete else None
            if results is None and not (standard and operator in SUPPORTED):
                self._network.lacks(operator if standard else f"{node.domain}.{operator}", name)
                return
            if not complete:
                return
            attrs = {attr.name: self._attribute(attr) for attr in node.attribute}
            call = Call(self._network, operator, attrs, inputs, len(node.output), self._version)
            results = results or CONVERTERS.convert(call) or self._through_relay(node, inputs)
            if needed.intersection(node.output[len(results) :]):
                raise UnsupportedError(f"more than {len(results)} output")
            self._values.update(zip(node.output, results, strict=False))

    def _attribute(self, attr: Any) -> Any:
        value = self._onnx.helper.get_attribute_value(attr)
        return value.decode() if isinstance(value, bytes) else value

    def _folded(self, node: Any, inputs: list[Value | None]) -> list[Value] | None:
        """ONNX's own evaluator works out shapes and axes, which NNVM needs as attributes."""
        is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        if is_random or not all(value is None or value.is_small_constant for value in inputs):
            return None
        from onnx.reference import ReferenceEvaluator

        helper = self._onnx.helper
        feed = {name: v.array for name, v in zip(node.input, inputs, strict=True) if v is not None}
        outputs = list(filter(None, node.output))
        records = [[helper.make_empty_tensor_value_info(n) for n in ns] for ns in (feed, outputs)]
        try:
            graph = helper.make_graph([node], "constant", *records)
            arrays = ReferenceEvaluator(graph, opsets={"": self._version}).run(None, feed)
        except Exception:  # a spelling from another opset, which the converters accept
            return None
        pairs = zip(arrays, outputs, strict=False)
        return [self._network.constant(np.asarray(array), name) for array, name in pairs]

    def _through_relay(self, node: Any, inputs: list[Value | None]) -> list[Value]:
        onnx, helper = self._onnx, self._onnx.helper
        alone, constants, variables = onnx.NodeProto(), [], {}
        alone.CopyFrom(node)
        for position, value in enumerate(inputs):
            if value is not None:
                alone.input[position] = name = f"x{position}"
                if value.is_small_constant and position:
                    constants.append(onnx.numpy_helper.from_array(value.array, name))
                else:
                    variables[name] = value
        alone.output[:] = [f"y{position}" for position in range(len(node.output))]
        typed = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), value.shape
            )
            for name, value in variables.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, alone.output))
        graph = helper.make_graph([alone], "node", typed, results, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self._version)])
        require("tvm.relay.frontend")
        with raising.asking_relay():
            module, _ = relay.frontend.from_onnx(model, freeze_params=True)
            return raising.raised(self._network, module["main"].body, variables)
