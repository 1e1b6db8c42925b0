"""Finds every use of something old in a set of sources, and settles which of them port."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import libcst as cst

from nnvm_compat.port import api_rules, names, results, symbol_rules, tvm_rules
from nnvm_compat.port import values as v
from nnvm_compat.port.flow import Flow
from nnvm_compat.port.flow_statements import module_alias
from nnvm_compat.port.placeholders import Declined
from nnvm_compat.port.regions import Links, Regions, describe
from nnvm_compat.port.sources import Source
from nnvm_compat.port.uses import File, Use, chain, constant, descend

FIXERS = ("nnvm", "runtime", "tvm", "topi", "numpy")
_EXPECTING_FAILURE = ("raises", "warns", "assertRaises", "assertRaisesRegex", "assertWarns")

Key = tuple[Any, str]


class Plan:
    def __init__(
        self,
        sources: Sequence[Source],
        fixers: Collection[str] = FIXERS,
        advance: Callable[[], None] = lambda: None,
    ) -> None:
        self.fixers, self.links = fixers, Links()
        self._analyse(Flow(sources, {}, ()), {}, advance)
        if muted := self.regions.suspects():
            kept = {unit: self.regions.tied[unit] for unit in sorted(muted)}
            self._analyse(Flow(sources, self.flow.units, muted), kept, lambda: None)
        for unit, cause in self.regions.held.items():
            own = next(
                (use for use in self.regions.tied[cause] if use.reason and not use.follows), None
            )
            where = "" if cause is unit else f" in {describe(cause)}"
            for use in self.regions.tied[unit]:
                if not use.reason:
                    use.follows = True
                    use.reason = f"it shares Symbols with {own.name}{where}" if own else "skipped"
        self.readers = self._remaining_readers()
        for use, key in self.bindings.items():
            if self.readers[key] and use.supported:
                use.follows, use.reason = True, "code that stays on the shim needs it"

    def _analyse(
        self, flow: Flow, kept: Mapping[v.Unit, list[Use]], advance: Callable[[], None]
    ) -> None:
        """The `kept` units are known to stay on the shim, for the uses given."""
        self.flow = flow
        self.files: list[File] = []
        self.bindings: dict[Use, Key] = {}  # old imports, and the variable that each sets
        for source in flow.modules:
            self.files.append(file := File(source, flow))
            self._find_uses(file)
            file.uses = [use for use in file.uses if not (use.tied and file.unit(use.node) in kept)]
            file.uses += [use for unit in kept if unit.source is source for use in kept[unit]]
            advance()
        self.links.add(flow, self.files)
        self.regions = Regions(self.links, self.files, self.fixers)

    def applies(self, use: Use) -> bool:
        return not use.reason and use.fixer in self.fixers

    def _find_uses(self, file: File) -> None:
        aliased = set()
        for node in file.nodes:
            if isinstance(node, cst.Assign) and (alias := module_alias(self.flow, node)):
                self._add_binding(
                    file, node, v.refs(self.flow[node.value])[0], self.flow.origins[alias]
                )
                aliased |= {node.value, alias}
        for node in file.nodes:
            if node in aliased:
                continue
            if isinstance(node, cst.Import | cst.ImportFrom):
                self._find_imports(file, node)
            elif isinstance(node, cst.SimpleString):
                tvm_rules.inspect_string(file, node)
            spelt = file.imported_names(node)
            if any(map(v.is_nnvm, spelt)):
                self._port_nnvm(file, node, spelt)
            elif len(spelt) == 1:
                tvm_rules.inspect_name(file, node, spelt[0])
            elif old := [name for name in spelt if tvm_rules.is_old(name)]:
                file.add(
                    node,
                    old[0],
                    tvm_rules.fixer_of(old[0]),
                    reason="it is imported in several ways",
                )
            elif isinstance(node, cst.Attribute):
                tvm_rules.inspect_member(file, node)
            symbol_rules.inspect(file, node)
            if isinstance(node, cst.Call):
                self._check_for_expected_errors(file, node)
                self._check_for_an_import_by_name(file, node)
        if all(use.incidental for use in file.uses):
            file.uses.clear()

    def _port_nnvm(self, file: File, node: cst.CSTNode, spelt: list[str]) -> None:
        name = next(filter(v.is_nnvm, spelt))
        use = file.add(node, name, "nnvm", tied=True, consumed=chain(node))
        try:
            if names.root(name) == "nnvm" and not names.exists(name) and not self._extends_nnvm():
                use.supported = False
                raise Declined("NNVM 0.6 has no such name, or the shim lacks it")
            if len(set(map(names.canonical, spelt))) > 1:
                raise Declined("it is imported in several ways")
            api_rules.port(file, use, name)
        except Declined as reason:
            use.reason, use.tied = str(reason), True

    def _extends_nnvm(self) -> bool:
        return "nnvm_compat.ops" in self.flow.mentioned

    def _check_for_expected_errors(self, file: File, call: cst.Call) -> None:
        """Relay refuses other things than NNVM did, later, and with other exceptions."""
        expecting = any(
            n.rpartition(".")[2] in _EXPECTING_FAILURE for n in file.enclosing_calls(call)
        )
        if file.source.path.name.startswith("test") or file.source.path.stem.endswith("_test"):
            blocks = [(node, file.parents[node]) for node in file.ancestors(call)]
            expecting |= any(
                isinstance(t, cst.Try) and t.handlers and t.body is b for b, t in blocks
            )
        kinds = v.SHARED
        involved = [call.func, *chain(call.func)[1:2], *(arg.value for arg in call.args)]
        if expecting and any(self.flow.heap.carried(self.flow[node], kinds) for node in involved):
            reason = "Relay raises other errors, at other times"
            if not any(
                u.reason == reason and file.unit(u.node) is file.unit(call) for u in file.uses
            ):
                file.add(call, "an expected error", "nnvm", tied=True, reason=reason)

    def _check_for_an_import_by_name(self, file: File, call: cst.Call) -> None:
        if call.args and set(v.refs(self.flow[call.func])).intersection(results.IMPORTING):
            name = constant(call.args[0].value)
            if isinstance(name, str) and name[:1].isalpha() and tvm_rules.is_old(name):
                reason = "it is imported by name as the script runs, so its uses cannot be followed"
                file.add(call, f"import {name}", tvm_rules.fixer_of(name), reason=reason)

    def _find_imports(self, file: File, node: cst.Import | cst.ImportFrom) -> None:
        if isinstance(node.names, cst.ImportStar):
            scope = self.flow.modules[file.source]
            for name in v.refs(self.flow[node]):
                self._add_binding(file, node, name, (scope, f"{name}.*"))
            return
        for alias in node.names:
            key = self.flow.origins.get(alias)
            found = (
                [alias.evaluated_name] if isinstance(node, cst.Import) else v.refs(self.flow[alias])
            )
            if key in self.flow.imported and found:
                self._add_binding(file, alias, found[0], key)

    def _add_binding(self, file: File, node: cst.CSTNode, name: str, key: Any) -> None:
        if not tvm_rules.is_old(name):
            return
        use = file.add(node, f"import {name}", tvm_rules.fixer_of(name), replacement="(removed)")
        if names.root(name) != "nnvm_compat" and not names.exists(name):
            use.supported, use.replacement = False, ""
            use.reason = "neither TVM 0.19 nor the shim has it"
        if isinstance(node, cst.Assign):
            use.consumed = chain(node.value)
        elif isinstance(node, cst.ImportAlias):
            use.consumed = [node.name]
            if key[1] == "tvm":  # `import tvm.module`: the rest of tvm does not depend on it
                key = (None, name)
        self.bindings[use] = key

    def _remaining_readers(self) -> dict[Key, list[tuple[File, cst.CSTNode]]]:
        """The names that still read each old import once the port is done."""
        gone: set[cst.CSTNode] = set()
        reads = []
        for file in self.files:
            for use in file.uses:
                kept_twice = use.tied and file.unit(use.node) in self.regions.copied
                if self.applies(use) and use not in self.bindings and not kept_twice:
                    gone.update(use.consumed)
            reads += [
                (file, n) for n in file.nodes if n in self.flow.values and n in self.flow.origins
            ]
        repeats = [  # an assignment that is repeated in a test reads its imports there
            (self.flow.origins[node], (file, unit.node.body))
            for file in self.files
            for unit in self.regions.held
            if unit.source is file.source and isinstance(unit.node, cst.FunctionDef)
            for seed in self.regions.repeated(unit)
            for node in descend(seed.node)
            if node in self.flow.origins
        ]
        while True:
            readers: dict[Key, list[tuple[File, cst.CSTNode]]] = defaultdict(list)
            for key, reader in repeats:
                readers[key].append(reader)
            for file, node in reads:
                if node not in gone and not isinstance(node, cst.ImportAlias):
                    readers[self.flow.origins[node]].append((file, node))
            unread = [u for u, key in self.bindings.items() if self.applies(u) and not readers[key]]
            freed = {node for use in unread for node in use.consumed} - gone
            if not freed:
                return readers
            gone |= freed
