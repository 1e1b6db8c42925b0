"""Follows NNVM's objects through a whole project, until what is known of each expression settles.

Variables follow the order of statements. Parameters, fields and containers hold all that any
caller puts there.
"""

import functools
import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

import libcst as cst

from nnvm_compat.port import names
from nnvm_compat.port import values as v
from nnvm_compat.port.flow_expressions import parameters
from nnvm_compat.port.flow_statements import Block
from nnvm_compat.port.results import UNRELATED, Arguments
from nnvm_compat.port.sources import Source
from nnvm_compat.port.values import NOTHING, Class, Function, Kind, Ref, Scope, Unit, Value, only

_WORDS = ("NameManager", "nnvm_compat.ops")


class Flow:
    """What `muted` units pass to other code is left out, so that it cannot hold that code back."""

    def __init__(
        self, sources: Sequence[Source], units: dict[cst.CSTNode, Unit], muted: Collection[Unit]
    ) -> None:
        self.units, self.muted = units, muted
        self.heap = v.Heap()
        self.values: dict[cst.CSTNode, Value] = {}
        self.stored: dict[cst.CSTNode, Value] = {}  # by assignment to an attribute or an item
        self.origins: dict[cst.CSTNode, tuple[Any, str]] = {}  # the cell that a name reads
        self.imported: set[Hashable] = set()  # the cells that imports fill
        self.rebound: set[Hashable] = set()  # the cells that other scopes write to
        self.writers: dict[Hashable, set[Unit]] = defaultdict(set)
        self.needs: dict[Unit, set[Function]] = defaultdict(set)  # called without being named
        self.calls: dict[str, dict[cst.CSTNode, Arguments]] = defaultdict(dict)
        self.functions: dict[cst.CSTNode, Function] = {}
        self.classes: dict[cst.CSTNode, Class] = {}
        self.class_scopes: dict[cst.CSTNode, Scope] = {}
        self.fixtures: dict[str, set[Function]] = defaultdict(set)
        self.modules = {source: Scope(source) for source in sources}
        self._by_path = {_module_path(s.path): scope for s, scope in self.modules.items()}
        self._folders = {path.parent for path in self._by_path}
        self.module = functools.cache(self._find_module)
        self.mentioned = {w for w in _WORDS for source in sources if w.encode() in source.content}
        self._settle()
        self._suppose_callers()
        self._settle()

    def __getitem__(self, node: cst.CSTNode | None) -> Value:
        return self.values.get(node, NOTHING) if node else NOTHING

    def unit(self, source: Source, node: cst.BaseStatement) -> Unit:
        return self.units.setdefault(node, Unit(source, node, len(self.units)))

    def _settle(self) -> None:
        self.heap.grew = True
        while self.heap.grew:
            self.heap.grew = False
            for source, scope in self.modules.items():
                block = Block(self, scope, Unit(source, cst.SimpleStatementLine([]), -1), None)
                for statement in source.tree.body:
                    block.unit = self.unit(source, statement)
                    block.run(statement)
            for function in list(self.functions.values()):
                Block(self, function.scope, function.unit, function).run_function(function)

    def _suppose_callers(self) -> None:
        for function in self.functions.values():
            for param in parameters(function)[1]:
                key = (function, "parameter", param.name.value)
                if not self.heap[key] - {v.NONE} and (function, "called") not in self.heap.cells:
                    self.give(function, param.name.value, only(Kind(v.PARAMETER, key)))

    def give(self, function: Function, name: str, value: Value) -> None:
        self.heap.add((function, "parameter", name), value)
        self.heap.add((function, "arguments"), value)

    def enter(self, function: Function, given: Arguments) -> Value:
        """Pass arguments to a scanned function, and return its result."""
        heap, (positional, named) = self.heap, parameters(function)
        heap.add((function, "called"), NOTHING)
        positional = positional[bool(function.owner) :]
        passed = dict(zip((p.name.value for p in positional), given.positional, strict=False))
        passed |= given.keywords
        keys = heap.keys(given.mapping)
        texts = v.details(keys, v.TEXT) if keys == v.having(keys, v.TEXT) else None
        for param in named[bool(function.owner) :]:
            name = param.name.value
            spread = heap.items(given.mapping) if texts is None or name in texts else NOTHING
            spread |= given.star if param in positional else NOTHING
            self.give(function, name, passed.pop(name, spread))
        params = function.node.params
        if isinstance(params.star_arg, cst.Param):
            rest = given.star.union(*given.positional[len(positional) :])
            self.give(function, params.star_arg.name.value, heap.box(params.star_arg, rest))
        if params.star_kwarg:
            keys -= {Kind(v.TEXT, param.name.value) for param in named}
            keys |= {Kind(v.TEXT, name) for name in passed}
            items = heap.items(given.mapping).union(*passed.values())
            self.give(
                function, params.star_kwarg.name.value, heap.box(params.star_kwarg, items, keys)
            )
        return heap[function, "result"]

    def note_call(self, name: str, node: cst.CSTNode, given: Arguments) -> None:
        operator = names.operator_name(name) if v.is_nnvm(name) else None
        if operator or names.canonical(name) in ("nnvm.symbol.Variable", "nnvm.compiler.build"):
            self.calls[names.canonical(name)][node] = given
            inputs = [
                *given.positional[: None if operator else 1],
                given.keywords.get("data", NOTHING),
            ]
            # A parameter that is used as a Symbol is one.
            for key in (
                v.details(NOTHING.union(*inputs), v.PARAMETER) if "Variable" not in name else ()
            ):
                assert isinstance(key, tuple)
                self.give(key[0], key[2], only(v.SYMBOL))

    def _find_module(self, importer: Source, name: str, level: int = 0) -> Value:
        """A scanned module, found beside the importer or above it, or else an installed one."""
        parts, folders = (
            name.split(".") if name else [],
            list(Path(os.path.abspath(importer.path)).parents),
        )
        if not level and (parts[0] in UNRELATED or v.is_nnvm(name)):
            return only(Ref(name))  # even where a folder of tests has the same name
        for folder in folders[level - 1 : level] if level else folders:
            if found := self._package(folder.joinpath(*parts), importer):
                return found
        elsewhere = [s for p, s in self._by_path.items() if list(p.parts[-len(parts) :]) == parts]
        if len(elsewhere) == 1 and not level and elsewhere[0].source is not importer:
            return only(elsewhere[0])
        return only(Ref("." * level + name))

    def _package(self, path: Path, importer: Source) -> Value:
        if path not in self._by_path and path in self._folders:
            self._by_path[path] = Scope(Source(path / "__init__.py", b""))  # a namespace package
        found = self._by_path.get(path)
        own = found and found.source is importer and importer.path.stem != "__init__"
        return only(found) if found and not own else NOTHING

    def submodule(self, package: Scope, name: str) -> Value:
        return self._package(_module_path(package.source.path) / name, package.source)


def _module_path(path: Path) -> Path:
    return (
        Path(os.path.abspath(path)).parent
        if path.stem == "__init__"
        else Path(os.path.abspath(path)).with_suffix("")
    )
