"""Accounts for the steps that a deploy graph holds in another order, or does not show at all."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product

from nnvm_compat.diff import views, vocabulary
from nnvm_compat.diff.model import OUTPUT, RELAY_DEPLOY, VARIABLE, Node, Step
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.unfusing import ANYTHING
from nnvm_compat.diff.views import View


def pairs_within_groups(pairing: Pairing, anchors_too: bool) -> list[tuple[Step, Step]]:
    """Pairs for a kernel's leftover steps, among the like steps that feed its group."""
    groups, found, taken = pairing.groups(), [], set[Step]()
    # A step's own group has the first claim on it.
    for nearby, (view, other) in product((False, True), (pairing.views, pairing.views[::-1])):
        leftovers: dict[tuple[Node, str], list[Step]] = defaultdict(list)
        for step in other.steps:
            if not pairing.is_placed(step) and other.model.is_deploy and step.node in groups:
                for op in {step.op} | step.could_be:
                    leftovers[groups.find(step.node), op].append(step)
        near: dict[Step, list[Node]] = {}
        for step in reversed(view.steps):
            if pairing.is_placed(step) or step in taken:
                continue
            if step.op in vocabulary.ANCHORS and not anchors_too:  # alignment pairs them better
                continue
            readers = [reader for reader, _ in view.readers[step] if nearby]
            around = [step, *readers, *(ref.step for ref in step.inputs if nearby)]
            homes = [groups.find(s.node) for s in around if s.node in groups]
            homes += (home for reader in readers for home in near.get(reader, ()))
            for home in homes:
                waiting = leftovers.get((home, step.op), [])
                while waiting and waiting[-1] in taken:
                    waiting.pop()
                if waiting:
                    taken |= {step, waiting[-1]}
                    near[step] = [home]
                    found.append(
                        (step, waiting[-1]) if view is pairing.old else (waiting[-1], step)
                    )
                    break
    return found


def free_sources_of_groups(pairing: Pairing) -> Iterator[tuple[list[Step], list[Step]]]:
    """What each group reads that is still unpaired, on the old side and on the new."""
    groups = pairing.groups()
    found: dict[Node, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
    for side, view in enumerate(pairing.views):
        for step in (step for step in view.steps if step.node in groups):
            if step.op in vocabulary.ANCHORS and not pairing.is_placed(step):
                continue  # it is aligned first
            sources = (ref.step for ref in step.inputs if ref.step.node not in groups)
            found[groups.find(step.node)][side].extend(sources)
    return (sources for sources in found.values() if all(sources))


def place(pairing: Pairing, pair: Callable[[Step, Step], None]) -> None:
    """Find each unpaired step a node on the other side that has its like, or may hide it."""
    _Placer(pairing, pairing.old, pairing.new, pair).run()
    _Placer(pairing, pairing.new, pairing.old, lambda new, old: pair(old, new)).run()


class _Placer:
    def __init__(
        self, pairing: Pairing, view: View, other: View, pair: Callable[[Step, Step], None]
    ) -> None:
        self._pairing, self._view, self._pair = pairing, view, pair
        self._other_is_deploy = other.model.is_deploy
        self._steps: dict[Node, list[Step]] = defaultdict(list)
        self._sources: dict[Node, dict[Node, None]] = defaultdict(dict)
        for step in other.steps:
            self._steps[step.node].append(step)
            self._sources[step.node].update(dict.fromkeys(ref.step.node for ref in step.inputs))
        self._order = {node: position for position, node in enumerate(self._steps)}
        self._anchored = {s.node for s in other.steps if s.op in vocabulary.ANCHORS}

    def run(self) -> None:
        pairing, deployed = self._pairing, self._view.model.is_deploy
        # For each step, the latest node on the other side that it is known to depend on.
        latest: dict[Step, Node | None] = {}
        for step in self._view.steps:
            known = filter(None, (latest[ref.step] for ref in step.inputs))
            behind = max(known, key=self._order.__getitem__, default=None)
            latest[step] = pairing.counterpart(step) or behind
        for step in reversed(self._view.steps):
            if pairing.is_placed(step) or step.op in (VARIABLE, OUTPUT):
                continue
            fitting = [
                node
                for node in self._candidates(step)
                if latest[step] in (node, None)
                or latest[step] in self._sources[node]
                or (deployed and self._expands_to(node, step))
            ]
            likes = (like for node in fitting for like in self._likes(node, step))
            hosts = [node for node in fitting if self._has_room(node, step)]
            if like := next(likes, None):
                self._pair(step, like)
            elif hosts:
                self._settle(step, min(hosts, key=self._order.__getitem__))

    def _likes(self, node: Node, step: Step) -> Iterator[Step]:
        """Layers are told apart by their sizes, which is the matcher's job."""
        if self._other_is_deploy and step.op not in vocabulary.ANCHORS:
            for own in reversed(self._steps[node]):
                if own.op == step.op and not self._pairing.is_placed(own):
                    yield own

    def _candidates(self, step: Step) -> list[Node]:
        """A step lies where all its readers can see it: in their node, or one that it reads."""
        homes = list(
            filter(None, (self._pairing.counterpart(r) for r, _ in self._view.readers[step]))
        )
        if not homes:
            return []
        first = (homes[0], *self._sources[homes[0]])
        return [n for n in first if all(n is home or n in self._sources[home] for home in homes)]

    def _expands_to(self, node: Node, step: Step) -> bool:
        return any(step.op in vocabulary.EXPANSIONS.get(own.op, ()) for own in self._steps[node])

    def _has_room(self, node: Node, step: Step) -> bool:
        hides = self._steps[node][0].hides | self._steps[node][-1].hides
        second_anchor = step.op in vocabulary.ANCHORS and node in self._anchored
        return (step.op in hides or ANYTHING in hides) and not second_anchor

    def _settle(self, step: Step, node: Node) -> None:
        self._pairing.host[step] = node
        if step.op in vocabulary.ANCHORS:
            self._anchored.add(node)
        for own in self._steps[node]:  # such as an upsampling, which Relay spells as two repeats
            if not self._pairing.is_placed(own) and step.op in vocabulary.EXPANSIONS.get(
                own.op, ()
            ):
                self._pairing.host[own] = step.node


def place_expansions(pairing: Pairing) -> None:
    """What is left of an operator that became several may lie anywhere in its group."""
    groups = pairing.groups()
    for view, other in (pairing.views, pairing.views[::-1]):
        origins = {
            (groups.find(step.node), op): step.node
            for step in other.steps
            for op in vocabulary.EXPANSIONS.get(step.op, ())
        }
        for step in view.steps if view.model.is_deploy else ():
            origin = origins.get((groups.find(step.node), step.op))
            if origin and not pairing.is_placed(step):
                pairing.host[step] = origin


def place_optimised_away(pairing: Pairing) -> None:
    """Relay folds a constant factor into a layer's weight, and computes equal calls once."""
    for view, other in (pairing.views, pairing.views[::-1]):
        if other.model.format == RELAY_DEPLOY:
            _place_optimised_away(pairing, view)


def _place_optimised_away(pairing: Pairing, view: View) -> None:
    foldable = views.near_a_layer(view)

    def call(step: Step) -> tuple[object, ...]:
        return step.op, *step.attrs.items(), *step.weights, *((r.step, r.port) for r in step.inputs)

    known = [] if view.model.is_deploy else view.steps
    placed = {call(step): step for step in known if step.inputs and step in pairing.partner}
    for step in view.steps:
        if pairing.is_placed(step) or not step.inputs:
            continue
        if step.op == "multiply" and len(step.inputs) == 1 and step in foldable:
            pairing.folded.add(step)
        elif twin := placed.get(call(step)):
            pairing.host[step] = pairing.partner[twin].node
