"""The steps that are compared: a graph as written, or what any compiler must leave of it."""

import dataclasses
from dataclasses import dataclass, field

from nnvm_compat.diff import attributes, kernel_shapes, vocabulary
from nnvm_compat.diff.model import KERNEL, VARIABLE, Affine, Model, Readers, Ref, Step, readers_of
from nnvm_compat.diff.unfusing import SOME_WEIGHTS, unfuse

_AFFINE = ("add", "multiply", "batch_norm", SOME_WEIGHTS)
_PASS_SCALES = ("relu", "leaky_relu", "add", "multiply")


@dataclass(eq=False)
class View:
    model: Model
    steps: list[Step]
    weights: set[Step]  # the model's static steps or, as written, the view's own
    compiled: bool = False
    readers: Readers = field(init=False)

    def __post_init__(self) -> None:
        self.readers = readers_of(self.steps)

    @property
    def inputs(self) -> list[Step]:
        return [step for step in self.steps if step.op == VARIABLE and step not in self.weights]


def as_written(model: Model, static: set[Step], drop_identities: bool) -> View:
    """Frameworks disagree on whether an operator that does nothing at inference deserves a node."""
    if not drop_identities:
        return View(model, model.steps, static)
    values: dict[Step, Ref] = {}
    steps, weights = [], set()
    for step in model.steps:
        inputs = [_resolved(ref, values) for ref in step.inputs]
        flat = step.op == "flatten" and attributes.input_rank(step) == 2
        if inputs and (flat or step.op in vocabulary.IDENTITIES):
            values[step] = inputs[0]
            continue
        steps.append(dataclasses.replace(step, inputs=inputs))
        values[step] = Ref(steps[-1])
        if step in static:
            weights.add(steps[-1])
    return View(model, steps, weights)


def _resolved(ref: Ref, values: dict[Step, Ref]) -> Ref:
    value = values[ref.step]
    return value._replace(port=ref.port) if ref.port else value


def as_compiled(model: Model, static: set[Step], drop_reshapes: bool) -> View:
    """Without layout transforms or work on weights. Scales and shifts by weights go on edges."""
    passing = vocabulary.IDENTITIES | {"layout_transform", "_assign"}
    passing |= vocabulary.RESHAPES if drop_reshapes else set()
    stored = _from_variables(model, static)
    values: dict[Step, Ref] = {}
    steps: list[Step] = []

    def add(step: Step) -> Ref:
        op = vocabulary.as_compiled(step.op)
        data = [_resolved(ref, values) for ref in step.inputs if ref.step not in static]
        weights = [ref.step for ref in step.inputs if ref.step in stored]
        if op in passing and data:
            return data[-1 if op == "_assign" else 0]
        if op in _AFFINE and len(data) == 1 and (weights or op == SOME_WEIGHTS):
            return data[0]._replace(affine=Affine(step, weights, data[0].affine))
        hides = step.hides | vocabulary.EXPANSIONS.get(step.op, frozenset())
        kept = dataclasses.replace(step, op=op, inputs=data, weights=weights, hides=hides)
        kept.attrs = {k: v for k, v in step.attrs.items() if k != "use_bias"}
        if op == "add" and len(data) == 2 and data[0] == data[1]:
            kept.could_be |= {"multiply"}  # Relay turns x + x into 2 * x
        steps.append(kept)
        if op in vocabulary.WEIGHTED and len(step.inputs) > 2 and step.inputs[2].step in stored:
            return Ref(kept, 0, Affine(Step("add", step.node), [kept.weights.pop()], None))
        return Ref(kept)

    for step in model.steps:
        if step in static:
            continue
        if step.op not in (KERNEL, "add_n"):
            values[step] = add(step)
            continue
        first = next(ref for ref in step.inputs if ref.step not in static)
        values[step] = _resolved(first, values)
        for part in unfuse(step, static) if step.op == KERNEL else _additions(step, first):
            values[step] = values[part] = add(part)
    return View(model, steps, static, compiled=True)


def _additions(total: Step, first: Ref) -> list[Step]:
    """A sum of many, as Relay computes it."""
    others = list(total.inputs)
    others.remove(first)
    parts: list[Step] = []
    for other in others:
        parts.append(Step("add", total.node, [Ref(parts[-1]) if parts else first, other]))
    return parts


def _from_variables(model: Model, static: set[Step]) -> set[Step]:
    """The static steps that hold weights, and not just numbers written in the graph."""
    stored: set[Step] = set()
    for step in model.steps:
        holds = step.op == VARIABLE or any(ref.step in stored for ref in step.inputs)
        if holds and step in static and step.op not in vocabulary.FILLS:
            stored.add(step)
    return stored


def operators(step: Step) -> list[str]:
    """The operators in one of a model's steps, in the form that its compiler chose."""
    return kernel_shapes.spelt_operators(step) if step.op == KERNEL else [step.op]


def near_a_layer(view: View) -> set[Step]:
    """The steps whose input's scale a compiler may fold into a layer's weight."""
    after, before = set[Step](), set[Step]()
    for step in view.steps:
        sources = (ref.step for ref in step.inputs)
        if any(
            s.op in vocabulary.WEIGHTED or (s in after and s.op in _PASS_SCALES) for s in sources
        ):
            after.add(step)
    for step in reversed(view.steps):
        passes = step.op in _PASS_SCALES and any(r in before for r, _ in view.readers[step])
        if passes or step.op in vocabulary.WEIGHTED:
            before.add(step)
    return after | before
