"""Tells weights from the inputs that a caller supplies. No graph format marks the difference."""

import re
from collections.abc import Collection, Container

from nnvm_compat.diff import kernel_shapes, vocabulary
from nnvm_compat.diff.model import KERNEL, OUTPUT, RELAY_DEPLOY, VARIABLE, Model, Step

BOUND_BY_RELAY = re.compile(r"p\d+")
_TAKE_WEIGHTS = vocabulary.WEIGHTED | vocabulary.names("batch_norm prelu bias_add")


def static_steps(
    models: tuple[Model, Model], params: tuple[Collection[str], Collection[str]]
) -> tuple[set[Step], set[Step]]:
    """For each graph, its weights and whatever is computed from them alone.

    The two are decided together, since one side's names and shapes explain the other's.
    """
    evident = [evident_weights(model, names) for model, names in zip(models, params, strict=True)]
    weight_names = {step.node.name for steps in evident for step in steps}
    names = [{step.node.name for step in model.variables} for model in models]
    inputs, undecided = list[set[Step]](), list[list[Step]]()
    for model, other, other_names in zip(models, models[::-1], names[::-1], strict=True):
        computed = {node.name for node in other.nodes if node.op != VARIABLE}
        inputs.append(set())
        undecided.append([])
        for step in model.variables:
            name = step.node.name
            if name in weight_names or _is_bound(name, model, other, other_names):
                continue
            if name in other_names:
                inputs[-1].add(step)
            elif not (model.is_deploy and _is_precomputed(name, computed, other_names)):
                undecided[-1].append(step)
    # With as many unexplained variables on each side, they are the same inputs under new names.
    renamed = len(undecided[0]) == len(undecided[1]) or not any(m.is_deploy for m in models)
    old, new = (
        _static(model, known | set(rest if renamed else ()))
        for model, known, rest in zip(models, inputs, undecided, strict=True)
    )
    return old, new


def _is_bound(name: str, model: Model, other: Model, other_names: Container[str]) -> bool:
    users_own = name in other_names and other.format != RELAY_DEPLOY
    return model.format == RELAY_DEPLOY and bool(BOUND_BY_RELAY.fullmatch(name)) and not users_own


def _is_precomputed(name: str, computed: Container[str], variables: Container[str]) -> bool:
    """Such a weight is named after the node that gave it, or the param that it came from."""
    stems = (name[: cut.start()] for cut in re.finditer("_", name))
    return name in computed or any(stem in computed or stem in variables for stem in stems)


def _weight_positions(step: Step) -> Container[int]:
    if step.op == KERNEL:
        return kernel_shapes.weight_positions(step)
    takes = step.op in _TAKE_WEIGHTS or vocabulary.as_compiled(step.op) in vocabulary.WEIGHTED
    return range(1, len(step.inputs) if takes else 0)


def evident_weights(model: Model, params: Collection[str]) -> list[Step]:
    """Variables that have a value, or that reach the outputs only as some layer's weight."""
    data: set[Step] = set()
    for step in reversed(model.steps):
        if step.op == OUTPUT or step in data:
            weights = _weight_positions(step)
            data.update(ref.step for i, ref in enumerate(step.inputs) if i not in weights)
    valued = {*params, *model.constants}
    return [step for step in model.variables if step not in data or step.node.name in valued]


def _static(model: Model, inputs: set[Step]) -> set[Step]:
    # Every output depends on some input. Where none is known, it is the one that leads the way.
    static = _without(model, inputs)
    leaders: dict[Step, Step] = {}
    for step in model.steps:
        weights = _weight_positions(step) if step in static else ()
        sources = (ref.step for i, ref in enumerate(step.inputs) if i not in weights)
        leader = (
            step if step.op == VARIABLE else next(filter(None, map(leaders.get, sources)), None)
        )
        if leader and step in static and step.op not in vocabulary.FILLS:
            leaders[step] = leader
    missing = {
        leaders[ref.step]
        for step in model.steps
        if step.op == OUTPUT
        for ref in step.inputs
        if ref.step in leaders
    }
    return _without(model, inputs | missing) if missing else static


def _without(model: Model, inputs: set[Step]) -> set[Step]:
    static: set[Step] = set()
    for step in model.steps:
        if step.op == VARIABLE:
            is_static = step not in inputs
        else:
            from_weights = all(ref.step in static for ref in step.inputs)
            is_static = step.op != OUTPUT and (from_weights or step.op in vocabulary.FILLS)
        if is_static:
            static.add(step)
    return static
