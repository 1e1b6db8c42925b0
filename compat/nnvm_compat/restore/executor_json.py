"""A deploy graph of any age, as JSON that today's graph executor reads without aborting."""

import itertools
from collections.abc import Mapping
from typing import Any

from nnvm_compat.errors import NNVMError
from nnvm_compat.ir import graph as ir
from nnvm_compat.ir import json_reader, json_writer
from nnvm_compat.ir.node import VARIABLE

_REQUIRED = ("shape", "dltype", "storage_id")
_UNDERSTOOD = (*_REQUIRED, "device_index", "storage_scope")  # the executor rejects most others


class _Kernel:
    name = ir.KERNEL

    def __init__(self, _name: str, attrs: Mapping[str, str], _num_inputs: int) -> None:
        if "func_name" not in attrs or not attrs.get("num_outputs", "").isdecimal():
            raise NNVMError("expected the attributes func_name and num_outputs")
        self._num_outputs = int(attrs["num_outputs"])

    def num_outputs(self) -> int:
        return self._num_outputs


def for_executor(source: Any) -> str:
    return to_text(read(source))


def old_input_names(graph: ir.Graph) -> dict[str, str]:
    """`input_0`, `input_1`, ... for an ONNX model's inputs, unless others have those names."""
    nodes, numbered = graph.index.nodes, graph.get(ir.NUMBERED_INPUTS, [])
    names = {f"input_{n}": nodes[i].name for n, i in enumerate(numbered) if 0 <= i < len(nodes)}
    return names | {node.name: node.name for node in graph.index.variables if node.name in names}


def read(source: Any) -> ir.Graph:
    """`source` is a Graph, or JSON as text or bytes."""
    if isinstance(source, ir.Graph):
        source = json_writer.to_json(source)
    elif hasattr(source, "_tvm_graph_json"):
        source = source._tvm_graph_json()
    elif hasattr(source, "list_input_names"):
        raise NNVMError("a Symbol must be built first: call nnvm.compiler.build")
    document = json_reader.parse_document(source)
    for record in document["nodes"]:
        if record["op"] not in (VARIABLE, ir.KERNEL):
            raise NNVMError(
                f"the graph must be built first: node {record['name']!r} is a {record['op']!r}, "
                "not a compiled kernel. Call nnvm.compiler.build"
            )
    graph = json_reader.Reader((ir.KERNEL,), _Kernel).read_document(document)
    for key in _REQUIRED:
        if key not in graph.attrs:
            raise NNVMError(f"the graph must be built first: it has no {key!r} attribute")
        graph.entry_values(key)
    return graph


def to_text(graph: ir.Graph) -> str:
    for node in graph.index.variables:
        node.attrs = {}  # the executor would read them as a kernel's
    # Until mid-2018 inputs had storage -1, and the runtime gave each its own.
    unused = itertools.count(max(graph.get("storage_id"), default=0) + 1)
    storage = [slot if slot >= 0 else next(unused) for slot in graph.get("storage_id")]
    foreign = [key for key in graph.attrs if key not in _UNDERSTOOD]
    return json_writer.to_json(graph.updated(foreign, storage_id=("list_int", storage)))
