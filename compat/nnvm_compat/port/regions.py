"""Decides what is ported. Symbols and Relay expressions cannot mix, so code that shares them goes
together; a function that serves both sides is kept twice.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

import libcst as cst

from nnvm_compat.port import templates
from nnvm_compat.port import values as v
from nnvm_compat.port.flow import Flow
from nnvm_compat.port.uses import File, Use
from nnvm_compat.port.values import Function, Unit

COPY_SUFFIX = "_nnvm"
_SHARED = v.CARRIED | {v.EXECUTOR}


def describe(unit: Unit) -> str:
    if isinstance(unit.node, cst.FunctionDef | cst.ClassDef):
        return unit.node.name.value
    line = unit.node.with_changes(leading_lines=[])
    text = templates.code(line).strip().partition("\n")[0].partition("#")[0].strip()
    return f"`{text}`" if len(text) <= 40 and text.isascii() else "top-level code"


class Regions:
    def __init__(self, flow: Flow, files: Sequence[File], fixers: Collection[str]) -> None:
        self._flow = flow
        self._together: dict[Unit, set[Unit]] = defaultdict(set)
        self._callers: dict[Unit, set[Unit]] = defaultdict(set)
        # The names by which a unit calls functions that can be kept twice.
        self.calls: dict[Unit, dict[cst.CSTNode, Unit]] = defaultdict(dict)
        self.tied: dict[Unit, list[Use]] = defaultdict(list)
        for file in files:
            self._link(file)
        for unit, functions in flow.needs.items():
            self._join(unit, [f.unit for f in functions if flow.heap.carried(v.only(f), _SHARED)])
        self.held: dict[Unit, Unit] = {}  # each with the unit whose own use keeps it on the shim
        self.copied: set[Unit] = set()
        skipped = {"nnvm"}.difference(fixers)
        self._decide(
            [
                u
                for u, uses in self.tied.items()
                if any(x.reason or x.fixer in skipped for x in uses)
            ]
        )

    def _join(self, unit: Unit, others: Collection[Unit]) -> None:
        for other in others:
            self._together[unit].add(other)
            self._together[other].add(unit)

    def _link(self, file: File) -> None:
        flow, numbered = self._flow, dict[str, Unit]()
        for use in file.uses:
            if use.tied:
                self.tied[file.unit(use.node)].append(use)
            if use.numbered:
                self._join(
                    file.unit(use.node), [numbered.setdefault(use.numbered, file.unit(use.node))]
                )
        for node in file.nodes:
            key, value = flow.origins.get(node), flow[node]
            if key not in flow.writers or key in flow.imported or isinstance(node, cst.ImportAlias):
                continue
            functions = [atom for atom in value if isinstance(atom, Function)]
            configured = functions and any(
                n.endswith("build_config") for n in file.enclosing_calls(node)
            )
            if not (configured or flow.heap.carried(value, _SHARED)):
                continue
            unit = file.unit(node)
            if len(value) == len(functions) == 1 and self._can_copy(functions[0], key):
                if not isinstance(file.parents[node], cst.ImportAlias):
                    self.calls[unit][node] = functions[0].unit
                    self._callers[functions[0].unit].add(unit)
            elif len(value) == len(functions):
                named = [function.unit for function in functions]
                importing = isinstance(file.parents[node], cst.ImportAlias)
                writers = [w for w in flow.writers[key] if not _imports(w)]
                self._join(unit, [] if importing else [*named, *writers])
            else:
                self._join(unit, flow.writers[key])

    def _can_copy(self, function: Function, key: tuple[object, str]) -> bool:
        node, module = function.node, self._flow.modules[function.unit.source]
        if not isinstance(node, cst.FunctionDef) or node not in function.unit.source.tree.body:
            return False
        name, others = node.name.value, self._flow.writers[key] - {function.unit}
        taken = (module, name + COPY_SUFFIX) in self._flow.heap.cells
        return not (node.decorators or name.startswith("test") or taken) and all(
            map(_imports, others)
        )

    def _decide(self, causes: Collection[Unit]) -> None:
        pending = [(unit, unit) for unit in causes]
        while pending:
            for unit, cause in pending:
                if unit not in self.held:
                    self.held[unit] = cause
                    neighbours = self._together[unit] | self._callers[unit]
                    pending += [(other, cause) for other in sorted(neighbours, key=describe)]
            self.copied, pending = self._called_from_the_shim()

    def _called_from_the_shim(self) -> tuple[set[Unit], list[tuple[Unit, Unit]]]:
        """The functions to keep twice, and those that must stay as they are."""
        wanted, queue = dict[Unit, Unit](), list(self.held.items())
        for caller, cause in queue:
            for callee in self.calls[caller].values():
                if callee not in self.held and callee not in wanted:
                    wanted[callee] = cause
                    queue.append((callee, cause))
        staying = [
            (unit, cause)
            for unit, cause in wanted.items()
            if self._together[unit] - {unit} or self._callers[unit] - {unit} <= self.held.keys()
        ]
        return {unit for unit in wanted if self._changes(unit)}, staying

    def _changes(self, unit: Unit) -> bool:
        reached = [unit]
        for current in reached:
            reached += set(self.calls[current].values()).difference(reached)
        return any(self.tied[current] for current in reached)


def _imports(unit: Unit) -> bool:
    body = unit.node.body if isinstance(unit.node, cst.SimpleStatementLine) else [unit.node]
    return all(isinstance(statement, cst.Import | cst.ImportFrom) for statement in body)
