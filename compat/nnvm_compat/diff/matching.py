"""Pairs the steps of two graphs by structure.

Pairs start from the outputs and from fingerprints that are unique on both sides. They spread to
neighbours that look the same, and then across changes, by aligning the unpaired runs behind a pair.
Nothing here decides the verdict: every pair is checked afterwards.
"""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence

from nnvm_compat.diff import hidden, vocabulary
from nnvm_compat.diff.alignment import align
from nnvm_compat.diff.fingerprints import Fingerprints, censuses
from nnvm_compat.diff.model import OUTPUT, UNSEEN, VARIABLE, Step
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.views import View

_LONGEST_RUN = 24
_MOST_ROUNDS = 12
_BY_READER, _BY_SOURCE, _BY_GUESS = range(3)  # what suggests a pair, the best first
_MOST_NEIGHBOURS = 16  # looked at for one decision, so that a hub costs no more than other steps


def match(old: View, new: View, prints: Fingerprints, outputs_first: bool) -> Pairing:
    return _Matcher(old, new, prints).run(outputs_first)


class _Matcher:
    def __init__(self, old: View, new: View, prints: Fingerprints) -> None:
        self._old, self._new, self._prints = old, new, prints
        self._result = Pairing(old, new)
        self._partner = self._result.partner
        self._guessing = old.model.is_deploy or new.model.is_deploy
        self._position = {step: i for view in (old, new) for i, step in enumerate(view.steps)}
        self._fresh: deque[Step] = deque()  # paired, with neighbours not yet looked at
        self._borders: deque[Step] = deque()  # paired, with runs not yet aligned
        self._offers: list[tuple[tuple[int, int], int, int]] = []

    def run(self, outputs_first: bool) -> Pairing:
        prints = self._prints
        self._pair_unique(lambda step: step.attrs["index"] if step.op == OUTPUT else None)
        for old, new in prints.named:
            self._pair(old, new)
        if self._guessing and not outputs_first:
            self._pair_unique((censuses(self._old) | censuses(self._new)).get)
        tables = (prints.below, prints.above) if outputs_first else (prints.above, prints.below)
        self._pair_by_print(lambda step: (prints.above[step], prints.below[step]))
        for table in tables:
            self._pair_by_print(table.get)
        self._spread(across_changes=False)
        self._account_for_kernels(across_changes=False)
        self._spread(across_changes=True)
        self._account_for_kernels(across_changes=True)
        # Two changes can cut a stretch off from every pair. Only then do names count.
        self._pair_unique(lambda step: (step.op, step.node.name) if step.inputs else None)
        self._spread(across_changes=True)
        if self._guessing and len(self._partner) < len(self._position):
            hidden.place_expansions(self._result)
            hidden.place_optimised_away(self._result)
            for old, new in self._result.pairs():
                self._slide(old, new)
                self._slide(new, old)
        return self._result

    def _slide(self, step: Step, twin: Step) -> None:
        """Of conv, relu, conv, relu, report the last two as removed rather than the middle two."""
        if len(twin.inputs) != 1 or self._partner.get(step) is not twin:
            return
        start, earlier = self._partner.get(twin.inputs[0].step), step
        while len(earlier.inputs) == 1 and self._is_free(earlier.inputs[0].step):
            earlier = earlier.inputs[0].step
        follows = [ref.step for ref in earlier.inputs] == [start]
        if follows and earlier is not step and self._alike(earlier, twin):
            del self._partner[step]
            self._partner[earlier], self._partner[twin] = twin, earlier

    def _account_for_kernels(self, across_changes: bool) -> None:
        """Carry on where guessed wiring led nowhere, by what kernels hold and read."""
        result = self._result
        for _ in range(_MOST_ROUNDS if self._guessing else 0):
            placed = len(result.partner) + len(result.host)
            if placed == len(self._position):
                return
            for old, new in hidden.pairs_within_groups(result, anchors_too=across_changes):
                self._pair(old, new)
            self._spread(across_changes=False)
            hidden.place(result, self._pair)
            for sources in hidden.free_sources_of_groups(result):
                for old, new in self._likeliest(*sources):
                    if self._alike(old, new):
                        self._offer(old, new, _BY_GUESS)
                    elif across_changes:
                        self._align(old, new)
            self._spread(across_changes)
            if placed == len(result.partner) + len(result.host):
                return

    def _is_free(self, step: Step) -> bool:
        return not self._result.is_placed(step)

    def _alike(self, old: Step, new: Step) -> bool:
        """A label has only the attributes that every step shows, and these two may show more."""
        if self._prints.label[old] != self._prints.label[new]:
            return False
        return not (self._guessing and old.op in vocabulary.WEIGHTED and _clashes(old, new))

    def _pair(self, old: Step, new: Step) -> None:
        if self._is_free(old) and self._is_free(new):
            self._partner[old], self._partner[new] = new, old
            self._fresh.append(old)
            self._borders.append(old)

    def _pair_by_print(self, key: Callable[[Step], Hashable]) -> None:
        def trusted(step: Step) -> Hashable:
            return key(step) if not self._guessing or step.op in vocabulary.ANCHORS else None

        self._pair_unique(trusted)

    def _pair_unique(self, key: Callable[[Step], Hashable]) -> None:
        if len(self._partner) < len(self._position):
            for old, new in _unique(self._old.steps, self._new.steps, key):
                self._pair(old, new)

    def _spread(self, across_changes: bool) -> None:
        while len(self._partner) < len(self._position):
            if self._fresh:
                self._offer_neighbours(self._fresh.popleft())
            elif self._offers:
                self._take_best_offer()
            elif across_changes and self._borders:
                old = self._borders.popleft()
                for sources in self._free_sources(old, self._partner[old]):
                    self._align(*sources)
            else:
                return

    def _offer_neighbours(self, old: Step) -> None:
        new, label = self._partner[old], self._prints.label
        for a, b in self._free_sources(old, new):
            if self._alike(a, b):
                self._offer(a, b, _BY_GUESS if old.guessed or new.guessed else _BY_READER)
        ours, theirs = (
            [reader for reader, _ in view.readers[step] if self._is_free(reader)]
            for view, step in ((self._old, old), (self._new, new))
        )
        for a, b in _unique(ours, theirs, label.get) if ours and theirs else ():
            if self._alike(a, b) and (a.op in vocabulary.ANCHORS or not (a.guessed or b.guessed)):
                self._offer(a, b, _BY_SOURCE)

    def _offer(self, old: Step, new: Step, evidence: int) -> None:
        cost = self._conflicts(old, new), evidence
        heapq.heappush(self._offers, (cost, -self._position[old], -self._position[new]))

    def _take_best_offer(self) -> None:
        (conflicts, evidence), i, j = heapq.heappop(self._offers)
        old, new = self._old.steps[-i], self._new.steps[-j]
        if self._is_free(old) and self._is_free(new):
            if self._conflicts(old, new) > conflicts:
                self._offer(old, new, evidence)
            else:
                self._pair(old, new)

    def _conflicts(self, old: Step, new: Step) -> int:
        """How many paired readers of one step have partners that do not read the other."""
        count = 0
        for view, step, other in ((self._old, old, new), (self._new, new, old)):
            for reader, position in view.readers[step][:_MOST_NEIGHBOURS]:
                twin = self._partner.get(reader)
                if twin and not (reader.guessed or twin.guessed):
                    span = slice(position, position + 1)
                    refs = twin.inputs[
                        slice(_MOST_NEIGHBOURS) if _unordered(reader, twin) else span
                    ]
                    count += all(ref.step is not other for ref in refs)
        return count

    def _free_sources(self, old: Step, new: Step) -> list[tuple[Step, Step]]:
        """The unpaired inputs of a pair, each with the likeliest one on the other side."""
        ours, theirs = [ref.step for ref in old.inputs], [ref.step for ref in new.inputs]
        if not any(map(self._is_free, ours)):
            return []
        if len(ours) != len(theirs) or _unordered(old, new):
            return self._likeliest(ours, theirs)
        pairs = zip(ours, theirs, strict=True)
        return [(a, b) for a, b in pairs if self._is_free(a) and self._is_free(b)]

    def _likeliest(self, ours: list[Step], theirs: list[Step]) -> list[tuple[Step, Step]]:
        ours, theirs = (list(dict.fromkeys(filter(self._is_free, s))) for s in (ours, theirs))
        if len(ours) * len(theirs) > _MOST_NEIGHBOURS**2:
            ours, theirs = (sorted(s, key=self._prints.above.__getitem__) for s in (ours, theirs))
            return list(zip(ours, theirs, strict=False))
        chosen: dict[Step, Step] = {}
        for a, b in sorted(itertools.product(ours, theirs), key=self._unlikeness):
            if a not in chosen and b not in chosen.values():
                chosen[a] = b
        return list(chosen.items())

    def _unlikeness(self, pair: tuple[Step, Step]) -> tuple[int, ...]:
        (a, b), prints = pair, self._prints
        return (
            a.op != b.op,
            self._conflicts(a, b),
            _clashes(a, b),
            prints.above[a] != prints.above[b],
            prints.below[a] != prints.below[b],
            abs(prints.depth[a] - prints.depth[b]),
            a.node.name != b.node.name,
        )

    def _align(self, old: Step, new: Step) -> None:
        ours, theirs = self._run(old), self._run(new)
        pairs = align(ours, theirs, self._affinity)
        if _LONGEST_RUN in (len(ours), len(theirs)):  # the far end was aligned without context
            pairs = pairs[: _LONGEST_RUN // 2]
        for pair in pairs:
            self._pair(*pair)

    def _run(self, last: Step) -> list[Step]:
        """Unpaired steps, going back from `last` by the longest way."""
        run = [last] if self._is_free(last) else []
        while run and len(run) < _LONGEST_RUN:
            sources = [ref.step for ref in run[-1].inputs if self._is_free(ref.step)]
            if not sources:
                break
            run.append(max(sources, key=self._prints.depth.__getitem__))
        return run

    def _affinity(self, old: Step, new: Step) -> int:
        if old.op != new.op:
            return int(VARIABLE not in (old.op, new.op) and UNSEEN not in (old.op, new.op))
        if old.op == VARIABLE:
            return 2 * ((old in self._old.weights) == (new in self._new.weights))
        if not self._alike(old, new):
            return 3
        return 12 if old.op in vocabulary.WEIGHTED else 4  # a layer's size says more than a relu


def _clashes(old: Step, new: Step) -> int:
    return sum(new.attrs.get(key, value) != value for key, value in old.attrs.items())


def _unordered(old: Step, new: Step) -> bool:
    return old.op in vocabulary.COMMUTATIVE or old.guessed or new.guessed


def _unique(
    old: Sequence[Step], new: Sequence[Step], key: Callable[[Step], Hashable]
) -> Iterable[tuple[Step, Step]]:
    """The pairs whose key occurs once on each side."""
    found: dict[Hashable, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
    for side, steps in enumerate((old, new)):
        for step in dict.fromkeys(steps):
            if (value := key(step)) is not None:
                found[value][side].append(step)
    return [(a[0], b[0]) for a, b in found.values() if len(a) == len(b) == 1]
