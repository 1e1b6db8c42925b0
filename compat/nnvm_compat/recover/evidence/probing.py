"""Settles a function's wiring and attributes by calling it alone on chosen inputs."""

import contextlib
import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from nnvm_compat.execution.library import LibraryRunner
from nnvm_compat.formats.deploy_graph import KernelCall
from nnvm_compat.ir.dtypes import Array
from nnvm_compat.recover.budget import Budget, BudgetSpentError
from nnvm_compat.recover.choices import Attrs, Choice, NumberChoice, to_text
from nnvm_compat.recover.evidence import boxes, dissection, measuring, quantisers, rescaling, traits
from nnvm_compat.recover.evidence.evaluator import NodeRunner, defined
from nnvm_compat.recover.evidence.probes import Probe
from nnvm_compat.recover.evidence.proof import EXHAUSTIVE, GUESS, THOROUGH, Prover, tolerance_for
from nnvm_compat.recover.evidence.ranges import ORDINARY
from nnvm_compat.recover.evidence.requantisers import Requantisers
from nnvm_compat.recover.functions import CompiledFunction
from nnvm_compat.recover.readings import Candidate, Reading
from nnvm_compat.recover.result import MismatchError
from nnvm_compat.recover.steps import Signature
from nnvm_compat.recover.windows import WindowChoice
from nnvm_compat.toolchain import np

_BOX_PROBES = 4
_FIRST_COMBINATIONS = 8
_MOST_COMBINATIONS = 200
_SOLVED_AT_ONCE = 8  # in a batch of readings up to this size, each has its numbers solved for
_ROUND = 256  # readings that get a first try before any of them gets a closer look
_LOOKED_AT_CLOSELY = 5
_TRIED_UNSOLVED = 96
_SHIFT_COUNTS = range(1, 31)
_EXHAUSTED = 2  # the candidates of such a reading whose numbers are searched for everywhere

# The numbers of earlier kernels, which later ones tend to share: by operator, attribute, type and
# likeliest value. The last tells a factor that quantises from one that undoes that.
_LearntKey = tuple[str, str, str, float]
Learnt = dict[_LearntKey, Attrs]


class LibraryEvidence:
    """What a library shows of each of its functions."""

    def __init__(self, library: LibraryRunner, runner: NodeRunner) -> None:
        self._library = library
        self._runner = runner
        self._learnt: Learnt = {}

    def settle(self, function: CompiledFunction) -> None:
        """Choose the candidate that computes what the library's function does, or raise."""
        if function.chosen.reading.words[0].name in boxes.METHODS:
            function.settle(self._detector(function))
            return
        search = _CandidateSearch(self._library, self._runner, self._learnt, function)
        found = search.answer()
        function.settle(found, list(search.prover.doubts(found)))
        for index, choice in found.reading.numbers:
            self._learnt[_learnt_key(found.reading, index, choice)] = found.picks[index]

    def can_measure(self, signature: Signature) -> bool:
        return dissection.suits(signature)

    def measured(self, kernel: KernelCall, signature: Signature, budget: Budget) -> Reading | None:
        """A reading of a function from its behaviour alone, if one is found."""
        with contextlib.suppress(BudgetSpentError):
            call = functools.partial(self._library.call, kernel)
            return dissection.reading_of(signature, call, budget)
        return None

    def _detector(self, function: CompiledFunction) -> Candidate:
        reading = function.chosen.reading
        word = reading.words[0].name

        def call(inputs: Sequence[Array]) -> list[Array]:
            return defined(word, self._library.call(function.kernel, inputs))

        method = boxes.METHODS[word]
        kernel = boxes.Detector(call, function.signature, function.params)
        attrs = method.measure(kernel)
        picks = tuple({key: attrs[key] for key in slot.choice.keys} for slot in reading.slots)
        found = Candidate(reading, picks)
        for seed in range(_BOX_PROBES):
            inputs = method.inputs(kernel, attrs, np.random.default_rng(seed))
            probe = Probe(call, self._runner, inputs, ORDINARY)
            if not probe.fits(found, tolerance_for(function)):
                shown = ", ".join(f"{key}={to_text(value)}" for key, value in attrs.items())
                raise MismatchError(
                    f"{function.kernel} does not compute what Relay's {word} does with the "
                    f"attributes that were measured: {shown}"
                )
        return found


def _learnt_key(reading: Reading, slot: int, choice: NumberChoice) -> _LearntKey:
    position = reading.slots[slot].position
    dtype = traits.number_type(reading.steps[position])
    return reading.words[position].name, choice.key, dtype, choice.usual[0]


class _CandidateSearch:
    """The search for a candidate that one function's probes prove, within the function's budget."""

    def __init__(
        self, library: LibraryRunner, runner: NodeRunner, learnt: Learnt, function: CompiledFunction
    ) -> None:
        self._call = functools.partial(library.call, function.kernel)
        self.prover = Prover(self._call, runner, function)
        self._learnt = learnt
        self._function = function
        self._windows: dict[Hashable, Choice] = {}
        self._staircases: dict[int, quantisers.Staircase | None] = {}  # by input
        self._requantised = functools.cache(Requantisers(self._call, function).measured)
        self._nearest = math.inf
        self._passed_over: dict[Reading, float] = {}  # each with its loss

    def answer(self) -> Candidate:
        function = self._function
        with contextlib.suppress(BudgetSpentError):
            if found := self._with_usual_numbers():
                return found
            for batch in self._batches():
                if found := self._among(batch):
                    return found
            # A reading whose usual numbers are far off has had no closer look yet.
            for reading in sorted(self._passed_over, key=self._passed_over.__getitem__):
                if found := self._look_closely(reading, _FIRST_COMBINATIONS):
                    return found
        raise MismatchError(
            f"{function.kernel} computes something that fits no candidate: the nearest is "
            f"off by {self._nearest:.2g} on average, relative to the results. The likeliest "
            f"wiring was {function.likely[0].wiring}.{function.budget.advice} Check that the "
            "library was built with this graph, and check any settings"
        )

    def _with_usual_numbers(self) -> Candidate | None:
        """A likely reading that fits unsolved. Where floats are rounded, solving one takes long."""
        first = self._function.likely[0]
        if not traits.positions(first, traits.ROUNDS) or any(x.has_weight for x in first.steps):
            return None
        readings = itertools.islice(self._function.readings(), _TRIED_UNSOLVED)
        return next(filter(None, (self._proven(self._start(x), 0) for x in readings)), None)

    def _batches(self) -> Iterator[list[Reading]]:
        """The likeliest reading, and then ever more of those that agree with a measurement."""
        function = self._function
        first = function.likely[0]
        yield [first]
        base = self.prover.first_probe(function.chosen)
        if len(function.likely) > 1 or len(first.steps) > 1:
            function.search_again(measuring.influence(function, self._call, base))
        readings = (x for x in function.readings() if not x.is_like(first))
        size = _SOLVED_AT_ONCE
        while batch := list(itertools.islice(readings, size)):
            yield batch
            size = min(4 * size, _ROUND)

    def _among(self, batch: Sequence[Reading]) -> Candidate | None:
        rounds = 3 if len(batch) <= _SOLVED_AT_ONCE else 0
        losses: dict[Reading, float] = {}
        for reading in batch:
            for candidate in self._combinations(self._start(reading), _FIRST_COMBINATIONS):
                if found := self._proven(candidate, rounds):
                    return found
                losses[reading] = min(self.prover.latest, losses.get(reading, math.inf))
        ranked = sorted(batch, key=losses.__getitem__)
        self._passed_over |= {reading: losses[reading] for reading in ranked[_LOOKED_AT_CLOSELY:]}
        for rank, reading in enumerate(ranked[:_LOOKED_AT_CLOSELY]):
            if found := self._look_closely(reading, _MOST_COMBINATIONS // (1 + 4 * rank)):
                return found
        return None

    def _proven(self, candidate: Candidate, rounds: int) -> Candidate | None:
        if self._requantised(candidate.reading):  # its numbers are exact, so any fault is elsewhere
            rounds = 0
        try:
            found = self.prover.proven(candidate, rounds)
        finally:
            self._nearest = min(self._nearest, self.prover.latest)
        if found is None:
            self._function.budget.check()
        return found

    def _start(self, reading: Reading) -> Candidate:
        """The reading's likeliest candidate, with the numbers that earlier kernels had."""
        candidate = reading.likeliest()
        for index, choice in reading.numbers:
            known = self._learnt.get(_learnt_key(reading, index, choice))
            candidate = candidate.with_pick(index, known or choice.options[0])
        if where := quantisers.find(reading):
            if where.input not in self._staircases:
                inputs = self.prover.first_probe(candidate).inputs
                self._staircases[where.input] = quantisers.measure(self._call, inputs, where.input)
            if staircase := self._staircases[where.input]:
                return min(quantisers.candidates(candidate, where, staircase), key=self.prover.loss)
        return self._requantised(reading) or self._with_best_shifts(candidate)

    def _with_best_shifts(self, candidate: Candidate) -> Candidate:
        """The candidate with each rounding shift at its best count. Its half moves with it."""
        for half, count in rescaling.rounding_shifts(candidate.reading):
            if self.prover.loss(candidate) and candidate.reading is self._function.likely[0]:
                trials = (
                    candidate.with_number(half, 2.0 ** (n - 1)).with_number(count, n)
                    for n in _SHIFT_COUNTS
                )
                candidate = min(candidate, *trials, key=self.prover.loss)
        return candidate

    def _combinations(self, start: Candidate, most: int) -> Iterator[Candidate]:
        """Candidates with other listed values. Windows are measured once `start` has failed."""
        reading = start.reading
        yield start
        listed = {
            index: self._narrowed(reading, position, choice).options
            for index, (position, choice) in enumerate(reading.slots)
            if not isinstance(choice, NumberChoice)
        }
        every = itertools.product(*(range(len(options)) for options in listed.values()))
        for ranks in sorted(itertools.islice(every, 50 * _MOST_COMBINATIONS), key=sum)[:most]:
            candidate = start
            for (index, options), rank in zip(listed.items(), ranks, strict=True):
                candidate = candidate.with_pick(index, options[rank])
            if candidate != start:
                yield candidate

    def _narrowed(self, reading: Reading, position: int, choice: Choice) -> Choice:
        step = reading.steps[position]
        if not isinstance(choice, WindowChoice) or not step.image_axes or len(choice.options) < 2:
            return choice
        # A paired layer's pixels are those of the 1x1 layer before it.
        step = replace(step, operands=next(x.operands for x in reading.steps if x.image_axes))
        key = (step.operands[0], step.image_axes, *map(tuple, choice.spans))
        if key not in self._windows:
            base = self.prover.first_probe(self._function.chosen)
            self._windows[key] = measuring.narrowed(choice, step, self._call, base)
        return self._windows[key]

    def _look_closely(self, reading: Reading, most: int) -> Candidate | None:
        """A candidate that fits, found by changing one choice at a time and then several."""
        best = self._start(reading)
        lowest = self.prover.loss(best)
        for _ in range(3):
            before = best
            for index, (position, choice) in enumerate(reading.slots):
                for option in self._narrowed(reading, position, choice).options:
                    if lowest < self.prover.tolerance * GUESS:
                        break
                    self._function.budget.check()
                    trial = best.with_pick(index, option)
                    if (loss := self.prover.loss(trial)) < 0.98 * lowest:
                        best = trial
                        lowest = loss
            if best == before:
                break
        for rank, candidate in enumerate(self._combinations(best, most)):
            if found := self._proven(candidate, EXHAUSTIVE if rank < _EXHAUSTED else THOROUGH):
                return found
        return None
