"""A graph: output entries, the numbering of their nodes, and the attributes that passes attach."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nnvm_compat.errors import NNVMError
from nnvm_compat.ir import collector
from nnvm_compat.ir.node import Entry, Node, walk

KERNEL = "tvm_op"  # the only operator in a built graph
VIEW = "__nop"  # the executor's own kernels
COPY = "__copy"
LONGEST_RELAY_NAME = 80  # of a kernel, from "fused_" on; Relay cuts a longer one
POINTWISE = "1x1"  # our operator for a layer inside a depthwise one; short, for that limit
# On an ONNX model's inputs, which NNVM called input_0, input_1, ... until May 2018.
INPUT_NUMBER = "__input_number__"
NUMBERED_INPUTS = "numbered_inputs"  # in a built graph: the node id for each number, or -1
# On a Keras model's only input, which NNVM called data in 2017.
OLD_NAME = "__old_name__"
DATA_INPUT = "data"
OLD_DATA_INPUT = "old_data_input"  # in a built graph: a list of that input's node id
OPAQUE = "opaque"  # the type of an attribute that has no JSON form

Wires = tuple[Node, tuple[int, ...], range]  # a node, with its inputs' and its outputs' entry ids


class Attribute(NamedTuple):
    type_name: str
    value: Any


class Numbering:
    """Nodes in execution order. Per-entry attributes such as `shape` are lists in this order."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        counts = [1 if node.op is None else node.op.num_outputs() for node in nodes]
        self.row_ptr = [0, *itertools.accumulate(counts)]
        self.variables = [node for node in nodes if node.op is None]

    @functools.cached_property
    def node_ids(self) -> dict[Node, int]:
        return dict(zip(self.nodes, itertools.count()))

    @functools.cached_property
    def variable_ids(self) -> list[int]:
        """The entry id of each of `variables`."""
        return [eid for node, eid in zip(self.nodes, self.row_ptr, strict=False) if node.op is None]

    @functools.cached_property
    def wiring(self) -> list[Wires]:
        """The wires of each node that is no variable."""
        first = dict(zip(self.nodes, self.row_ptr, strict=False))
        return [
            (node, tuple([first[source] + output for source, output, _ in node.inputs]), outputs)
            for node, outputs in zip(
                self.nodes, map(range, self.row_ptr, self.row_ptr[1:]), strict=True
            )
            if node.op is not None
        ]

    @property
    def num_entries(self) -> int:
        return self.row_ptr[-1]

    def entry_id(self, entry: Entry) -> int:
        return self.row_ptr[self.node_ids[entry.node]] + entry.output

    def input_ids(self, node: Node) -> list[int]:
        return [*map(self.entry_id, node.inputs)]

    def output_ids(self, node: Node) -> range:
        nid = self.node_ids[node]
        return range(self.row_ptr[nid], self.row_ptr[nid + 1])


class Graph:
    """`order` fixes the node order. A built graph needs that: its storage plan depends on it."""

    def __init__(
        self,
        outputs: Iterable[Entry] = (),
        attrs: dict[str, Attribute] | None = None,
        order: Sequence[Node] | None = None,
    ) -> None:
        self.outputs = tuple(outputs)
        self.attrs = attrs if attrs is not None else {}
        self.order = order

    @functools.cached_property
    @collector.paused()
    def index(self) -> Numbering:
        return Numbering(walk(self.outputs) if self.order is None else self.order)

    @property
    def is_built(self) -> bool:
        """Whether this is a deploy graph, whose nodes call compiled kernels."""
        return "dltype" in self.attrs or any(n.op_name == KERNEL for n in self.index.nodes)

    def get(self, key: str, default: object = None) -> Any:
        return self.attrs[key].value if key in self.attrs else default

    def entry_values(self, key: str) -> list[Any]:
        """An attribute that has one value for each entry."""
        values = self.get(key)
        if not isinstance(values, list) or len(values) != self.index.num_entries:
            raise NNVMError(
                f"graph attribute {key!r} must be a list with one value for each of the graph's "
                f"{self.index.num_entries} entries"
            )
        return values

    def updated(self, drop: Iterable[str] = (), /, **attrs: tuple[str, object]) -> Graph:
        """The same nodes with other attributes, each given as (type name, value)."""
        dropped = set(drop)
        kept = {key: value for key, value in self.attrs.items() if key not in dropped}
        twin = Graph(self.outputs, kept | {k: Attribute(*v) for k, v in attrs.items()}, self.order)
        if "index" in self.__dict__:
            twin.index = self.index
        return twin
