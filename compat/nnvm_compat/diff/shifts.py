"""Biases and batch norms, where a compiler has merged them. It can fold a scale but no shift."""

import itertools
from collections.abc import Iterator

from nnvm_compat.diff import views
from nnvm_compat.diff.model import Affine, Ref, Step
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.report import Difference, titled
from nnvm_compat.diff.unfusing import SOME_WEIGHTS
from nnvm_compat.diff.views import View

# Within a kernel, the order of these and of a shift is unknown.
_UNORDERED = ("add", "multiply")

_Found = dict[str, Step]  # from "add", "multiply" or SOME_WEIGHTS to a step that does it


def chain(affine: Affine | None) -> list[Affine]:
    """In the order in which they are applied."""
    items = []
    while affine:
        items.append(affine)
        affine = affine.earlier
    return items[::-1]


def _before_each(view: View, pairing: Pairing) -> dict[Step, _Found]:
    found: dict[Step, _Found] = {}

    def along(ref: Ref) -> _Found:
        own = dict(found[ref.step]) if ref.step.op in _UNORDERED else {}
        if ref.step not in pairing.partner:  # hidden or already reported, with what belongs to it
            own[SOME_WEIGHTS] = ref.step
        for item in chain(ref.affine):
            effects = _UNORDERED if item.step.op == "batch_norm" else (item.step.op,)
            own.update(dict.fromkeys(effects, item.step))
        return own

    for node, group in itertools.groupby(view.steps, key=lambda step: step.node):
        steps = list(group)
        outside = (ref for step in steps for ref in step.inputs if ref.step.node is not node)
        # Any guessed step may be the one that reads a shifted input of its kernel.
        doubt = any(step.guessed for step in steps) and any(map(along, outside))
        for step in steps:
            found[step] = {SOME_WEIGHTS: step} if doubt and step.guessed else {}
            for ref in step.inputs:
                found[step] |= along(ref)
    return found


def find(pairing: Pairing) -> Iterator[Difference]:
    found = _before_each(pairing.old, pairing) | _before_each(pairing.new, pairing)
    foldable = views.near_a_layer(pairing.old) | views.near_a_layer(pairing.new)
    reported: set[Step] = set()
    for old, new in pairing.pairs():
        ours, theirs = found[old], found[new]
        if old.op in _UNORDERED or old.op != new.op or SOME_WEIGHTS in ours | theirs:
            continue
        for effect, what in (("add", "bias or batch norm"), ("multiply", "scale by weights")):
            if (effect in ours) == (effect in theirs) or (effect != "add" and old in foldable):
                continue
            step = ours.get(effect) or theirs[effect]
            if step not in reported:
                reported.add(step)
                message = f"{what} in '{step.node.name}', before {titled(old.node, new.node)}"
                if effect in ours:
                    yield Difference("removed", message, step.node, None)
                else:
                    yield Difference("added", message, None, step.node)
