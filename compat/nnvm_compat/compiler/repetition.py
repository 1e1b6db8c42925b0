"""Gives Relay each distinct piece of a large graph once, and repeats the result.

Relay's passes take milliseconds for each node, and more than linear time on many outputs.
"""

import collections
import itertools
from collections.abc import Hashable
from typing import NamedTuple

from nnvm_compat.compiler.deploy_graph import EntryRow, rows_of, with_tables
from nnvm_compat.ir import collector
from nnvm_compat.ir.graph import VIEW, Graph
from nnvm_compat.ir.node import Entry, Node, unique_name, walk
from nnvm_compat.ops import Op
from nnvm_compat.ops.convolution import Convolution
from nnvm_compat.ops.special import Kernel
from nnvm_compat.ops.traits import Trait, has_trait
from nnvm_compat.ops.typed_graph import TypedGraph
from nnvm_compat.passes.plan_memory import UNPLANNED, plan_memory

_FEWEST_OPERATORS = 250
_LEAST_SAVING = 3  # times
_MOST_IN_A_PIECE = 64
_TYPE_KEYS = ("shape", "dtype")


class _Pattern(NamedTuple):
    inputs: list[str]  # the names of its variables
    outputs: range  # among those of all the patterns


class _Piece(NamedTuple):
    pattern: int
    inputs: list[Entry]
    outputs: list[Entry]


class Repetition(NamedTuple):
    whole: Graph
    distinct: Graph  # typed, with each pattern on variables of its own
    patterns: list[_Pattern]
    pieces: list[_Piece]

    @collector.paused()
    def unfold(self, built: Graph) -> Graph:
        """The deploy graph of the whole, from that of the distinct pieces."""
        old_rows = rows_of(built)
        rows: dict[Node, list[EntryRow]] = {}
        inputs = {}
        for name, tensor in TypedGraph(self.whole).inputs().items():
            inputs[name] = Node(None, name)
            rows[inputs[name]] = [EntryRow(UNPLANNED, tensor.dtype, list(tensor.shape))]
        values = {Entry(node): Entry(inputs[node.name]) for node in self.whole.index.variables}
        variables = {node.name: node for node in built.index.variables}
        own = {name for pattern in self.patterns for name in pattern.inputs}
        constants = [node for name, node in variables.items() if name not in own]
        rows |= {node: old_rows[node] for node in constants}
        heads = [[built.outputs[number] for number in pattern.outputs] for pattern in self.patterns]
        calls = [[node for node in walk(outputs) if not node.is_variable] for outputs in heads]
        taken = {*inputs, *variables}
        uses: dict[str, int] = collections.Counter()
        kernels = []
        for piece in self.pieces:
            names = self.patterns[piece.pattern].inputs
            local = {Entry(node): Entry(node) for node in constants}
            for name, entry in zip(names, piece.inputs, strict=True):
                # A batch norm's statistics have versions, though nothing here writes them.
                local[Entry(variables[name])] = values[entry._replace(version=0)]
            for call in calls[piece.pattern]:
                kernel = call.clone(local[entry] for entry in call.inputs)
                number = uses[call.name] = uses[call.name] + 1
                kernel.name = unique_name(f"{call.name}_{number}", taken)
                kernels.append(kernel)
                rows[kernel] = old_rows[call]
                local.update(zip(call.entries(), kernel.entries(), strict=True))
            values.update(
                zip(piece.outputs, map(local.__getitem__, heads[piece.pattern]), strict=True)
            )
        outputs = [values[entry._replace(version=0)] for entry in self.whole.outputs]
        sources = [*inputs.values(), *constants]
        return with_tables(outputs, sources, kernels, _planned(outputs, sources, kernels, rows))


@collector.paused()
def find(graph: Graph) -> Repetition | None:
    """The repetition in a typed graph, or None unless it is large and mostly repeats itself."""
    operators = [node for node in graph.index.nodes if not node.is_variable]
    is_pure = not any(node.control_deps or node.subgraphs for node in graph.index.nodes)
    if (
        len(operators) < _FEWEST_OPERATORS
        or not is_pure
        or any(n.op_as(Op).mutates for n in operators)
    ):
        return None
    tables = [graph.entry_values(key) for key in _TYPE_KEYS]

    def type_of(entry: Entry) -> tuple[tuple[int, ...], int]:
        shape, code = (table[graph.index.entry_id(entry)] for table in tables)
        return tuple(shape), code

    read = {*graph.outputs, *(entry for node in operators for entry in node.inputs)}
    numbers: dict[Hashable, int] = {}
    patterns: list[_Pattern] = []
    pieces = []
    heads: list[Entry] = []
    originals: dict[Entry, Entry] = {}
    names = {node.name for node in graph.index.variables}
    serial = itertools.count()
    for nodes in _pieces(graph):
        inside = dict.fromkeys(entry for node in nodes for entry in node.entries())
        inputs = [*dict.fromkeys(e for node in nodes for e in node.inputs if e not in inside)]
        outputs = [entry for entry in nodes[-1].entries() if entry in read]
        places = {entry: place for place, entry in enumerate([*inputs, *inside])}
        key = (
            tuple(map(type_of, places)),
            tuple((node.op_as(Op).signature, *map(places.get, node.inputs)) for node in nodes),
            tuple(map(places.get, outputs)),
        )
        if key not in numbers:
            numbers[key] = len(patterns)
            copies = {
                e: Entry(Node(None, unique_name(f"piece{next(serial)}", names))) for e in inputs
            }
            for node in nodes:
                twin = node.clone(copies[entry] for entry in node.inputs)
                copies.update(zip(node.entries(), twin.entries(), strict=True))
            originals.update((copy, entry) for entry, copy in copies.items())
            span = range(len(heads), len(heads) + len(outputs))
            patterns.append(_Pattern([copies[entry].node.name for entry in inputs], span))
            heads += [copies[entry] for entry in outputs]
        pieces.append(_Piece(numbers[key], inputs, outputs))
    distinct = Graph(heads)
    if (len(distinct.index.nodes) - len(distinct.index.variables)) * _LEAST_SAVING > len(operators):
        return None
    types = [type_of(originals[entry]) for node in distinct.index.nodes for entry in node.entries()]
    distinct = distinct.updated(
        shape=("list_shape", [list(shape) for shape, _ in types]),
        dtype=("list_int", [code for _, code in types]),
    )
    return Repetition(graph, distinct, patterns, pieces)


def _pieces(graph: Graph) -> list[list[Node]]:
    """The graph's pieces, in order.

    Only a piece's last node is read from outside, so Relay would not fuse across pieces. The
    exception is a cut for length, which Relay's groups need too.
    """
    readers: dict[Node, set[Node | None]] = collections.defaultdict(set)  # by their pieces' ends
    for entry in graph.outputs:
        readers[entry.node].add(None)
    pieces: dict[Node, list[Node]] = {}
    for node in reversed(graph.index.nodes):
        if node.is_variable:
            continue
        end, *others = readers[node]
        if end is None or others or len(pieces[end]) == _MOST_IN_A_PIECE:
            end = node
        pieces.setdefault(end, []).append(node)
        is_grouped = isinstance(node.op, Convolution) and node.op.groups > 1
        for entry in node.inputs:  # of the layers, only a depthwise one is fused with what it reads
            is_cut = has_trait(node, Trait.HAS_WEIGHTS) and not is_grouped
            readers[entry.node].add(None if is_cut else end)
    return [nodes[::-1] for nodes in reversed(pieces.values())]


def _planned(
    outputs: list[Entry],
    variables: list[Node],
    kernels: list[Node],
    rows: dict[Node, list[EntryRow]],
) -> dict[Node, list[EntryRow]]:
    """The rows with their storage. A reshape shares its input's, so it is planned as that input."""
    twins = {Entry(node): Entry(node) for node in variables}
    originals = {node: node for node in variables}
    for node in kernels:
        inputs = [twins[entry] for entry in node.inputs]
        if node.op_as(Kernel).func_name == VIEW:
            twins[Entry(node)] = inputs[0]
        else:
            twin = node.clone(inputs)
            originals[twin] = node
            twins.update(zip(node.entries(), twin.entries(), strict=True))
    plain = with_tables(
        [twins[entry] for entry in outputs],
        variables,
        [node for node in originals if not node.is_variable],
        {twin: rows[node] for twin, node in originals.items()},
    )
    planned = plan_memory(plain).get("storage_id")
    unused = itertools.count(max(planned) + 1)
    storage = [next(unused) if slot == UNPLANNED else slot for slot in planned]
    return {
        node: [
            row._replace(storage=storage[plain.index.entry_id(twins[entry])])
            for entry, row in zip(node.entries(), rows[node], strict=True)
        ]
        for node in (*variables, *kernels)
    }
