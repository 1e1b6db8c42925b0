"""The result of a comparison, and its JSON form."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from nnvm_compat.diff.model import OUTPUT, VARIABLE, Model, Node

JSON_VERSION = 1

SAME, CHANGED, ADDED, REMOVED, RECOMPILED = "same", "changed", "added", "removed", "recompiled"


@dataclass(eq=False)
class Difference:
    kind: str
    message: str
    old_node: Node | None = field(default=None, repr=False)
    new_node: Node | None = field(default=None, repr=False)
    changes: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # as (old, new)

    @property
    def old(self) -> str | None:
        """The node's name in the old graph."""
        return self.old_node.name if self.old_node else None

    @property
    def new(self) -> str | None:
        return self.new_node.name if self.new_node else None

    def to_json(self) -> dict[str, Any]:
        changes = {key: {"old": old, "new": new} for key, (old, new) in self.changes.items()}
        names = {"old": self.old, "new": self.new}
        return {"kind": self.kind, **names, "message": self.message, "changes": changes}


@dataclass(eq=False)
class Group:
    """Nodes that compute the same part of the model. Each pair of lists is (old, new)."""

    nodes: tuple[list[Node], list[Node]] = field(default_factory=lambda: ([], []))
    weights: tuple[list[Node], list[Node]] = field(default_factory=lambda: ([], []))
    status: str = SAME

    @property
    def old(self) -> list[str]:
        return [node.name for node in self.nodes[0]]

    @property
    def new(self) -> list[str]:
        return [node.name for node in self.nodes[1]]

    def to_json(self) -> dict[str, Any]:
        old, new = ([node.name for node in nodes] for nodes in self.weights)
        weights = {"old_weights": old, "new_weights": new}
        return {"status": self.status, "old": self.old, "new": self.new, **weights}


@dataclass
class Weights:
    equal: int = 0
    different: int = 0
    not_compared: list[str] = field(default_factory=list)


@dataclass
class Deviation:
    """How far apart two tensors are. The errors are infinite where the shapes differ."""

    max_error: float
    relative_error: float  # over the largest magnitude in either
    agrees: bool


@dataclass
class Run:
    seed: int
    tolerance: float
    outputs: list[Deviation]
    first_divergence: Difference | None = None


@dataclass(eq=False, repr=False)
class Report:
    old: Model
    new: Model
    model: list[Difference]
    compilation: list[Difference] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    complete: bool = True  # false where a compiler has removed attributes
    weights: Weights | None = None
    run: Run | None = None

    @property
    def same_model(self) -> bool:
        return not self.model

    @property
    def verdict(self) -> str:
        if self.model:
            return f"Different models: {counted(len(self.model), 'model difference')}"
        return "No model difference" + ("" if self.complete else " that these files can show")

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}>"

    def to_json(self) -> dict[str, Any]:
        """Plain data, as `--json` prints it."""
        run = None
        if self.run:
            first = self.run.first_divergence
            run = {
                "seed": self.run.seed,
                "tolerance": self.run.tolerance,
                "outputs": [asdict(output) for output in self.run.outputs],
                "first_divergence": first and first.to_json(),
            }
        document = {
            "version": JSON_VERSION,
            "same_model": self.same_model,
            "complete": self.complete,
            "old": summary(self.old),
            "new": summary(self.new),
            "model": [difference.to_json() for difference in self.model],
            "compilation": [difference.to_json() for difference in self.compilation],
            "notes": self.notes,
            "weights": self.weights and asdict(self.weights),
            "run": run,
        }
        return {**_portable(document), "groups": [group.to_json() for group in self.groups]}

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        from nnvm_compat.diff.page import render

        return render(self)


def summary(model: Model) -> dict[str, Any]:
    operators = sum(node.op not in (VARIABLE, OUTPUT) for node in model.nodes)
    return {"source": model.label, "format": model.format, "operators": operators}


def _portable(value: Any) -> Any:
    """JSON has no tuples, infinity or NaN."""
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_portable, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def titled(old: Node | None, new: Node | None) -> str:
    """A pair of nodes in a message: one name, or both where they differ."""
    nodes = [node for node in (old, new) if node]
    names = (node.name if node.op == OUTPUT else f"'{node.name}'" for node in nodes)
    return " / ".join(dict.fromkeys(names))
