"""Runs both graphs on the same values, and finds where their results part."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nnvm_compat import files
from nnvm_compat.diff import differences, executing, roles, vocabulary, weights
from nnvm_compat.diff.executing import Types
from nnvm_compat.diff.model import OUTPUT, VARIABLE, Model, Step
from nnvm_compat.diff.pairing import Pairing
from nnvm_compat.diff.report import Difference, Report, Run, counted, titled
from nnvm_compat.diff.views import View
from nnvm_compat.errors import NNVMError, suggestion
from nnvm_compat.toolchain import np

_ROLES = ("old", "new")


@dataclass
class Setup:
    params: tuple[Mapping[str, Any], Mapping[str, Any]]
    libraries: tuple[Any, Any]
    inputs: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]
    seed: int
    tolerance: float


def run(pairing: Pairing, setup: Setup, report: Report) -> None:
    """Add the results to `report`."""
    for old, new in pairing.pairs():
        is_input = old.op == VARIABLE and old not in pairing.old.weights
        if is_input and differences.differ(pairing, old, new, "shape"):
            name = titled(old.node, new.node)
            report.notes.append(f"Nothing was run, because input {name} differs in shape.")
            return
    libraries = [executing.open_library(library) for library in setup.libraries]
    values = _Values(pairing, setup, libraries)
    report.notes += values.notes
    results = []
    for view, given, library in zip(pairing.views, values.arrays, libraries, strict=True):
        with files.naming(view.model.label):
            results.append(executing.outputs(view.model, given, library))
    report.run = Run(setup.seed, setup.tolerance, [])
    heads = ([step.node for step in view.steps if step.op == OUTPUT] for view in pairing.views)
    for a, b, old_node, new_node in zip(*results, *heads, strict=False):
        a, b = _unblocked(a, b.ndim), _unblocked(b, a.ndim)
        found = weights.deviation(a, b, setup.tolerance)
        report.run.outputs.append(found)
        if not found.agrees:
            message = f"{old_node.name}: {weights.describe(found, a, b)}"
            report.model.append(Difference("values", message, old_node, new_node))
        elif not np.isfinite(a).all():
            report.notes.append(
                f"Both graphs give NaN or infinity in {old_node.name}, so their agreement there "
                "says little. Supply inputs and params."
            )
    agreed = all(output.agrees for output in report.run.outputs)
    if not (agreed or report.old.is_deploy or report.new.is_deploy):
        report.run.first_divergence = _first_divergence(pairing, values.arrays, setup.tolerance)


def _unblocked(array: Any, rank: int) -> Any:
    if (array.ndim, rank) != (5, 4):
        return array
    return array.transpose(0, 1, 4, 2, 3).reshape(len(array), -1, *array.shape[2:4])


def _first_divergence(
    pairing: Pairing, values: list[dict[str, Any]], tolerance: float
) -> Difference | None:
    pairs = [
        (old, new)
        for old, new in pairing.pairs()
        if old.op not in (VARIABLE, OUTPUT) and old.value is not None and new.value is not None
        # A scale may have moved across a compiled step, which changes its values but no output.
        if not (pairing.old.compiled and old.op in ("conv2d", "dense", "add", "multiply"))
    ]
    if not pairs:
        return None
    results = []
    for side, view in enumerate(pairing.views):
        with files.naming(view.model.label):
            steps = [pair[side] for pair in pairs]
            results.append(executing.intermediates(view.model, steps, values[side]))
    for (old, new), a, b in zip(pairs, *results, strict=True):
        a, b = _unblocked(a, b.ndim), _unblocked(b, a.ndim)
        found = weights.deviation(a, b, tolerance)
        if not found.agrees:
            message = f"{old.op} {titled(old.node, new.node)}: {weights.describe(found, a, b)}"
            return Difference("values", message, old.node, new.node)
    return None


class _Values:
    """An array for every variable: its own, its partner's, or a seeded one that both then share."""

    def __init__(self, pairing: Pairing, setup: Setup, libraries: list[Any]) -> None:
        self._pairing, self._setup = pairing, setup
        self._twins = _twins(pairing)
        self._check_names()
        self._given = [{**params, **setup.inputs} for params in setup.params]
        self._random = np.random.RandomState(setup.seed)
        self._made_up = 0
        self._biases = {name for view in pairing.views for name in _biases(view.model)}
        types = self._types()
        self.arrays: list[dict[str, Any]] = [{}, {}]
        for side, view in enumerate(pairing.views):
            if view.model.is_deploy and libraries[side] is None:
                raise NNVMError(
                    f"{view.model.label}: a deploy graph runs only with its library; "
                    f"give --{_ROLES[side]}-lib"
                )
            inside = executing.holds_weights(libraries[side])
            weight_names = {step.node.name for step in view.weights}
            with files.naming(view.model.label):
                for name, (shape, dtype) in types[side].items():
                    is_weight = name in weight_names
                    if not (inside and is_weight and name not in self._given[side]):
                        array = self._array(side, name, shape, dtype, is_weight)
                        self.arrays[side][name] = array
        self.notes = []
        if self._made_up:
            self.notes.append(f"The run used seeded values for {counted(self._made_up, 'weight')}.")

    def _check_names(self) -> None:
        names = [s.node.name for view in self._pairing.views for s in view.model.variables]
        for name in (*self._setup.inputs, *self._setup.shapes):
            if name not in names:
                raise NNVMError(f"neither graph has an input {name!r}{suggestion(name, names)}")

    def _types(self) -> list[Types]:
        own = [self._own_types(side, view) for side, view in enumerate(self._pairing.views)]
        found = []
        for side, view in enumerate(self._pairing.views):
            inferred, known = {step.node.name for step in roles.evident_weights(view.model, ())}, {}
            for name, (shape, dtype) in own[side].items():
                theirs = own[1 - side].get(self._twins[side].get(name, ""), (None, None))
                if name in inferred:  # its shape follows from its own graph, which may differ
                    theirs = (None, theirs[1])
                known[name] = (theirs[0] if shape is None else shape, dtype or theirs[1])
            with files.naming(view.model.label):
                found.append(executing.completed(view.model, known))
        return found

    def _own_types(self, side: int, view: View) -> Types:
        types: Types = {}
        for step in view.model.variables:
            name = step.node.name
            array, shape = self._given[side].get(name), step.shape
            if shape is None or 0 in shape:
                shape = self._setup.shapes.get(name, shape) if array is None else array.shape
            elif not differences.same_shape(shape, self._setup.shapes.get(name, shape)):
                raise NNVMError(f"{view.model.label}: input {name!r} has the fixed shape {shape}")
            dtype = step.dtype or (None if array is None else array.dtype.name)
            if name in self._setup.inputs and not step.dtype and dtype == "float64":
                dtype = "float32"  # NumPy's default is no statement about the model
            types[name] = (shape, dtype)
        return types

    def _array(self, side: int, name: str, shape: Any, dtype: str, is_weight: bool) -> Any:
        array, twin = self._given[side].get(name), self._twins[side].get(name)
        if array is not None:
            if not differences.same_shape(array.shape, shape):
                raise NNVMError(f"{name!r} has shape {shape}, but its value has {array.shape}")
            return array.astype(dtype).reshape(shape)
        array = self._given[1 - side].get(twin or "", self.arrays[1 - side].get(twin or ""))
        if array is not None and differences.same_shape(array.shape, shape):
            return array.astype(dtype).reshape(shape)
        if is_weight and twin is None and self._pairing.old.compiled:
            raise NNVMError(
                f"weight {name!r} has no value, and no equal in the other graph to share a "
                f"seeded one with; give --{_ROLES[side]}-params"
            )
        self._made_up += is_weight
        return self._seeded(name, shape, dtype, is_weight)

    def _seeded(self, name: str, shape: tuple[int, ...], dtype: str, is_weight: bool) -> Any:
        if "float" not in dtype:
            return self._random.randint(0, 2 if dtype == "bool" else 4, shape).astype(dtype)
        low, high = -1.0, 1.0
        if name in self._biases:
            low, high = -0.25, 0.25
        elif is_weight and len(shape) < 2:  # it may be a variance
            low, high = 0.25, 0.75
        elif is_weight:  # keeps values near 1, however deep the network
            high = math.sqrt(3 * shape[0] / math.prod(shape))
            low = -high
        return self._random.uniform(low, high, shape).astype(dtype)


def _biases(model: Model) -> Iterator[str]:
    """The variables that a layer adds, or that a batch norm shifts by."""
    for step in model.steps:
        shifts = step.op in vocabulary.WEIGHTED or step.op == "batch_norm"
        yield from (ref.step.node.name for ref in step.inputs[2:4] if shifts)


def _twins(pairing: Pairing) -> tuple[dict[str, str], dict[str, str]]:
    """For each side, the name on the other side of each variable that is the same there."""
    pairs: list[tuple[Step, Step]] = [pair for pair in pairing.pairs() if pair[0].op == VARIABLE]
    names = [(old.node.name, new.node.name) for old, new in pairs]
    if pairing.old.compiled:
        old, new = ({s.node.name for s in v.weights if s.op == VARIABLE} for v in pairing.views)
        names += ((name, name) for name in old & new if not roles.BOUND_BY_RELAY.fullmatch(name))
    return dict(names), {new: old for old, new in names}
