"""Compares the values of weights, undoing what a compiler did to them where that is possible."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnvm_compat.diff import roles, shifts, views, vocabulary
from nnvm_compat.diff.model import VARIABLE, Affine, Node, Step
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.report import Deviation, Difference, Weights, titled
from nnvm_compat.toolchain import np

Arrays = Mapping[str, Any]

_REARRANGING = vocabulary.RESHAPES | vocabulary.IDENTITIES | {"layout_transform"}
_ALWAYS_TAKE_A_SCALE = ("conv2d", "dense")  # compilers fold into these before trying further on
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
        comparison.the_rest_by_name()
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
        self._read: set[Node] = set()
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
        fan_out = Counter(source for source, _, _ in edges)
        # A scale after a layer is multiplied into its weight, as a compiler may have done. Any
        # other scale that only one side applies has moved into some weight unknown.
        after: dict[Step, tuple[_Line, _Line]] = {}
        moved = bool(self._pairing.folded)
        for source, ours, theirs in edges:
            a, b = lines[ours], lines[theirs]
            if a is None or b is None:
                moved = True
                continue
            lopsided = (a.scale is None) != (b.scale is None)
            follows_layer = source.op in vocabulary.WEIGHTED and fan_out[source] == 1
            if follows_layer and lopsided and source.op not in _ALWAYS_TAKE_A_SCALE:
                follows_layer = not self._unscaled_weights_agree(source)
            if follows_layer:
                after[source] = a, b
            else:
                moved |= lopsided
        for old, new in self._pairing.pairs():
            if old.op in vocabulary.WEIGHTED and old.weights and new.weights:
                self._layers(old, new, after.get(old), moved or not fan_out[old])
            else:
                for x, y in zip(old.weights, new.weights, strict=False):
                    self._terms(x.node, y.node, self._vector(x), self._vector(y), False, "")
        for source, ours, theirs in edges:
            if not any(item.weights for side in (ours, theirs) for item in shifts.chain(side)):
                continue
            old_node = (ours.step if ours else source).node
            new_node = (theirs.step if theirs else self._pairing.partner[source]).node
            a, b = lines[ours] or _Line(), lines[theirs] or _Line()
            scales = a.scale is not None or b.scale is not None
            if scales and source not in after:
                self._terms(old_node, new_node, a.scale, b.scale, moved, "scale of ")
            if a.shift is not None or b.shift is not None or not scales:
                self._terms(old_node, new_node, a.shift, b.shift, moved, "shift of ")

    def the_rest_by_name(self) -> None:
        """Weights that no pair reads, such as those behind the cut in a kernel's name."""
        old, new = (
            {s.node.name: s.node for s in view.model.variables if s in view.weights}
            for view in self._pairing.views
        )
        for name, node in old.items():
            if node in self._read:
                continue
            a, b = self._arrays.get(node), self._arrays.get(new.get(name, node))
            named = name in new and not roles.BOUND_BY_RELAY.fullmatch(name)
            if named and a is not None and b is not None and a.shape == b.shape:
                self._judge(node, new[name], a, b)
            else:
                self.tally.not_compared.append(name)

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
        self._read.add(step.node)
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

    def _layer_weights(self, old: Step) -> tuple[Any, Any] | None:
        """Both sides' in one arrangement, where there is one."""
        layers = old, self._pairing.partner[old]
        stored = [self._stored(layer.weights[0]) if layer.weights else None for layer in layers]
        a, b = map(_by_channel, layers, stored)
        return None if a is None or b is None or a.shape != b.shape else (a, b)

    def _unscaled_weights_agree(self, old: Step) -> bool:
        both = self._layer_weights(old)
        return both is not None and deviation(*both, self._tolerance).agrees

    def _layers(self, old: Step, new: Step, after: tuple[_Line, _Line] | None, moved: bool) -> None:
        nodes, both = (old.weights[0].node, new.weights[0].node), self._layer_weights(old)
        if both is None:  # packed in some unknown way, which may yet be the same way
            a, b = self._stored(old.weights[0]), self._stored(new.weights[0])
            if a is not None and b is not None and deviation(a, b, self._tolerance).agrees:
                self.tally.equal += 1
            else:
                self.tally.not_compared.append(nodes[0].name)
            return
        a, b = map(_scaled, both, after) if after else both
        if moved and not deviation(a, b, self._tolerance).agrees:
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
    elif layer.op == "conv2d" and array.ndim == 5:
        array = array.transpose(0, 4, 1, 2, 3).reshape(-1, *array.shape[1:4])
    elif layer.op == "conv2d_transpose" and array.ndim == 4:
        array = array.transpose(1, 0, 2, 3)
    elif array.ndim == 4:
        order = layer.attrs.get("kernel_layout") or ("OIHW" if len(array) == channels else "HWIO")
        if sorted(order) == sorted("OIHW"):
            array = array.transpose([order.index(axis) for axis in "OIHW"])
    if array.ndim < 2 or len(array) != channels:
        return None
    return array.reshape(*array.shape[:2], -1).astype("float64")


def _scaled(weight: Any, line: _Line) -> Any:
    if line.scale is None or line.scale.size not in (1, len(weight)):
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
