"""Checking and porting a set of files."""

import ast
import os
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nnvm_compat import files
from nnvm_compat.errors import NNVMError
from nnvm_compat.port import bundle, sources
from nnvm_compat.port.bundle import HELPER
from nnvm_compat.port.plan import FIXERS, Plan
from nnvm_compat.port.rewrite import MARK, Rewriter
from nnvm_compat.port.sources import Source
from nnvm_compat.port.uses import PORTS

Progress = Callable[[str, int, int], None]  # the step, and how many of how many files are done

_MENTIONS = re.compile(
    rb"nnvm|tvm|topi|vta|\b(np|numpy)\.(int|float_?|object|str|complex|product|alltrue|Inf|NaN|infty|math)\b"
)
_MOST_ROUNDS = 6


@dataclass(frozen=True)
class Finding:
    path: Path
    cell: int | None
    line: int
    column: int
    name: str
    status: str
    replacement: str
    reason: str
    follows: bool  # it stays only because of another use


@dataclass
class Report:
    scanned: int
    findings: list[Finding] = field(default_factory=list)  # after a port, what is left
    unreadable: dict[Path, str] = field(default_factory=dict)
    ported: dict[Path, int] = field(default_factory=dict)  # how many uses, in each file
    before: dict[Path, bytes] = field(default_factory=dict)
    after: dict[Path, bytes] = field(default_factory=dict)  # the files that change, or are new


def _silent(step: str, done: int, total: int) -> None:
    pass


def _relevant(contents: Mapping[Path, bytes]) -> set[Path]:
    """The files that name something old, and all that import them or that they import."""
    plain = {path: content.replace(b"\0", b"") for path, content in contents.items()}
    imports = {
        path: set(
            re.findall(rb"\w+", b" ".join(re.findall(rb"\b(?:import|from) (?:\([^)]*|.*)", text)))
        )
        for path, text in plain.items()
    }
    stems = {
        p: os.fsencode(p.absolute().parent.name if p.stem == "__init__" else p.stem) for p in plain
    }
    chosen = {path for path, text in plain.items() if _MENTIONS.search(text)}
    while True:
        used, offered = (
            set[bytes]().union(*map(imports.__getitem__, chosen)),
            {stems[p] for p in chosen},
        )
        more = {
            path
            for path in plain.keys() - chosen
            if stems[path] in used or imports[path] & offered or b"conftest" in offered
        }
        if not more:
            return chosen
        chosen |= more


def _is_helper(path: Path, content: bytes) -> bool:
    return path.name == f"{HELPER}.py" and content.startswith(bundle.HELPER_HEAD[:40].encode())


def _read(paths: Sequence[Path], progress: Progress) -> tuple[Report, list[Source]]:
    contents = {p: text for p, text in sources.find(paths).items() if not _is_helper(p, text)}
    report, relevant, parsed = Report(len(contents), before=contents), _relevant(contents), []
    for done, (path, content) in enumerate(contents.items()):
        progress("Reading", done, len(contents))
        try:
            if path in relevant:
                parsed.append(sources.parse(path, content))
            elif not _is_plain_python(content):
                sources.parse(path, content)
        except NNVMError as error:
            report.unreadable[path] = str(error)
    return report, parsed


def _is_plain_python(content: bytes) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return content.lstrip()[:1] != b"{" and bool(ast.parse(content))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _plan(parsed: Sequence[Source], fixers: Collection[str], step: str, progress: Progress) -> Plan:
    counter = iter(range(1, len(parsed) + 1))
    progress(step, 0, len(parsed))
    return Plan(parsed, fixers, lambda: progress(step, next(counter), len(parsed)))


def _findings(plan: Plan) -> list[Finding]:
    found = []
    for file in plan.files:
        starts = {use: file.positions[use.node].start for use in file.uses}
        for use in sorted(file.uses, key=lambda use: (starts[use].line, starts[use].column)):
            place = (*file.source.locate(starts[use].line), starts[use].column + 1)
            replacement = "" if use in plan.bindings and use.reason else use.replacement
            found.append(
                Finding(
                    file.source.path,
                    *place,
                    use.name,
                    use.status,
                    replacement,
                    use.reason,
                    use.follows,
                )
            )
    return found


def check(paths: Sequence[Path], progress: Progress = _silent) -> Report:
    report, parsed = _read(paths, progress)
    report.findings = _findings(_plan(parsed, FIXERS, "Scanning", progress))
    return report


def port(
    paths: Sequence[Path], fixers: Collection[str] = FIXERS, progress: Progress = _silent
) -> Report:
    """Work out the port; nothing is written. It is repeated on its own output until that stays."""
    report, parsed = _read(paths, progress)
    homes = {source.path: _helper_home(source, paths) for source in parsed}
    first: list[Finding] = []
    for round_number in range(_MOST_ROUNDS):
        plan = _plan(parsed, fixers, "Rescanning" if round_number else "Porting", progress)
        first = first if round_number else _findings(plan)
        rewritten = []
        for file in plan.files:
            source = file.source
            if file.uses or plan.regions.copied or MARK in file.text:
                tree = source.tree.visit(Rewriter(plan, file, homes[source.path][1]))
                if (content := source.render(tree)) != source.content:
                    with files.naming(f"{source.path}: the ported code is not valid"):
                        source = sources.parse(source.path, content)
            rewritten.append(source)
        if rewritten == parsed:
            break
        parsed = rewritten
    else:
        raise NNVMError("the port does not settle; nothing was written")
    if set(fixers) != set(FIXERS):
        plan = _plan(parsed, FIXERS, "Rescanning", progress)
    report.findings = _findings(plan)
    report.after = {s.path: s.content for s in parsed if s.content != report.before[s.path]}
    for sign, findings in ((1, first), (-1, report.findings)):
        for finding in findings:
            if finding.status == PORTS and finding.path in report.after:
                report.ported[finding.path] = report.ported.get(finding.path, 0) + sign
    _add_helpers(report, {s: homes[s.path][0] for s in parsed})
    return report


def _helper_home(source: Source, paths: Sequence[Path]) -> tuple[Path, str]:
    """The folder for the helper module, and the statement that imports it from there."""
    folder, plain = source.path.parent, f"import {HELPER}"
    if not (folder / "__init__.py").exists() or isinstance(source, sources.Notebook):
        return folder, plain
    if not re.search(rb"^\s*(def|class) ", source.content, re.M) or b"__main__" in source.content:
        either = f"if __package__:\n    from . import {HELPER}\nelse:\n    {plain}"
        return folder, either  # it may be run as a script
    dots = "."
    while (
        folder not in paths
        and source.path not in paths
        and (folder.parent / "__init__.py").exists()
    ):
        folder, dots = folder.parent, dots + "."
    return folder, f"from {dots} import {HELPER}"


def _add_helpers(report: Report, homes: Mapping[Source, Path]) -> None:
    """Every copy holds the same functions, since Python loads only the first that it finds."""
    wanted, targets = set(), set()
    for source, folder in homes.items():
        if used := re.findall(rf"\b{HELPER}\.(\w+)", source.tree.code):
            wanted.update(used)
            targets.add(folder / f"{HELPER}.py")
    for path in filter(Path.exists, targets):
        report.before[path] = content = files.read_bytes(path)
        if not _is_helper(path, content):
            raise NNVMError(f"{path}: the helper module needs this name; rename the file")
        wanted.update(re.findall(r"^def (\w+)", content.decode(errors="replace"), re.M))
    content = bundle.helper_source(wanted).encode()
    for path in sorted(targets):
        defined = re.findall(rb"^def (\w+)", report.before.get(path, b""), re.M)
        if not set(defined) >= set(re.findall(rb"^def (\w+)", content, re.M)):
            report.after[path] = content
