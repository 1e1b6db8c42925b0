"""Searches for the ways to connect a kernel's operators that give the shapes in the file.

A name lists the operators in post-order, and the inputs are numbered in the order of their first
use. So this is a stack machine: an operator takes the values on top, and for the rest of its
operands it reads a value a second time, or holds a number.
"""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from nnvm_compat.ir.graph import POINTWISE
from nnvm_compat.ir.shapes import Shape, with_extent
from nnvm_compat.recover import forms, influence
from nnvm_compat.recover.budget import Budget
from nnvm_compat.recover.influence import Influence, Pair, Sources
from nnvm_compat.recover.readings import Reading
from nnvm_compat.recover.rules.shaping import HIGHEST_PERMUTED_RANK
from nnvm_compat.recover.steps import (
    FAR_FETCHED,
    INPUT,
    Compiler,
    Context,
    KernelStep,
    KernelValue,
    ShapeEffect,
    Signature,
    Site,
)
from nnvm_compat.recover.words import VARIADIC, Word

_PROGRESS = 0.5  # the cost that one more step outweighs, so that long kernels get finished
_NEW_BRANCH = 1.5  # the cost of going on from a value that is not on top
_MOST_WAITING = 4  # inputs that are numbered before the operator that reads them is reached
_MOST_REREAD = 16  # the latest values, of which an operator may read one again
_MOST_WANTED = 1024
_NO_LIMIT = 10**6
_AGAINST_MEASUREMENT = 3 * FAR_FETCHED  # it is tried all the same, as effects can cancel

_StackItem = tuple[KernelValue, ...]  # on the stack: a value, or the fields of a tuple


class _State(NamedTuple):
    steps: tuple[KernelStep, ...]
    results: tuple[_StackItem, ...]
    # For each result, its value number: equal for values that are computed alike.
    numbers: tuple[tuple[int, ...], ...]
    stack: tuple[_StackItem, ...]
    taken: int  # how many of the input items have been pushed
    cost: float
    sources: tuple[Sources, ...] = ()  # of each step's results
    interactions: frozenset[Pair] = frozenset()  # all that the steps may cause


def _wanted_shapes(signature: Signature, words: Sequence[Word]) -> list[dict[Shape, float]]:
    """For each operator, the shapes that the later operators suggest for its result."""
    outputs = [output.shape for output in signature.outputs]
    nearby = dict.fromkeys(_with_unblocked([*outputs, *(x.stored for x in signature.inputs)]), 1.0)
    suggested = dict.fromkeys(_with_unblocked(outputs), 0.0)
    found = [suggested]
    for word in words[:0:-1]:
        before: dict[Shape, float] = {}
        for shape, cost in itertools.islice(suggested.items(), _MOST_WANTED):
            for earlier in _shapes_before(word.effect, shape):
                before.setdefault(earlier, cost)
        suggested = before
        # After a join, the operator before may belong to another branch, which the join also takes.
        later = {shape: 0.5 for shapes in found for shape in shapes if 0 in shape}
        found.append(nearby | later | suggested)
    return found[::-1]


def _with_unblocked(shapes: Sequence[Shape]) -> Iterator[Shape]:
    for shape in shapes:
        yield shape
        if len(shape) == 5:
            yield forms.laid_out(shape, "NCHWc", "NCHW").shape


def _shapes_before(effect: ShapeEffect, shape: Shape) -> Iterator[Shape]:
    if effect in (ShapeEffect.ELEMENTWISE, ShapeEffect.LAYOUT):
        yield shape
    if effect is ShapeEffect.LAYOUT and len(shape) == 4:
        yield shape[0], shape[3], shape[1], shape[2]
        yield shape[0], shape[2], shape[3], shape[1]
    if effect is ShapeEffect.TRANSPOSE and len(shape) <= HIGHEST_PERMUTED_RANK:
        yield from itertools.permutations(shape)
    if effect is ShapeEffect.JOIN:
        yield from (with_extent(shape, axis, 0) for axis in range(len(shape)))
    if effect is ShapeEffect.PAD and len(shape) == 4:  # Relay fills up channels in a pad of its own
        yield from (with_extent(shape, axis, 0) for axis in (3, 1))


class WiringSearch:
    """A best-first search for a kernel's readings, which gives them roughly in order of cost."""

    def __init__(
        self,
        signature: Signature,
        context: Context,
        words: Sequence[Word],
        measured: Influence,
        budget: Budget,
    ) -> None:
        self._measured = measured
        self._budget = budget
        curved = [n for n, word in enumerate(words) if not influence.is_affine(word)]
        self._last_curved = max(curved, default=0)
        self._signature = signature
        self._context = context
        self._words = words
        self._names = [word.name for word in words]
        self._wanted = _wanted_shapes(signature, words)
        ends = list(itertools.accumulate(signature.tuples))
        self._items = [
            signature.inputs[end - n : end] for end, n in zip(ends, signature.tuples, strict=True)
        ]
        merges = [_NO_LIMIT if w.arities == VARIADIC else max(w.arities) - 1 for w in words]
        self._merges_left = [sum(merges[position:]) for position in range(len(words) + 1)]
        self._numbering: dict[Hashable, int] = {}
        self._terms: dict[int, tuple[str, tuple[int, ...]]] = {}
        self._seen: set[Hashable] = set()
        self._order = itertools.count()
        self._queue = [(0.0, next(self._order), _State((), (), (), (), 0, 0))]

    @property
    def is_over(self) -> bool:
        return not self._queue or self._budget.is_spent

    def readings(self, effort: int) -> Iterator[Reading]:
        """The readings found while `effort` more states are expanded."""
        while effort and not self.is_over:
            state = heapq.heappop(self._queue)[2]
            stack = tuple(self._value_number(state, item[0]) for item in state.stack)
            is_whole = len(state.steps) == len(self._words)
            key = (stack, state.taken, None if is_whole else frozenset(state.numbers))
            if (len(state.steps), key) in self._seen:
                continue
            self._seen.add((len(state.steps), key))
            if is_whole:
                yield Reading(self._words, state.steps, state.cost)
                continue
            effort -= 1
            for successor in self._successors(state):
                priority = successor.cost - _PROGRESS * len(successor.steps)
                heapq.heappush(self._queue, (priority, next(self._order), successor))

    def _successors(self, state: _State) -> Iterator[_State]:
        position = len(state.steps)
        word = self._words[position]
        for pushed, popped, reread in self._moves(state, word):
            stack = state.stack + tuple(self._items[state.taken : state.taken + pushed])
            taken = state.taken + pushed
            kept = stack[: len(stack) - popped]
            if len(kept) + len(self._items) - taken > self._merges_left[position + 1]:
                continue
            top = stack[len(kept) :]
            for operands, is_ordered, cost in self._operands(state, word, top, taken, reread):
                if word.effect is ShapeEffect.LAYER and not self._may_feed(position, operands):
                    continue
                wanted = self._wanted[position]
                site = Site(
                    self._signature, self._context, self._names, position, wanted, is_ordered
                )
                for step in word.rule(site, *operands):
                    results = self._results(position, step)
                    if self._can_finish(position, results):
                        successor = _State(
                            (*state.steps, step),
                            (*state.results, results),
                            (*state.numbers, self._value_numbers(state, word, step)),
                            (*kept, results),
                            taken,
                            state.cost + cost + step.cost + self._cost_of_views(state, step),
                        )
                        yield self._held_to_measurement(state, successor)

    def _may_feed(self, position: int, operands: Sequence[KernelValue]) -> bool:
        """Whether these can be a layer's operands. Only a paired one reads a step's result."""
        is_paired = any(word.spelling.startswith(POINTWISE) for word in self._words[:position])
        sources = (position - 1 if is_paired else INPUT), INPUT
        return all(x.step == source for x, source in zip(operands, sources, strict=False))

    def _held_to_measurement(self, before: _State, state: _State) -> _State:
        """The state with its last step's sources, and dearer if a measurement is against it."""
        measured = self._measured
        if measured.interactions is None and not measured.cuts:
            return state
        position = len(before.steps)
        word = self._words[position]
        step = state.steps[-1]
        operands = [
            Sources.of_input(x.number) if x.step == INPUT else before.sources[x.step]
            for x in step.operands
        ]
        sources = influence.sources_of(word, operands)
        surely, maybe = influence.interactions(word, operands)
        possible = before.interactions | maybe
        is_odd = measured.forbids(surely)
        is_odd |= position == self._last_curved and measured.needs_more_than(possible)
        if word.name in influence.REARRANGING:
            is_odd |= measured.misfits(step, sources, self._signature.inputs)
        return state._replace(
            cost=state.cost + _AGAINST_MEASUREMENT * is_odd,
            sources=(*before.sources, sources),
            interactions=possible,
        )

    def _moves(self, state: _State, word: Word) -> Iterator[tuple[int, int, int]]:
        """The possible numbers of inputs pushed, of items popped, and of values read again."""
        left = len(self._items) - state.taken
        # Since 0.8, Relay numbers an input when an operator reads it, not when a walk passes it.
        waiting = 0 if self._context.compiler is Compiler.RELAY else _MOST_WAITING
        if word.arities == VARIADIC:
            is_only_join = self._merges_left[len(state.steps) + 1] < _NO_LIMIT
            fewest = left - self._merges_left[len(state.steps) + 1] if is_only_join else 0
            for pushed in range(max(fewest, 0), left + 1):
                for popped in range(max(pushed - waiting, 0), len(state.stack) + pushed + 1):
                    for reread in range(not popped, 3 if popped < 3 else 2):
                        yield pushed, popped, reread
            return
        for arity in word.arities:
            for pushed in range(min(left, arity + waiting) + 1):
                most = min(arity, len(state.stack) + pushed)
                for popped in range(max(min(pushed, arity), pushed - waiting), most + 1):
                    yield pushed, popped, arity - popped

    def _operands(
        self, state: _State, word: Word, top: Sequence[_StackItem], taken: int, reread: int
    ) -> Iterator[tuple[Sequence[KernelValue], bool, float]]:
        """The possible lists of operands, each with whether its order is known, and its cost."""
        known = [x for item in (*self._items[:taken], *state.results) for x in item]
        used = {(x.step, x.number) for step in state.steps for x in step.operands}
        sources = {item[0].step == INPUT for item in top}
        is_ordered = not reread and (len(sources) < 2 or self._context.compiler is Compiler.NNVM)
        picks = list(itertools.islice(itertools.product(*top), _MOST_REREAD))
        if word.arities == VARIADIC and len(picks) > 1:
            picks.append(tuple(x for item in top for x in item))
        for popped in picks:
            cost = sum(x.number / 100 for x in popped if x.step != INPUT)
            if state.steps and word.effect is ShapeEffect.ELEMENTWISE and len(popped) + reread > 1:
                cost += 0.7 * all(x.step == INPUT for x in popped)  # it starts a new branch
            for again in itertools.combinations_with_replacement(known[-_MOST_REREAD:], reread):
                extra = sum(self._cost_of_rereading(state, x, popped, used) for x in again)
                extra += (
                    _NEW_BRANCH * (not popped and bool(again))
                    + (word.arities == VARIADIC) * reread / 2
                )
                operands = (*popped, *again)
                if word.reorders or is_ordered:
                    yield operands, is_ordered, cost + extra
                else:
                    for order in dict.fromkeys(itertools.permutations(operands)):
                        yield order, False, cost + extra + (order != operands) / 10

    def _cost_of_rereading(
        self,
        state: _State,
        value: KernelValue,
        popped: Sequence[KernelValue],
        used: set[tuple[int, int]],
    ) -> float:
        if value in popped:
            return 0.7 if "add" in self._names[len(state.steps)] else 0.5
        if (value.step, value.number) not in used:
            # A part of a split, or an input that waits for its turn, is no surprise.
            if value.step != INPUT and len(state.results[value.step]) == 1:
                return 1
            cost = 0.2 if value.step == INPUT else -0.4
            return cost + value.number / 100 - _NEW_BRANCH * (not popped)
        if value.is_static and not all(x.is_static for x in popped):
            return 2
        steps = zip(self._names, state.steps, strict=False)
        expanded = [step.operands[0] for name, step in steps if name == "expand_dims"]
        if value.is_static and value in expanded and self._names[len(state.steps)] == "multiply":
            return -0.2  # a batch norm's scale, which also multiplies its mean
        # A gate, as in x * sigmoid(x) or x * clip(x + 3), is commoner than a scaled activation.
        between = self._names[value.step + 1 : len(state.steps)]
        is_gate = between in (["sigmoid"], ["add", "clip"], ["add", "clip", "divide"])
        is_gate &= "mul" in self._names[len(state.steps)]
        return (0 if is_gate else 0.4) + len(between) / 50

    def _cost_of_views(self, state: _State, step: KernelStep) -> float:
        """The cost of reading an operand in another form, which a compiler would have converted."""
        for x in step.operands:
            own = (self._signature.inputs if x.step == INPUT else state.results[x.step])[
                x.number
            ].form
            if own != x.form and forms.moved_axes(own.stored, own.order):
                return FAR_FETCHED
        return 0

    def _results(self, position: int, step: KernelStep) -> _StackItem:
        types = step.dtypes or [step.dtype or step.operands[0].dtype] * len(step.results)
        is_static = all(x.is_static for x in step.operands) and bool(step.operands)
        return tuple(
            KernelValue(position, number, form, types[number], is_static)
            for number, form in enumerate(step.results)
        )

    def _can_finish(self, position: int, results: _StackItem) -> bool:
        outputs = self._signature.outputs
        if position == len(self._words) - 1:
            return tuple((x.stored, x.dtype) for x in results) == outputs
        later = self._words[position + 1 :]
        if any(w.effect is not ShapeEffect.ELEMENTWISE or w.name == "slice_like" for w in later):
            return True
        size = math.prod(outputs[0].shape)
        return any(size % math.prod(x.stored) == 0 for x in results)

    def _value_number(self, state: _State, value: KernelValue) -> int:
        if value.step == INPUT:
            return self._intern(("input", value.number))
        return state.numbers[value.step][value.number]

    def _intern(self, key: Hashable) -> int:
        return self._numbering.setdefault(key, len(self._numbering))

    def _value_numbers(self, state: _State, word: Word, step: KernelStep) -> tuple[int, ...]:
        """A value number for each result. a + (b + c) and (a + b) + c get the same one."""
        operands = [self._value_number(state, x) for x in step.operands]
        shapes = tuple(form.shape for form in step.results)
        if step.keeps_order:
            source = self._terms.get(operands[0], ("", ()))
            origin = source[1][0] if source[0] == "reshape" else operands[0]
            number = self._intern(("reshape", origin, shapes))
            self._terms[number] = ("reshape", (origin,))
            return (number,)
        if step.associative:
            terms = [self._intern("number")] if len(operands) == 1 else []
            for operand in operands:
                function, inner = self._terms.get(operand, ("", ()))
                is_short = function == step.associative and len(inner) < _MOST_REREAD
                terms += inner if is_short else [operand]
            number = self._intern((step.associative, *sorted(terms), step.results[0]))
            self._terms[number] = (step.associative, tuple(terms))
            return (number,)
        options = tuple(len(choice.options) for choice in step.choices)
        key = (word.name, step.label, *operands, *step.results, options)
        return tuple(self._intern((key, number)) for number in range(len(shapes)))
