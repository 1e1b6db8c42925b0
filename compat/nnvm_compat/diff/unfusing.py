"""Spreads a kernel out into steps, from its name and its inputs.

A name lists operators but not their wiring, so they are chained, and marked as guessed. Wiring is
then judged only between kernels, where the file does record it.
"""

from collections.abc import Container
from itertools import pairwise

from nnvm_compat.diff import kernel_names, kernel_shapes, vocabulary
from nnvm_compat.diff.kernel_names import Token
from nnvm_compat.diff.model import UNSEEN, Ref, Step
from nnvm_compat.diff.vocabulary import ANCHORS, BINARY, VARIADIC

ANYTHING = "<anything>"  # in `hides`, for a name that was cut short
SOME_WEIGHTS = "<weights>"  # a step that may or may not scale and shift

_MOVES = vocabulary.RESHAPES | vocabulary.IDENTITIES | vocabulary.FILLS | {"layout_transform"}
_TAKE_WEIGHTS = vocabulary.names("add multiply prelu")  # far more often than other operators do
_SIGNS_OF_NORMALISING = {("sqrt", "divide"), ("negative", "multiply"), ("add", "rsqrt")}


def unfuse(kernel: Step, static: Container[Step]) -> list[Step]:
    """The last step gives the kernel's result. None means that the kernel only moves data."""
    return _Unfuser(kernel, static).steps()


def _is_binary(token: Token) -> bool:
    return token.op in BINARY and not token.scalar


class _Unfuser:
    def __init__(self, kernel: Step, static: Container[Step]) -> None:
        self._kernel, self._static = kernel, static
        self._name = kernel_names.parse(kernel.node.op)
        self._ops = kernel_shapes.operators(kernel)
        self._layer = kernel_shapes.layer_of(kernel)
        self._start = self._layer.data if self._layer else self._first_data()
        used = (self._start, self._layer.weight if self._layer else None)
        self._spare = [i for i in range(len(kernel.inputs)) if i not in used]
        self._hides = {ANYTHING} if self._name.cut_short else set()
        self._expansions = frozenset[str]().union(
            *(vocabulary.EXPANSIONS.get(token.op, ()) for token in self._name.tokens)
        )
        self._tokens = [
            Token(op, token.scalar)
            for op, token in zip(self._ops, self._name.tokens, strict=True)
            if op not in _MOVES
        ]

    def _is_weight(self, position: int) -> bool:
        return self._kernel.inputs[position].step in self._static

    def _first_data(self) -> int:
        """An input that the kernel changes the shape of, rather than one that joins at the end."""
        shapes = self._kernel.attrs["input_shapes"]
        data = [i for i in range(len(shapes)) if not self._is_weight(i)]
        if VARIADIC.isdisjoint(self._ops) and BINARY.isdisjoint(self._ops[:1]):
            data.sort(key=lambda i: shapes[i] == self._kernel.shape)
        return data[0]

    def steps(self) -> list[Step]:
        bias = self._take_bias()
        has_weights = any(map(self._is_weight, self._spare))
        normalises = not _SIGNS_OF_NORMALISING.isdisjoint(pairwise(t.op for t in self._tokens))
        if has_weights and (normalises or self._name.cut_short):
            # Weights were not precomputed, so the kernel's arithmetic may be on them or on data.
            self._hides |= vocabulary.NORMALISING.intersection(self._ops)
            self._tokens = [t for t in self._tokens if t.op not in vocabulary.NORMALISING]
            self._spare = [i for i in self._spare if not self._is_weight(i)]
        operands = self._assign_operands()
        doubtful = self._name.cut_short or (has_weights and self._weights_are_doubtful(operands))
        chain = self._chain(operands, bias, doubtful)
        self._describe([step for step in chain if step.op != SOME_WEIGHTS], has_weights)
        return chain

    def _take_bias(self) -> list[int]:
        """NNVM's layers hold their bias, where Relay adds it with an operator of its own."""
        if not self._layer or kernel_names.is_relay(self._kernel.node.op):
            return []
        position = self._layer.weight + 1
        if position not in self._spare or not self._is_weight(position):
            return []
        if "dense" in self._ops:
            if len(self._spare) <= sum(map(_is_binary, self._tokens)):
                self._hides |= BINARY.intersection(self._ops)
                return []
        elif len(self._kernel.attrs["input_shapes"][position]) > 2:
            return []
        self._spare.remove(position)
        return [position]

    def _assign_operands(self) -> dict[int, list[int]]:
        """For each token's position, the kernel's inputs that it takes beside the chain."""
        tokens, spare = self._tokens, self._spare
        binary = [i for i, token in enumerate(tokens) if _is_binary(token)]
        variadic = [i for i, token in enumerate(tokens) if token.op in VARIADIC]
        in_order = not self._layer or min(spare, default=self._start) >= self._start
        if len(binary) == len(spare) and in_order and not variadic:
            in_turn = dict(zip(binary, spare, strict=True))
            weighted = {tokens[i].op for i in binary if self._is_weight(in_turn[i])}
            on_data = {tokens[i].op for i in binary if not self._is_weight(in_turn[i])}
            if weighted <= _TAKE_WEIGHTS or _TAKE_WEIGHTS.isdisjoint(on_data):
                return {i: [position] for i, position in in_turn.items()}
        pairs = [
            i + offset
            for i, (a, b) in enumerate(pairwise(tokens))
            if (a, b) == (Token("multiply"), Token("add"))
            for offset in (0, 1)
        ]
        weights = [position for position in spare if self._is_weight(position)]
        likeliest = sorted(
            binary,
            key=lambda i: (
                tokens[i].op != "prelu",
                i not in pairs or len(weights) < 2,
                tokens[i].op != "add",
                tokens[i].op != "multiply",
            ),
        )
        operands = {
            i: [w] for i, w in zip(sorted(likeliest[: len(weights)]), weights, strict=False)
        }
        data = [position for position in spare if not self._is_weight(position)]
        for i in variadic[-1:] or [i for i in binary if i not in operands]:
            operands[i], data = (data, []) if variadic else (data[:1], data[1:])
        # What is left is read for its shape alone, or by an operator that the name does not show.
        if not any(op.endswith("_like") and op in _MOVES for op in self._ops):
            takers = [i for i, token in enumerate(tokens) if token.op not in ANCHORS]
            taker = len(tokens) if self._hides or not takers else takers[-1]
            operands.setdefault(taker, []).extend(data)
        return operands

    def _is_tangled(self) -> bool:
        """Whether the kernel may hold branches, which a chain does not resemble."""
        joins = [i for i, t in enumerate(self._tokens) if _is_binary(t) or t.op in VARIADIC]
        before = self._tokens[: joins[-1]] if joins else []
        plain = {"add", "multiply", *ANCHORS}
        late_anchor = any(token.op in ANCHORS for token in self._tokens[1:])
        return late_anchor or any(token.op not in plain for token in before)

    def _weights_are_doubtful(self, operands: dict[int, list[int]]) -> bool:
        if self._hides or self._is_tangled():
            return True
        binary = [i for i, token in enumerate(self._tokens) if _is_binary(token)]
        adds = sum(self._tokens[i].op == "add" for i in binary)
        on_data = sum(not any(map(self._is_weight, operands.get(i, ()))) for i in binary)
        return 0 < adds <= on_data and adds < len(binary)

    def _chain(self, operands: dict[int, list[int]], bias: list[int], doubtful: bool) -> list[Step]:
        kernel, chain = self._kernel, list[Step]()
        last = kernel.inputs[self._start]

        def extend(op: str, positions: list[int]) -> None:
            nonlocal last
            inputs = [last, *(kernel.inputs[position] for position in positions)]
            chain.append(Step(op, kernel.node, inputs))
            last = Ref(chain[-1])

        # Nothing is fused in before an anchor. What the name lists earlier is another branch.
        for i, token in sorted(enumerate(self._tokens), key=lambda item: item[1].op not in ANCHORS):
            if doubtful and token.op not in ANCHORS:
                extend(SOME_WEIGHTS, [])
            if self._layer and token.op in vocabulary.WEIGHTED:
                extend(token.op, [self._layer.weight, *bias, *operands.get(i, ())])
                chain[-1].attrs = self._layer.attrs
            else:
                extend(token.op, operands.get(i, []))
        rest = operands.get(len(self._tokens), [])
        if rest or (self._hides and not self._tokens):
            extend(UNSEEN, rest)
        if doubtful:
            extend(SOME_WEIGHTS, [])
        return chain

    def _wiring_is_certain(self, steps: list[Step]) -> bool:
        """It is in a plain chain, which may start with an operator that joins the inputs."""
        if self._hides or self._expansions or self._is_tangled():
            return False
        data = sum(not self._is_weight(i) for i in range(len(self._kernel.inputs)))
        joins = [
            step
            for step, token in zip(steps, self._tokens, strict=False)
            if _is_binary(token) or token.op in VARIADIC
            if not any(ref.step in self._static for ref in step.inputs[1:])
        ]
        if not joins:
            return data == 1
        return joins == steps[:1] and joins[0].op == self._ops[0] and len(joins[0].inputs) == data

    def _describe(self, steps: list[Step], has_weights: bool) -> None:
        kernel, tangled = self._kernel, self._is_tangled()
        binary = BINARY.intersection(token.op for token in self._tokens)
        guessed = not self._wiring_is_certain(steps)
        for step in steps:
            step.hides = self._expansions | self._hides
            step.guessed = guessed and not (self._layer and step.op in vocabulary.WEIGHTED)
            if has_weights and step.op in binary:
                step.could_be = binary
        if steps and not any(op in vocabulary.RESHAPES for op in self._ops):
            steps[0].data_shape = kernel.attrs["input_shapes"][self._start]
        # The kernel's shape is that of each step behind it, back to the first that changes it.
        by_op = {step.op: step for step in steps}
        for op in reversed(self._ops):
            last = by_op.get(op)
            if last and (op in ANCHORS or not (tangled or self._name.cut_short)):
                last.shape = kernel.shape
                last.dtype = None if "cast" in self._ops or self._hides else kernel.dtype
            if op not in vocabulary.SAME_SHAPE and op != "layout_transform":
                break
