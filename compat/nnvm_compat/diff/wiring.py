"""Whether paired steps read the same things."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from nnvm_compat.diff import vocabulary
from nnvm_compat.diff.model import OUTPUT, VARIABLE, Node, Ref, Step
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.report import Difference, titled

_MOST_LISTED = 6
_MOST_SOURCES = 16  # kept behind one unpaired step

Place = Hashable  # equal on both sides for the same part of the model


def find(pairing: Pairing) -> list[Difference]:
    if not (pairing.old.model.is_deploy or pairing.new.model.is_deploy):
        firsts = {step: old for old, new in pairing.pairs() for step in (old, new)}
        return list(_Wiring(pairing, firsts.get).by_position(pairing.pairs(), exact=True))
    groups = pairing.groups()
    wiring = _Wiring(pairing, lambda s: groups.find(s.node) if s.node in groups else None)
    found = list(wiring.by_group())
    reported = {groups.find(node) for d in found for node in (d.old_node, d.new_node) if node}
    ordered = [
        (old, new)
        for old, new in pairing.pairs()
        if not (old.guessed or new.guessed or groups.find(old.node) in reported)
        and old.op not in vocabulary.COMMUTATIVE
        and len(old.inputs) == len(new.inputs)
    ]
    return [*found, *wiring.by_position(ordered, exact=False)]


def _label(ref: Ref) -> str:
    return f"'{ref.step.node.name}'" + (f"[{ref.port}]" if ref.port else "")


def _listed(refs: list[Ref]) -> str:
    rest = f" and {len(refs) - _MOST_LISTED:,} more" if len(refs) > _MOST_LISTED else ""
    return ", ".join(map(_label, refs[:_MOST_LISTED])) + rest or "nothing"


def _rewired(old: Node, new: Node, before: list[Ref], after: list[Ref]) -> Difference:
    message = f"{titled(old, new)} read {_listed(before)}, and now reads {_listed(after)}"
    names = [[ref.step.node.name for ref in refs] for refs in (before, after)]
    kind = "output" if old.op == OUTPUT else "wiring"
    return Difference(kind, message, old, new, {"inputs": (names[0], names[1])})


class _Wiring:
    """An unpaired step is reported by itself, so here it is looked through."""

    def __init__(self, pairing: Pairing, place: Callable[[Step], Place | None]) -> None:
        self._pairing, self._place = pairing, place
        self._behind: dict[Step, list[Place]] = {}
        for view in pairing.views:
            for step in view.steps:
                if (own := place(step)) is not None:
                    self._behind[step] = [own]
                else:
                    inherited = (p for ref in step.inputs for p in self._behind[ref.step])
                    self._behind[step] = [*dict.fromkeys(inherited)][:_MOST_SOURCES]

    def by_position(self, pairs: list[tuple[Step, Step]], exact: bool) -> Iterator[Difference]:
        for old, new in pairs:
            before, after = self._operands(old, new), self._operands(new, old)
            if old.op != new.op:
                shorter, longer = sorted((before, after), key=len)
                agree = len(shorter) < len(longer) and self._all_found(shorter, longer, exact)
            else:
                agree = False
            if len(before) == len(after):
                agree = all(self._agree(a, b, exact) for a, b in zip(before, after, strict=True))
                if not agree and old.op in vocabulary.COMMUTATIVE:
                    agree = self._all_found(before, after, exact)
            if not agree:
                yield _rewired(old.node, new.node, before, after)

    def _operands(self, step: Step, twin: Step) -> list[Ref]:
        """Without the weights that a reported change of operator or bias brought along."""
        if step.op == twin.op and step.attrs.get("use_bias") == twin.attrs.get("use_bias"):
            return step.inputs
        weights = self._pairing.old.weights, self._pairing.new.weights
        return [
            ref
            for ref in step.inputs
            if ref.step.op != VARIABLE or not any(ref.step in side for side in weights)
        ]

    def _agree(self, old: Ref, new: Ref, exact: bool) -> bool:
        places = self._place(old.step), self._place(new.step)
        if None not in places:
            ports_count = exact or old.step.op == new.step.op == "split"
            return places[0] == places[1] and (old.port == new.port or not ports_count)
        ours, theirs = self._behind[old.step], self._behind[new.step]
        return not (ours or theirs) or not set(ours).isdisjoint(theirs)

    def _all_found(self, wanted: list[Ref], among: list[Ref], exact: bool) -> bool:
        """Whether each reference has one of its own on the other side, in any order."""

        def key(ref: Ref) -> Hashable:
            place = self._place(ref.step)
            return ref if place is None else (place, ref.port)

        common = Counter(map(key, wanted)) & Counter(map(key, among))
        rest: list[list[Ref]] = [[], []]
        for refs, left in zip((wanted, among), rest, strict=True):
            counts = common.copy()
            for ref in refs:
                counts[key(ref)] -= 1
                if counts[key(ref)] < 0:
                    left.append(ref)
        for ref in rest[0]:
            found = [r for r in rest[1][:_MOST_SOURCES] if self._agree(ref, r, exact)]
            if not found:
                return False
            rest[1].remove(found[0])
        return True

    def by_group(self) -> Iterator[Difference]:
        """A kernel's inside is unknown, but what each group reads from outside is not."""
        sides: list[dict[Place, list[tuple[Step, Ref]]]] = []
        members: list[dict[Place, Node]] = []
        for view in self._pairing.views:
            sides.append(defaultdict(list))
            members.append({})
            for step in view.steps:
                if (home := self._place(step)) is not None:
                    members[-1].setdefault(home, step.node)
                    outside = (ref for ref in step.inputs if self._place(ref.step) != home)
                    sides[-1][home] += ((step, ref) for ref in outside)
        for home in members[0]:
            reads = sides[0][home], sides[1][home]
            lone = [self._unanswered(home, ours, theirs) for ours, theirs in (reads, reads[::-1])]
            if any(lone) and home in members[1]:
                old, new = (
                    alone[0][0].node if alone else nodes[home]
                    for alone, nodes in zip(lone, members, strict=True)
                )
                before, after = (
                    [*{ref.step.node: ref for _, ref in edges}.values()] for edges in reads
                )
                yield _rewired(old, new, before, after)

    def _unanswered(
        self, home: Place, ours: list[tuple[Step, Ref]], theirs: list[tuple[Step, Ref]]
    ) -> list[tuple[Step, Ref]]:
        reached = {home, *(place for _, ref in theirs for place in self._behind[ref.step])}
        return [
            (step, ref)
            for step, ref in ours
            if self._behind[ref.step]
            and reached.isdisjoint(self._behind[ref.step])
            # An operator that only one side has takes its operands with it.
            and (self._pairing.is_placed(step) or len(step.inputs) < 2)
        ]
