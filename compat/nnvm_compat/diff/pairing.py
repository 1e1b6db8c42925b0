"""Which step is which, and the many-to-many groups of nodes that follow from that."""

from dataclasses import dataclass, field

from nnvm_compat.diff.model import Node, Step
from nnvm_compat.diff.views import View


class Groups:
    """Disjoint sets of nodes from both graphs, each known by one of its members."""

    def __init__(self) -> None:
        self._parent: dict[Node, Node] = {}

    def __contains__(self, node: Node) -> bool:
        return node in self._parent

    def find(self, node: Node) -> Node:
        while (parent := self._parent.get(node, node)) is not node:
            self._parent[node] = self._parent[parent]
            node = parent
        return node

    def join(self, node: Node, other: Node) -> None:
        root = self.find(other)
        self._parent[self.find(node)] = self._parent[root] = root


@dataclass(eq=False)
class Pairing:
    old: View
    new: View
    partner: dict[Step, Step] = field(default_factory=dict)  # both ways
    # For a step without a partner, the other side's node that holds it without showing it.
    host: dict[Step, Node] = field(default_factory=dict)
    folded: set[Step] = field(default_factory=set)  # into the other side's weights

    @property
    def views(self) -> tuple[View, View]:
        return self.old, self.new

    def is_placed(self, step: Step) -> bool:
        return step in self.partner or step in self.host or step in self.folded

    def pairs(self) -> list[tuple[Step, Step]]:
        return [(step, self.partner[step]) for step in self.old.steps if step in self.partner]

    def counterpart(self, step: Step) -> Node | None:
        return self.partner[step].node if step in self.partner else self.host.get(step)

    def groups(self) -> Groups:
        groups = Groups()
        for old, new in self.pairs():
            groups.join(new.node, old.node)
        for step, node in self.host.items():
            groups.join(step.node, node)
        return groups
