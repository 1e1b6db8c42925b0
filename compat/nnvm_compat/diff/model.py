"""The neutral model that every format is read into.

A `Node` is what a file calls a node, and what reports name. A `Step` is one operator in the common
vocabulary, and is what gets matched. A fused kernel holds several steps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nnvm_compat.ir.shapes import Shape

NNVM_SYMBOL, MXNET_SYMBOL, RELAY_MODULE = "NNVM symbol", "MXNet symbol", "Relay module"
NNVM_DEPLOY, RELAY_DEPLOY = "NNVM deploy", "Relay deploy"

# Steps that are not operators. The angle brackets keep them apart from any file's operators.
VARIABLE, OUTPUT, KERNEL = "<variable>", "<output>", "<kernel>"
UNSEEN = "<unseen>"  # stands for the operators of a kernel whose name does not show them


@dataclass(eq=False, slots=True)
class Node:
    name: str
    op: str  # as the file spells it
    attrs: dict[str, str] = field(default_factory=dict)
    inputs: list[Node] = field(default_factory=list)
    shape: Shape | None = None
    dtype: str | None = None


@dataclass(eq=False, slots=True)
class Affine:
    """A scale or a shift by weights, which a compiler may fold away, and the one before it."""

    step: Step
    weights: list[Step]
    earlier: Affine | None


class Ref(NamedTuple):
    """One output of a step, and the scales and shifts applied to it on the way to its reader."""

    step: Step
    port: int = 0
    affine: Affine | None = None


@dataclass(eq=False, slots=True)
class Step:
    op: str
    node: Node
    inputs: list[Ref] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    shape: Shape | None = None  # of the first output
    dtype: str | None = None
    rank: int | None = None  # often known where the shape is not
    value: Any = None  # the ir.Entry or Relay expression that computes it, for running
    # The rest is set only where the graph is compared as compiled.
    weights: list[Step] = field(default_factory=list)
    guessed: bool = False  # the file does not say which inputs within its kernel it reads
    could_be: frozenset[str] = frozenset()  # other operators that the file allows here
    hides: frozenset[str] = frozenset()  # operators that it may hold without showing them
    data_shape: Shape | None = None  # of the first input, where a kernel's boundary shows it


@dataclass(eq=False)
class Model:
    format: str
    nodes: list[Node]
    steps: list[Step]  # every step after its inputs; the outputs come last
    source: Any = None  # an ir.Graph, a Relay module, or a deploy graph's JSON data
    label: str = ""
    planned_bytes: int | None = None
    constants: dict[str, Any] = field(default_factory=dict)  # weights that the file itself holds
    remarks: list[str] = field(default_factory=list)

    @property
    def is_deploy(self) -> bool:
        return self.format in (NNVM_DEPLOY, RELAY_DEPLOY)

    @property
    def variables(self) -> list[Step]:
        return [step for step in self.steps if step.op == VARIABLE]

    def add_outputs(self, refs: Iterable[Ref], types: Iterable[tuple[Any, Any]]) -> None:
        for index, (ref, (shape, dtype)) in enumerate(zip(refs, types, strict=True)):
            node = Node(f"output {index}", OUTPUT, {}, [ref.step.node], shape, dtype)
            self.nodes.append(node)
            self.steps.append(Step(OUTPUT, node, [ref], {"index": index}, shape, dtype))


Readers = dict[Step, list[tuple[Step, int]]]


def readers_of(steps: Iterable[Step]) -> Readers:
    """For each step, the steps that read it, each with the position of that input."""
    readers: Readers = defaultdict(list)
    for step in steps:
        for position, ref in enumerate(step.inputs):
            readers[ref.step].append((step, position))
    return readers


def shown(op: str) -> str:
    return op.strip("<>") if op in (VARIABLE, OUTPUT, KERNEL, UNSEEN) else op
