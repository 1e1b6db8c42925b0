"""Compares the values of weights, undoing what a compiler did to them where that is possible."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnvm_compat.diff import shifts, views, vocabulary
from nnvm_compat.diff.model import VARIABLE, Affine, Node, Step
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.report import Deviation, Difference, Weights, titled
from nnvm_compat.toolchain import np

Arrays = Mapping[str, Any]

_REARRANGING = vocabulary.RESHAPES | vocabulary.IDENTITIES | {"layout_transform"}
_FITTING_ROUNDS = 30


def deviation(old: Any, new: Any, tolerance: float) -> Deviation:
    """NaN equals NaN, and an infinity equals itself."""
    old, new = np.atleast_1d(old, new)
    if old.shape != new.shape:
        return Deviation(np.inf, np.inf, False)
    unequal = (old != new) & ~((old != old) & (new != new))
    if not unequal.any():
        return Deviation(0.0, 0.0, True)
    a, b = old.astype("float64"), new.astype("float64")
    with np.errstate(all="ignore"):
        error = float(np.nan_to_num(np.abs(a - b)[unequal], nan=np.inf, posinf=np.inf).max())
    largest = max(float(np.abs(x[np.isfinite(x)]).max(initial=0)) for x in (a, b))
    relative = error / largest if largest else np.inf
    whole_numbers = "f" not in (old.dtype.kind, new.dtype.kind)
    return Deviation(error, relative, relative <= tolerance and not whole_numbers)


def describe(found: Deviation, old: Any, new: Any) -> str:
    if np.shape(old) != np.shape(new):
        return f"shape {np.shape(old)} -> {np.shape(new)}"
    return f"max error {found.max_error:.3g} (relative {found.relative_error:.3g})"


def compare(
    pairing: Pairing, params: tuple[Arrays, Arrays], tolerance: float
) -> tuple[Weights, list[Difference]]:
    comparison = _Comparison(pairing, params, tolerance)
    if pairing.old.compiled:
        with np.errstate(all="ignore"):
            comparison.as_compiled()
    else:
        comparison.as_written()
    return comparison.tally, comparison.differences


class _Line(NamedTuple):
    """x * scale + shift, with a number for each channel. None stands for an absent term."""

    scale: Any = None
    shift: Any = None


class _Comparison:
    def __init__(self, pairing: Pairing, params: tuple[Arrays, Arrays], tolerance: float) -> None:
        self._pairing, self._tolerance = pairing, tolerance
        self._arrays: dict[Node, Any] = {
            step.node: arrays[step.node.name]
            for view, arrays in zip(pairing.views, params, strict=True)
            for step in view.model.variables
            if step.node.name in arrays
        }
        self.tally = Weights()
        self.differences: list[Difference] = []

    def _judge(self, old: Node, new: Node, a: Any, b: Any, what: str = "") -> None:
        # Folding rounds, but a weight that was only copied has no excuse.
        found = deviation(a, b, self._tolerance if self._pairing.old.compiled else 0)
        if found.agrees and a.dtype == b.dtype:
            self.tally.equal += 1
            return
        self.tally.different += 1
        detail = f"type {a.dtype} -> {b.dtype}" if found.agrees else describe(found, a, b)
        message = f"{what}{titled(old, new)}: {detail}"
        self.differences.append(Difference("weights", message, old, new))

    def as_written(self) -> None:
        for old, new in self._pairing.pairs():
            a, b = self._arrays.get(old.node), self._arrays.get(new.node)
            if a is not None and b is not None:
                self._judge(old.node, new.node, a, b)
            elif old.op == VARIABLE and old in self._pairing.old.weights:
                self.tally.not_compared.append(old.node.name)

    def as_compiled(self) -> None:
        edges = self._edges()
        lines = {item: self._line(item) for _, *pair in edges for item in pair}
        # A scale that only one side applies, and not just after a layer, went into some weight.
        moved = any(step.op == "multiply" for step in self._pairing.folded)
        after: dict[Step, list[tuple[_Line | None, _Line | None]]] = {}
        for source, ours, theirs in edges:
            a, b = lines[ours], lines[theirs]
            after.setdefault(source, []).append((a, b))
            lopsided = a is None or b is None or (a.scale is None) != (b.scale is None)
            moved |= lopsided and (source.op not in vocabulary.WEIGHTED or a is None or b is None)
        for old, new in self._pairing.pairs():
            if old.op in vocabulary.WEIGHTED and old.weights and new.weights:
                self._layers(old, new, after.get(old, []), moved)
            else:
                for x, y in zip(old.weights, new.weights, strict=False):
                    self._terms(x.node, y.node, self._vector(x), self._vector(y), False, "")
        for source, ours, theirs in edges:
            if any(item.weights for side in (ours, theirs) for item in shifts.chain(side)):
                partner = self._pairing.partner[source]
                nodes = (
                    (ours.step if ours else source).node,
                    (theirs.step if theirs else partner).node,
                )
                self._lines(source, nodes, lines[ours] or _Line(), lines[theirs] or _Line(), moved)

    def _lines(
        self, source: Step, nodes: tuple[Node, Node], a: _Line, b: _Line, moved: bool
    ) -> None:
        scales = a.scale is not None or b.scale is not None
        if scales and source.op not in vocabulary.WEIGHTED:  # a layer's is in its weight
            self._terms(*nodes, a.scale, b.scale, moved, "scale of ")
        if a.shift is not None or b.shift is not None or not scales:
            self._terms(*nodes, a.shift, b.shift, moved, "shift of ")

    def _edges(self) -> list[tuple[Step, Affine | None, Affine | None]]:
        """Each old step that is read, with the scales and shifts that follow it on both sides."""
        partner, edges = self._pairing.partner, {}
        for old, new in self._pairing.pairs():
            theirs: dict[Step, list[Affine | None]] = {}
            for ref in reversed(new.inputs):
                theirs.setdefault(ref.step, []).append(ref.affine)
            for ref in old.inputs:
                if ref.step in partner and theirs.get(partner[ref.step]):
                    other = theirs[partner[ref.step]].pop()
                    edges[ref.step, ref.affine, other] = (ref.step, ref.affine, other)
        return list(edges.values())

    def _stored(self, step: Step) -> Any:
        """The array behind a weight that has only been rearranged."""
        while len(step.inputs) == 1 and _REARRANGING.issuperset(
            map(vocabulary.as_compiled, views.operators(step))
        ):
            step = step.inputs[0].step
        return self._arrays.get(step.node) if step.op == VARIABLE else None

    def _vector(self, step: Step) -> Any:
        array = self._stored(step)
        return None if array is None else array.astype("float64")

    def _line(self, affine: Affine | None) -> _Line | None:
        line = _Line()
        for item in shifts.chain(affine):
            step, arrays = item.step, [self._vector(weight) for weight in item.weights]
            if not arrays or any(a is None or np.squeeze(a).ndim > 2 for a in arrays):
                return None
            arrays = [array.ravel() for array in arrays]
            if len({x.size for x in (*arrays, *line) if x is not None} - {1}) > 1:
                return None
            if step.op == "batch_norm" and len(arrays) == 4:
                gamma, beta, mean, variance = arrays
                scale = (gamma if step.attrs["scale"] else 1) / np.sqrt(
                    variance + step.attrs["epsilon"]
                )
                shift = (beta if step.attrs["center"] else 0) - mean * scale
            else:
                scale, shift = (arrays[0], None) if step.op == "multiply" else (None, sum(arrays))
            if scale is not None:
                scaled = None if line.shift is None else line.shift * scale
                line = _Line(scale if line.scale is None else line.scale * scale, scaled)
            if shift is not None:
                line = line._replace(shift=shift if line.shift is None else line.shift + shift)
        return line

    def _terms(self, old: Node, new: Node, a: Any, b: Any, moved: bool, what: str) -> None:
        usable = a is not None and b is not None and a.size == b.size
        if usable and (not moved or deviation(a.ravel(), b.ravel(), self._tolerance).agrees):
            self._judge(old, new, a.ravel(), b.ravel(), what)
        else:
            self.tally.not_compared.append(old.name)

    def _layers(
        self, old: Step, new: Step, after: list[tuple[_Line | None, _Line | None]], moved: bool
    ) -> None:
        nodes = old.weights[0].node, new.weights[0].node
        arrays = [self._stored(step.weights[0]) for step in (old, new)]
        a, b = (_by_channel(step, array) for step, array in zip((old, new), arrays, strict=True))
        if a is None or b is None or a.shape != b.shape:
            if arrays[0] is None or arrays[1] is None or not deviation(*arrays, 0).agrees:  # type: ignore[call-arg]
                self.tally.not_compared.append(nodes[0].name)
            else:
                self.tally.equal += 1
            return
        for lines in after[:1]:
            a, b = (_scaled(w, line) for w, line in zip((a, b), lines, strict=True))
        if (moved or not after) and not deviation(a, b, self._tolerance).agrees:
            grouped = a.shape[1] > 1 and old.attrs.get("groups", 1) != 1
            if grouped or deviation(_fitted(a, b), b, self._tolerance).agrees:
                self.tally.not_compared.append(nodes[0].name)
                return
        self._judge(*nodes, a, b)


def _by_channel(layer: Step, array: Any) -> Any:
    """A layer's weight as (outputs, inputs, the rest), or None where its packing is unknown."""
    if array is None or not array.size:
        return None
    channels = layer.attrs.get("channels") or layer.attrs.get("units")
    if layer.op == "dense" and array.ndim == 3:
        array = array.transpose(0, 2, 1).reshape(-1, array.shape[1])
    elif layer.op == "conv2d" and array.ndim == 6:
        blocks = array.transpose(0, 5, 1, 4, 2, 3)
        array = blocks.reshape(array.shape[0] * array.shape[5], -1, *array.shape[2:4])
    elif layer.op == "conv2d_transpose" and array.ndim == 4:
        array = array.transpose(1, 0, 2, 3)
    elif array.ndim == 4:
        order = layer.attrs.get("kernel_layout") or ("OIHW" if len(array) == channels else "HWIO")
        if sorted(order) == sorted("OIHW"):
            array = array.transpose([order.index(axis) for axis in "OIHW"])
    if array.ndim < 2 or len(array) != channels:
        return None
    return array.reshape(*array.shape[:2], -1).astype("float64")


def _scaled(weight: Any, line: _Line | None) -> Any:
    if line is None or line.scale is None or line.scale.size not in (1, len(weight)):
        return weight
    return weight * line.scale.reshape(-1, 1, 1)


def _fitted(weight: Any, target: Any) -> Any:
    """`weight` with the scale for each input and output channel that brings it nearest `target`."""
    products, squares = (weight * target).sum(2), (weight * weight).sum(2)
    columns = np.ones(weight.shape[1])
    for _ in range(_FITTING_ROUNDS):
        rows = np.nan_to_num(products @ columns / (squares @ columns**2))
        columns = np.nan_to_num(rows @ products / (rows**2 @ squares))
    return weight * np.outer(rows, columns)[:, :, None]
