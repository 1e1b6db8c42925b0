"""Puts every node of both graphs into a group, also those that matching looked through."""

from collections import defaultdict
from collections.abc import Iterable

from nnvm_compat.diff import report, views, vocabulary
from nnvm_compat.diff.model import VARIABLE, Node
from nnvm_compat.diff.pairing import Groups, Pairing
from nnvm_compat.diff.report import Difference, Group
from nnvm_compat.diff.views import View

_LAYOUT, _RESHAPE, _AFFINE = "layout", "reshape", "affine"


def group(pairing: Pairing, differences: Iterable[Difference]) -> list[Group]:
    sets, faulty = pairing.groups(), set[Node]()
    for difference in differences:
        faulty.update(filter(None, (difference.old_node, difference.new_node)))
    sides = [_Side(view, sets, faulty) for view in pairing.views]
    _attach_passed_nodes(sides, sets)
    for side in sides:
        side.attach_weights()
    groups: dict[Node, Group] = defaultdict(Group)
    for position, side in enumerate(sides):
        for node in side.nodes:
            found = groups[sets.find(node)]
            (found.weights if node in side.weights else found.nodes)[position].append(node)
    for found in groups.values():
        found.status = _status(found, faulty)
    return [found for found in groups.values() if any(found.nodes)]


def _status(found: Group, faulty: set[Node]) -> str:
    old, new = found.nodes
    if any(node in faulty for nodes in (*found.nodes, *found.weights) for node in nodes):
        return report.CHANGED if old and new else report.REMOVED if old else report.ADDED
    return report.SAME if old and new else report.RECOMPILED


class _Side:
    def __init__(self, view: View, sets: Groups, faulty: set[Node]) -> None:
        self._sets, self.nodes = sets, view.model.nodes
        self.weights = {s.node for s in view.weights if view.compiled or s.op == VARIABLE}
        self.weights -= {step.node for step in view.steps if step not in view.weights}
        standing = {step.node for step in view.steps} | faulty | self.weights
        self.passed = {node: None for node in self.nodes if node not in standing}
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for source in node.inputs:
                self.readers[source].append(node)
        self.kinds: dict[Node, set[str]] = defaultdict(set)
        for step in view.model.steps if self.passed or view.compiled else ():
            self.kinds[step.node].update(filter(None, map(_kind, views.operators(step))))

    def source(self, node: Node) -> Node:
        return next((source for source in node.inputs if source not in self.weights), node)

    def surroundings(self) -> dict[Node, tuple[Node, Node]]:
        """For each passed node, the groups before and after it."""
        before, after = dict[Node, Node](), dict[Node, Node]()
        for node in self.passed:
            before[node] = before.get(self.source(node)) or self._sets.find(self.source(node))
        for node in reversed(self.passed):
            reader = next(iter(self.readers[node]), node)
            after[node] = after.get(reader) or self._sets.find(reader)
        return {node: (before[node], after[node]) for node in self.passed}

    def kind(self, node: Node) -> str:
        return next((kind for kind in (_AFFINE, _RESHAPE, _LAYOUT) if kind in self.kinds[node]), "")

    def attach_weights(self) -> None:
        attached: set[Node] = set()
        for node in reversed(self.nodes):
            if node not in self.weights or not self.readers[node]:
                continue
            # A paired weight has brought its partner along, and must not join two groups.
            root = self._sets.find(node)
            if root is node and root not in attached:
                attached.add(root)
                self._sets.join(node, self.readers[node][0])


def _kind(op: str) -> str:
    op = vocabulary.as_compiled(op)
    if op in vocabulary.NORMALISING or op == "batch_norm":
        return _AFFINE
    return _RESHAPE if op in vocabulary.RESHAPES else _LAYOUT if op == "layout_transform" else ""


def _attach_passed_nodes(sides: list[_Side], sets: Groups) -> None:
    """Each joins its like on the other side, or else the neighbour whose partner holds its like."""
    alike: dict[tuple[Node, str], tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    held: list[dict[Node, set[str]]] = [defaultdict(set), defaultdict(set)]
    surroundings = [side.surroundings() for side in sides]
    for position, side in enumerate(sides):
        for node, kinds in side.kinds.items():
            held[position][sets.find(node)] |= kinds
        for node, (before, _) in surroundings[position].items():
            alike[before, side.kind(node)][position].append(node)
    for (_, kind), members in alike.items():
        if all(members):
            for node in (*members[0], *members[1]):
                sets.join(node, members[0][0])
            continue
        position = 0 if members[0] else 1
        side, theirs = sides[position], held[1 - position]
        for node in members[position] if kind != _LAYOUT else ():
            (before, after), source = surroundings[position][node], side.source(node)
            follows = len(side.readers[source]) == 1 and source.op != VARIABLE
            if follows and (kind in theirs[before] or kind not in theirs[after]):
                sets.join(node, before)
            elif kind in theirs[after]:
                sets.join(node, after)
