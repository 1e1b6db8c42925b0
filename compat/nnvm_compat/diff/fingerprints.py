"""Numbers that are equal for steps in equal surroundings, on either side."""

from collections import defaultdict
from collections.abc import Hashable
from functools import reduce
from operator import or_

from nnvm_compat.diff import attributes, vocabulary
from nnvm_compat.diff.model import OUTPUT, VARIABLE, Step
from nnvm_compat.diff.views import View

Prints = dict[Step, int]

_MOST_FOR_CENSUS = 4000


class Fingerprints:
    """`above` covers all that a step depends on, and `below` all that depends on it.

    One change leaves every other step at least one of the two. Where wiring within kernels is
    guessed, they cover only the longest line of anchors, which no guess affects.
    """

    def __init__(self, old: View, new: View, named_inputs: bool) -> None:
        self._numbers: dict[Hashable, int] = {}
        self.label: Prints = {}
        self.above: Prints = {}
        self.below: Prints = {}
        self.depth: Prints = {}
        keys = _keys_known_to_all(old.steps + new.steps) if old.compiled else None
        names = [{step.node.name: step for step in view.inputs} for view in (old, new)]
        shared = names[0].keys() & names[1].keys() if named_inputs else ()
        self.named = [(names[0][name], names[1][name]) for name in names[0] if name in shared]
        own_name = {step: step.node.name for pair in self.named for step in pair}
        for view in (old, new):
            for step in view.steps:
                self.label[step] = self._label(step, keys)
            if old.model.is_deploy or new.model.is_deploy:
                self._along_anchors(view, own_name)
            else:
                self._in_full(view, own_name)

    def _number(self, *parts: Hashable) -> int:
        return self._numbers.setdefault(parts, len(self._numbers))

    def _label(self, step: Step, keys: dict[str, set[str]] | None) -> int:
        rank, chosen = attributes.input_rank(step), step.attrs if keys is None else keys[step.op]
        if not chosen:
            return self._number(step.op)
        values = ((key, attributes.comparable(step, key, rank)) for key in sorted(chosen))
        return self._number(step.op, *values)

    def _in_full(self, view: View, own_name: dict[Step, str]) -> None:
        for step in view.steps:
            sources = [(self.above[ref.step], ref.port) for ref in step.inputs]
            if step.op in vocabulary.COMMUTATIVE:
                sources.sort()
            self.above[step] = self._number(self.label[step], own_name.get(step), *sources)
            self.depth[step] = max((self.depth[ref.step] + 1 for ref in step.inputs), default=0)
        for step in reversed(view.steps):
            uses = sorted(
                (self.below[reader], 0 if reader.op in vocabulary.COMMUTATIVE else position)
                for reader, position in view.readers[step]
            )
            self.below[step] = self._number(self.label[step], *uses)

    def _along_anchors(self, view: View, own_name: dict[Step, str]) -> None:
        lines: dict[Step, tuple[int, int]] = {}

        def extend(step: Step, neighbours: list[Step], name: str | None) -> tuple[int, int]:
            length, line = max((lines[other] for other in neighbours), default=(0, -1))
            own = self._number(self.label[step], name, line)
            counts = step.op in vocabulary.ANCHORS or step.op in (VARIABLE, OUTPUT)
            lines[step] = (length + 1, own) if counts else (length, line)
            return lines[step][0], own

        for step in view.steps:
            sources = [ref.step for ref in step.inputs]
            self.depth[step], self.above[step] = extend(step, sources, own_name.get(step))
        for step in reversed(view.steps):
            self.below[step] = extend(step, [reader for reader, _ in view.readers[step]], None)[1]


def censuses(view: View) -> dict[Step, Hashable]:
    """How many of each operator a step depends on. At a kernel's end, no guess affects that.

    The sets of ancestors make it quadratic, so large graphs go without.
    """
    if len(view.steps) > _MOST_FOR_CENSUS:
        return {}
    ancestors: dict[Step, int] = {}  # as bits
    by_op: dict[str, int] = defaultdict(int)
    found: dict[Step, Hashable] = {}
    for position, step in enumerate(view.steps):
        by_op[step.op] |= 1 << position
        bits = ancestors[step] = reduce(
            or_, (ancestors[r.step] for r in step.inputs), 1 << position
        )
        if any(reader.node is not step.node for reader, _ in view.readers[step]):
            counts = ((op, (bits & members).bit_count()) for op, members in by_op.items())
            found[step] = step.op, frozenset(item for item in counts if item[1])
    return found


def _keys_known_to_all(steps: list[Step]) -> dict[str, set[str]]:
    """For each operator, the attributes that no step of it has lost to a compiler."""
    keys: dict[str, set[str]] = defaultdict(set)
    for step in steps:
        keys[step.op].update(step.attrs)
    for step in steps:
        keys[step.op].intersection_update(step.attrs)
    return {op: known.difference(attributes.LAYOUT_KEYS) for op, known in keys.items()}
