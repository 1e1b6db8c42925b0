"""A ported file's imports: adding Relay's, dropping NNVM's, moving what the shim still needs."""

import re
from collections import defaultdict
from typing import Any

import libcst as cst

from nnvm_compat.port import templates
from nnvm_compat.port import values as v
from nnvm_compat.port.bundle import HELPER
from nnvm_compat.port.plan import Plan
from nnvm_compat.port.regions import COPY_SUFFIX
from nnvm_compat.port.uses import File, chain

_USUAL_NAMES = {"numpy": "np"}
_IMPORTS = (cst.Import, cst.ImportFrom)


def is_main_block(node: cst.CSTNode) -> bool:
    test = templates.code(node.test) if isinstance(node, cst.If) else ""
    return bool(re.fullmatch(r"""__name__\s*==\s*['"]__main__['"]""", test))


class Imports:
    def __init__(self, plan: Plan, file: File, helper_import: str) -> None:
        self._plan, self._file, self._helper_import = plan, file, helper_import
        self.removed: set[cst.CSTNode] = set()
        self.moved: dict[cst.CSTNode, list[str]] = defaultdict(list)  # into each function
        self.added: dict[str, str] = {}  # each new import statement, by the module it is for
        self._names: dict[str, str] = {}
        kept = self._drop_or_move()
        flow, body = plan.flow, file.source.tree.body
        gone = {flow.origins[n][1] for n in self.removed if n in flow.origins} - kept
        cells = (key for key in flow.heap.cells if isinstance(key, tuple) and len(key) == 2)
        own = [(s, name) for s, name in cells if isinstance(s, v.Scope) and s.source is file.source]
        self._shadowed = {name for scope, name in own if (scope, name) not in flow.imported}
        self._meanings: dict[str, v.Value] = defaultdict(frozenset)
        for key in own:
            self._meanings[key[1]] |= (
                flow.heap[key] | {v.OTHER} if key[1] in self._shadowed else flow.heap[key]
            )
        self._taken = {name for _, name in own} - (gone - self._shadowed)
        changed = [u.node for u in file.uses if plan.applies(u) or u in plan.bindings]
        tops = {list(file.ancestors(node))[-1] for node in changed}
        # New imports go where the first old one was, so after any change to sys.path.
        self.position = next((i for i, top in enumerate(body) if top in tops), 0)
        if body and not _imports_in(body[self.position]):
            earlier = [i for i in range(self.position) if _imports_in(body[i])]
            self.position = earlier[-1] + 1 if earlier else self.position
        self.end = self.position
        while self.end < len(body) and _imports_in(body[self.end]):
            self.end += 1
        for statement in body[: self.end]:
            for alias in _imports_in(statement):
                found, name = v.refs(flow[alias]), flow.origins.get(alias, (None, ""))[1]
                if getattr(alias, "evaluated_name", "") == HELPER:
                    self._names[HELPER] = name
                elif len(found) == 1 and alias not in self.removed and name not in self._shadowed:
                    self._names.setdefault(found[0], name)
        for node in self.removed:  # `import tvm.module` also gave the script `tvm`
            if isinstance(node, cst.ImportAlias) and flow.origins[node][1] == "tvm":
                self.name("tvm")

    def _drop_or_move(self) -> set[str]:
        """Returns the names that old imports still bind."""
        plan, file, kept = self._plan, self._file, set()
        regions = plan.regions
        gains = any(
            unit.source is file.source
            and unit not in regions.held
            and (regions.tied[unit] or regions.links.calls[unit])
            for unit in plan.flow.units.values()
        )
        for use in (use for use in file.uses if use in plan.bindings):
            readers = plan.readers[plan.bindings[use]]
            if plan.applies(use):
                self.removed.add(use.node)
                continue
            kept.add(plan.bindings[use][1])
            homes = [self._home(reader, node) for reader, node in readers]
            top_level = len(list(file.ancestors(use.node))) == 3 and isinstance(
                use.node, cst.ImportAlias
            )
            # With these inside the functions that need them, the rest runs without NNVM.
            if gains and top_level and homes and all(homes) and use.fixer in plan.fixers:
                self.removed.add(use.node)
                statement: Any = file.parents[use.node]
                alias = use.node.with_changes(comma=cst.MaybeSentinel.DEFAULT)
                bare = {"lpar": None, "rpar": None} if isinstance(statement, cst.ImportFrom) else {}
                line = statement.with_changes(
                    names=[alias], semicolon=cst.MaybeSentinel.DEFAULT, **bare
                )
                for home in dict.fromkeys(filter(None, homes)):
                    self.moved[home].append(templates.code(line))
        return kept

    def _home(self, reader: File, node: cst.CSTNode) -> cst.CSTNode | None:
        unit: Any = reader.unit(node).node
        fits = reader is self._file and (isinstance(unit, cst.FunctionDef) or is_main_block(unit))
        inside = (
            fits
            and isinstance(unit.body, cst.IndentedBlock)
            and unit.body in reader.ancestors(node)
        )
        return unit if inside else None

    def fresh(self, wanted: str, *others: str) -> str:
        numbered = (f"{wanted}{number}" for number in range(2, len(self._taken) + 3))
        name = next(name for name in (wanted, *others, *numbered) if name not in self._taken)
        self._taken.add(name)
        return name

    def name(self, dotted: str) -> str:
        """What the file calls a module or a module's member, importing it if need be."""
        if dotted in self._names:
            return self._names[dotted]
        package, _, last = dotted.rpartition(".")
        usual = _USUAL_NAMES.get(dotted, last)
        same = self._meanings[usual] == {v.Ref(dotted)}
        name = self._names[dotted] = (
            usual if same or dotted == HELPER else self.fresh(usual, f"tvm_{last}")
        )
        line = f"from {package} import {last}" if package else f"import {dotted}"
        self.added[dotted] = (
            self._helper_import if dotted == HELPER else line + f" as {name}" * (name != last)
        )
        return name

    def require(self, module: str) -> None:
        self.added.setdefault(f"{module}.", f"import {module}")

    def statements(self) -> list[str]:
        plain = sorted(line for key, line in self.added.items() if key != HELPER and line[0] == "i")
        members: dict[str, list[str]] = defaultdict(list)
        for line in sorted(line for key, line in self.added.items() if key != HELPER):
            package, _, member = line.partition(" import ")
            members[package] += [member] * bool(member)
        merged = [f"{start} import {', '.join(found)}" for start, found in members.items() if found]
        return [*plain, *merged, *filter(None, [self.added.get(HELPER)])]

    def copies_wanted(self, alias: cst.ImportAlias) -> bool:
        """Whether code on the shim calls this imported function, which is being kept twice."""
        flow, regions = self._plan.flow, self._plan.regions
        return bool(regions.copied) and any(
            callee in regions.copied
            and flow.origins.get(chain(node)[-1]) == flow.origins.get(alias)
            and isinstance(node, cst.Name)
            for unit, calls in regions.links.calls.items()
            if unit in regions.held or unit in regions.copied
            for node, callee in calls.items()
        )

    def edit(self, original: Any, updated: Any) -> Any:
        """An import statement without what is removed; None if nothing is left."""
        if isinstance(original.names, cst.ImportStar):
            return None if original in self.removed else updated
        aliases = []
        for old, alias in zip(original.names, updated.names, strict=True):
            aliases += [alias] * (old not in self.removed)
            if self.copies_wanted(old):
                asname = old.asname and cst.AsName(cst.Name(old.evaluated_alias + COPY_SUFFIX))
                aliases.append(cst.ImportAlias(cst.Name(old.evaluated_name + COPY_SUFFIX), asname))
        if not aliases or aliases == list(updated.names):
            return updated if aliases else None
        aliases[-1] = aliases[-1].with_changes(comma=updated.names[-1].comma)
        if len(aliases) > 1 and aliases[-2] is updated.names[-1]:
            aliases[-2] = aliases[-2].with_changes(comma=cst.MaybeSentinel.DEFAULT)
        return updated.with_changes(names=aliases)


def _imports_in(statement: cst.CSTNode) -> list[Any]:
    body = statement.body if isinstance(statement, cst.SimpleStatementLine) else []
    found = [small.names for small in body if isinstance(small, _IMPORTS)]
    return [
        name
        for group in found
        for name in ([group] if isinstance(group, cst.ImportStar) else group)
    ]
