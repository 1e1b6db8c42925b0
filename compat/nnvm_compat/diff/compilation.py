"""The differences that leave the model as it is."""

from collections.abc import Iterator
from typing import Any

from nnvm_compat.diff import kernel_names, views, vocabulary
from nnvm_compat.diff.model import KERNEL, OUTPUT, VARIABLE, Model, Node
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.report import ADDED, REMOVED, Difference, Group, counted
from nnvm_compat.diff.views import View


def find(pairing: Pairing, groups: list[Group]) -> Iterator[Difference]:
    """What a caller of the graph would notice comes first."""
    old, new = pairing.old.model, pairing.new.model
    yield from _interface(pairing)
    yield from _change("format", "format", old.format, new.format)
    paired = [group for group in groups if all(group.nodes)]
    yield from _fusion(paired)
    counts = [sum(step.op == KERNEL for step in model.steps) for model in (old, new)]
    if all(counts):
        yield from _change("kernels", "kernels", *counts)
    yield from _change("layout", "layout transforms", *map(_layout_transforms, (old, new)))
    yield from _layouts(pairing)
    if pairing.old.compiled:
        yield from _folding(pairing, groups)
    if old.planned_bytes is not None and new.planned_bytes is not None:
        yield from _change("memory", "planned bytes", old.planned_bytes, new.planned_bytes)
    yield from _names(pairing, paired)


def _change(kind: str, what: str, old: Any, new: Any) -> Iterator[Difference]:
    if old != new:
        texts = [f"{value:,}" if isinstance(value, int) else value for value in (old, new)]
        changes = {what.replace(" ", "_"): (old, new)}
        subject = "" if what == kind else f"{what} "
        yield Difference(kind, f"{subject}{texts[0]} -> {texts[1]}", changes=changes)


def _interface(pairing: Pairing) -> Iterator[Difference]:
    for old, new in pairing.pairs():
        if old.op == VARIABLE and old not in pairing.old.weights and old.node.name != new.node.name:
            message = f"input '{old.node.name}' is now called '{new.node.name}'"
            yield Difference("names", message, old.node, new.node)
    outputs = [(old, new) for old, new in pairing.pairs() if old.op == OUTPUT]
    for side, role in enumerate(("old", "new")):
        blocked = [
            pair
            for pair in (outputs if pairing.old.compiled else ())
            if len(pair[side].shape or ()) == 5 and pair[1 - side].rank in (4, None)
            if pair[1 - side].rank or pair[1 - side].inputs[0].step.rank == 4
        ]
        if blocked:
            (old, new), listed = blocked[0], ", ".join(str(a.attrs["index"]) for a, _ in blocked)
            message = (
                f"the {role} graph leaves output{'s' * (len(blocked) > 1)} {listed} in a blocked "
                f"layout, such as {blocked[0][side].shape}, for its caller to unpack"
            )
            yield Difference("layout", message, old.node, new.node)


def _fusion(groups: list[Group]) -> Iterator[Difference]:
    unlike = [group for group in groups if len(group.nodes[0]) != len(group.nodes[1])]
    unlike += [group for group in groups if 1 < len(group.nodes[0]) == len(group.nodes[1])]
    unlike = [group for group in unlike if _operators(group.nodes[0]) != _operators(group.nodes[1])]
    if unlike:
        old, new = (sum(len(group.nodes[side]) for group in unlike) for side in (0, 1))
        message = f"{counted(old, 'node')} -> {new:,}, in {counted(len(unlike), 'group')}"
        nodes = unlike[0].nodes
        yield Difference("fusion", message, nodes[0][0], nodes[1][0], {"nodes": (old, new)})


def _operators(nodes: list[Node]) -> list[object]:
    return sorted((kernel_names.parse(node.op).tokens for node in nodes), key=str)


def _layout_transforms(model: Model) -> int:
    return sum(views.operators(step).count("layout_transform") for step in model.steps)


def _layouts(pairing: Pairing) -> Iterator[Difference]:
    counts = [
        sum(
            vocabulary.is_compiled_form(op) and vocabulary.as_compiled(op) in vocabulary.WEIGHTED
            for step in view.model.steps
            for op in views.operators(step)
        )
        for view in pairing.views
    ]
    yield from _change("layout", "layers with packed weights", *counts)
    blocks = [
        (old, new)
        for old, new in pairing.pairs()
        if len(old.shape or ()) == len(new.shape or ()) == 5 and pairing.old.compiled
        if (old.shape or ())[-1:] != (new.shape or ())[-1:] and old.op == "conv2d"
    ]
    if blocks:
        message = f"another block size in {counted(len(blocks), 'layer')}"
        yield Difference("layout", message, blocks[0][0].node, blocks[0][1].node)


def _weight_shapes(view: View) -> list[Any]:
    return sorted(step.shape or () for step in view.weights if step.op == VARIABLE)


def _folding(pairing: Pairing, groups: list[Group]) -> Iterator[Difference]:
    old, new = map(_weight_shapes, pairing.views)
    if any(group.status in (ADDED, REMOVED) for group in groups):
        return  # the counts would say more about the models than about folding
    yield from _change("folding", "weight tensors", len(old), len(new))
    if len(old) == len(new) and old != new and all(old) and all(new):
        yield Difference("folding", "weights are stored in other shapes")
    for side, view in enumerate(pairing.views):
        for step in filter(pairing.folded.__contains__, view.steps):
            nodes = (None, step.node) if side else (step.node, None)
            message = f"the factor in '{step.node.name}' is taken to be folded into a weight"
            yield Difference("folding", message, *nodes)


def _names(pairing: Pairing, groups: list[Group]) -> Iterator[Difference]:
    inputs = {step.node for step in pairing.old.inputs}
    renamed = [
        (old[0], new[0])
        for old, new in (group.nodes for group in groups)
        if len(old) == len(new) == 1 and old[0].name != new[0].name and old[0] not in inputs
    ]
    for group in groups:
        old, new = group.weights
        if len(old) == len(new) and sorted(n.name for n in old) != sorted(n.name for n in new):
            renamed += (pair for pair in zip(old, new, strict=True) if pair[0].name != pair[1].name)
    if renamed:
        old_node, new_node = renamed[0]
        example = f"'{old_node.name}' -> '{new_node.name}'"
        message = f"{counted(len(renamed), 'node')} renamed, such as {example}"
        yield Difference("names", message, old_node, new_node)
