"""Checks a pairing, and says how the two models differ."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nnvm_compat.diff import attributes, kernel_shapes, shifts, vocabulary, wiring
from nnvm_compat.diff.model import OUTPUT, UNSEEN, VARIABLE, Node, Step, shown
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.report import Difference, titled
from nnvm_compat.ir.shapes import Shape


def find(pairing: Pairing) -> list[Difference]:
    """In the order in which data flows, after the inputs' own."""
    own = (_of_pair(pairing, old, new) for old, new in pairing.pairs())
    found = [*filter(None, own), *_unpaired(pairing), *wiring.find(pairing)]
    if pairing.old.compiled:
        found += shifts.find(pairing)
    changed = {node for d in found for node in (d.old_node, d.new_node) if node}
    found += _tensors(pairing, changed, "shape")
    found += _tensors(pairing, changed, "dtype")
    progress: dict[Node | None, float] = {
        step.node: 0 if step.op == VARIABLE else (1 + i) / len(view.steps)
        for view in pairing.views
        for i, step in enumerate(view.steps)
    }
    return sorted(found, key=lambda d: progress.get(d.old_node or d.new_node, 1))


def _between(kind: str, old: Step, new: Step, changes: dict[str, tuple[Any, Any]]) -> Difference:
    listed = ", ".join(
        f"{key} {attributes.text(a)} -> {attributes.text(b)}" for key, (a, b) in changes.items()
    )
    subject = "" if old.op in (VARIABLE, OUTPUT) else f"{old.op} "
    message = f"{subject}{titled(old.node, new.node)}: {listed}"
    return Difference(kind, message, old.node, new.node, changes)


def _of_pair(pairing: Pairing, old: Step, new: Step) -> Difference | None:
    if old.op != new.op:
        if old.op in new.could_be or new.op in old.could_be:
            return None
        message = f"{titled(old.node, new.node)}: {shown(old.op)} -> {shown(new.op)}"
        return Difference("operator", message, old.node, new.node, {"op": (old.op, new.op)})
    if old.attrs == new.attrs:
        return None
    keys = old.attrs.keys() | new.attrs.keys()
    if pairing.old.compiled:
        keys -= set(attributes.LAYOUT_KEYS)
    if pairing.old.model.is_deploy or pairing.new.model.is_deploy:
        keys &= old.attrs.keys() & new.attrs.keys()
        if old.op == "conv2d_transpose" and any(
            step.attrs.get("dilation", (1, 1)) != (1, 1) for step in (old, new)
        ):
            keys.discard("kernel_size")  # the weight was spread out instead
    rank = attributes.input_rank(old) or attributes.input_rank(new)
    changes = {
        key: (old.attrs.get(key), new.attrs.get(key))
        for key in sorted(keys)
        if attributes.comparable(old, key, rank) != attributes.comparable(new, key, rank)
    }
    if changes:
        return _between("attribute", old, new, changes)
    return _window_misfit(old, new)


def _window_misfit(old: Step, new: Step) -> Difference | None:
    """A deploy graph has lost its strides and padding, but its shapes must fit the other's."""
    written, built = (old, new) if new.data_shape else (new, old)
    attrs, data, out = written.attrs, built.data_shape or (), built.shape or ()
    if old.op not in vocabulary.WINDOWED or attrs.get("layout") != "NCHW" or "out_layout" in attrs:
        return None
    data, out = kernel_shapes.unblocked(data), kernel_shapes.unblocked(out)
    if len(data) != 4 or len(out) != 4 or out[1] != attrs.get("channels", data[1]):
        return None
    size: Any = attrs.get("kernel_size") or attrs.get("pool_size")
    window = (size, attrs["strides"], attrs.get("dilation", (1, 1)), attrs["padding"])
    if [len(part) if isinstance(part, tuple) else 0 for part in window] != [2, 2, 2, 4]:
        return None
    if not all(isinstance(n, int) for part in window for n in part) or 0 in attrs["strides"]:
        return None
    size, strides, dilation, padding = window
    rounding = math.ceil if attrs.get("ceil_mode") else math.floor
    slack = [data[2 + i] + sum(padding[i::2]) - dilation[i] * (size[i] - 1) - 1 for i in (0, 1)]
    expected = tuple(rounding(room / step) + 1 for room, step in zip(slack, strides, strict=True))
    if expected == out[2:]:
        return None
    sizes = (expected, out[2:]) if written is old else (out[2:], expected)
    found = _between("attribute", old, new, {"output_size": sizes})
    found.message += f" from {data[2:]}, so the window, strides or padding differ"
    return found


def _unpaired(pairing: Pairing) -> Iterator[Difference]:
    for view, verb in zip(pairing.views, ("removed", "added"), strict=True):
        strays: dict[Node, list[Step]] = defaultdict(list)
        for step in view.steps:
            # A weight comes and goes with its reader, or shows as a change in the reader's wiring.
            is_weight = step.op == VARIABLE and step in view.weights
            if not (pairing.is_placed(step) or is_weight or step.op == UNSEEN):
                strays[step.node].append(step)
        for node, steps in strays.items():
            nodes = (node, None) if view is pairing.old else (None, node)
            kind = {VARIABLE: "input", OUTPUT: "output"}.get(steps[0].op, verb)
            if kind != verb:
                message = f"{titled(node, None)} was {verb}"
            else:
                message = f"{', '.join(step.op for step in steps)} "
                message += f"{'in ' if view.model.is_deploy else ''}'{node.name}'"
                message += _size(steps[0])
            yield Difference(kind, message, *nodes)


def _size(step: Step) -> str:
    keys = [key for key in ("channels", "kernel_size", "units", "scalar") if key in step.attrs]
    return f" ({', '.join(f'{key} {step.attrs[key]}' for key in keys)})" if keys else ""


def same_shape(old: Shape, new: Shape) -> bool:
    """An extent below 1 is unknown, and NNVM has (1,) where Relay has a scalar."""
    old, new = old or (1,), new or (1,)
    return len(old) == len(new) and all(
        a == b or min(a, b) < 1 for a, b in zip(old, new, strict=True)
    )


def differ(pairing: Pairing, old: Step, new: Step, quantity: str) -> bool:
    a, b = getattr(old, quantity), getattr(new, quantity)
    if a is None or b is None or a == b:
        return False
    if quantity == "dtype":
        # NNVM's comparisons and indices keep a number type, which Relay restores with a cast.
        return not (pairing.old.compiled and "cast" in old.hides | new.hides)
    if pairing.old.compiled and old.op == OUTPUT and len(a) != len(b):
        a, b = kernel_shapes.unblocked(a), kernel_shapes.unblocked(b)
    elif pairing.old.compiled and old.op not in (VARIABLE, OUTPUT):  # layouts are free to differ
        return min((*a, *b, 1)) > 0 and math.prod(a) != math.prod(b)
    return not same_shape(a, b)


def _tensors(pairing: Pairing, changed: set[Node], quantity: str) -> Iterator[Difference]:
    """A shape or a type is reported where it first differs, not in all that follows from that."""
    if any(all(getattr(s, quantity) is None for s in v.model.steps) for v in pairing.views):
        return
    explained: set[Step] = set()
    for view in pairing.views:
        for step in view.steps:
            if step.node in changed or any(ref.step in explained for ref in step.inputs):
                explained.add(step)
    kind = "shape" if quantity == "shape" else "type"
    for old in pairing.old.steps:
        new = pairing.partner.get(old)
        if old.op == VARIABLE and old in pairing.old.weights:
            continue
        if old in explained or new in explained or any(r.step in explained for r in old.inputs):
            explained.add(old)
            continue
        for a, b in [*_weights(pairing, old, new), (old, new)] if new else ():
            if differ(pairing, a, b, quantity):
                explained.add(old)
                changes = {kind: (getattr(a, quantity), getattr(b, quantity))}
                role = "input" if old.op == VARIABLE else "output" if old.op == OUTPUT else kind
                yield _between(role, a, b, changes)
                break


def _weights(pairing: Pairing, old: Step, new: Step) -> list[tuple[Step, Step]]:
    if not pairing.old.compiled:
        sources = (ref.step for ref in old.inputs if ref.step in pairing.partner)
        return [(a, pairing.partner[a]) for a in sources if a.op == VARIABLE]
    # A compiler may rearrange a weight, but one that kept its name must keep its size and type.
    ours, theirs = (
        {w.node.name: w for ref in step.inputs if ref.affine for w in ref.affine.weights}
        for step in (old, new)
    )
    return [
        (a, theirs[key])
        for key, a in ours.items()
        if key in theirs and a.op == VARIABLE and not _same_storage(a, theirs[key])
    ]


def _same_storage(old: Step, new: Step) -> bool:
    return math.prod(old.shape or ()) == math.prod(new.shape or ()) and old.dtype == new.dtype
