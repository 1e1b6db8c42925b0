"""`nnvm-compat port`."""

from __future__ import annotations

import collections
import difflib
import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnvm_compat import NNVMError, files
from nnvm_compat.cli import _report
from nnvm_compat.cli._report import counted, say

if TYPE_CHECKING:
    from nnvm_compat.port.project import Progress, Report

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_RULES = "nnvm, runtime, tvm, topi, numpy"


def _fixers(only: Sequence[str], skip: Sequence[str]) -> set[str]:
    from nnvm_compat.port.plan import FIXERS

    wanted, unwanted = (set(",".join(given).replace(",", " ").split()) for given in (only, skip))
    for name in sorted((wanted | unwanted) - set(FIXERS)):
        raise NNVMError(f"there is no group of rules named {name!r}; expected any of {_RULES}")
    return (wanted or set(FIXERS)) - unwanted


def _preview(report: Report) -> None:
    for path, content in report.after.items():
        if path not in report.before:
            say(f"New file: {path} ({counted(len(content.splitlines()), 'line')})")
            continue
        old, new = (
            text.decode(errors="replace").splitlines() for text in (report.before[path], content)
        )
        for line in difflib.unified_diff(old, new, str(path), f"{path} (ported)", lineterm=""):
            say(line, _DIFF_COLOURS.get(line[:1]))


def _write(paths: Sequence[Path], report: Report, output: Path | None, in_place: bool) -> None:
    from nnvm_compat.port import mirror

    if output:
        mirror.write(paths, report.after, output)
    elif in_place:
        for path in report.after.keys() & report.before.keys():
            if files.read_bytes(path) != report.before[path]:
                raise NNVMError(f"{path} changed while it was being ported; nothing was written")
        files.write_atomically(report.after)


def _verify(
    paths: Sequence[Path], report: Report, output: Path | None, arguments: str, progress: Progress
) -> dict[str, tuple[str, str]]:
    """The tests run on a copy, so that --write need not touch anything if they break."""
    from nnvm_compat.port import mirror, verify

    try:
        options = shlex.split(arguments)
    except ValueError as error:
        raise NNVMError(f"--pytest-args: {error}") from None
    base = mirror.common_folder(paths)
    tests = [mirror.relative(path, base) for path in paths]
    progress("Testing before", 0, 2)
    earlier = verify.before(verify.Suite(base, tests, options))
    progress("Testing after", 1, 2)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(os.path.abspath(output or Path(scratch, base.name)))
        mirror.write(paths, report.after, copy)
        # Files named one by one may import neighbours that were not copied.
        neighbours = [base / test.parent for test in tests if (base / test).is_file()]
        return verify.after(verify.Suite(copy, tests, options, neighbours), earlier)


def _print_states(states: dict[str, tuple[str, str]]) -> None:
    from nnvm_compat.port import verify

    colours = {verify.PORTED: "green", verify.ON_SHIM: "yellow", verify.BROKEN: "red"}
    for name, (state, detail) in states.items():
        say(f"{state:<14} {name}{f'  ({detail})' if detail else ''}", colours.get(state))
    counts = collections.Counter(state for state, _ in states.values())
    parts = ", ".join(f"{state}: {counts[state]}" for state in verify.STATES)
    say(f"{counted(len(states), 'test')} ({parts}). Those ported pass with nnvm unavailable.")


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write a full copy here.")
@click.option("--write", is_flag=True, help="Change the files in place.")
@click.option("--check", is_flag=True, help="Write nothing; exit with 1 if a file would change.")
@click.option("--only", multiple=True, metavar="RULES", help=f"Apply only these of: {_RULES}.")
@click.option("--skip", multiple=True, metavar="RULES", help="Apply all but these.")
@click.option("--verify", is_flag=True, help="Run the tests before and after, with pytest.")
@click.option("--pytest-args", default="", metavar="TEXT", help="More arguments for --verify.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.pass_context
def port(
    context: click.Context,
    paths: tuple[Path, ...],
    output: Path | None,
    write: bool,
    check: bool,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    verify: bool,
    pytest_args: str,
    as_json: bool,
) -> None:
    """Rewrite scripts and notebooks into plain Relay. Without -o or --write, show the changes."""
    from nnvm_compat.port import mirror, project

    if bool(output) + write + check > 1:
        raise NNVMError("-o, --write and --check exclude each other")
    if output:
        mirror.refuse_nesting(paths, output)
    with _report.progress_bar() as progress:
        report = project.port(paths, _fixers(only, skip), progress)
        states = _verify(paths, report, output, pytest_args, progress) if verify else {}
    broken = any(state == "broken" for state, _ in states.values())
    written = bool(output) or (write and not broken)
    if written and not (verify and output):
        _write(paths, report, output, write)
    if as_json:
        changed = [{"path": str(p), "ported": report.ported.get(p, 0)} for p in report.after]
        tests = [{"test": k, "state": state, "detail": why} for k, (state, why) in states.items()]
        _report.print_json(
            report, changed=changed, written=written, **{"tests": tests} if verify else {}
        )
    else:
        did = "Ported" if written else "Would port"
        if not (written or check or verify):
            _preview(report)
        for path in report.after if written or check else ():
            shown = output / mirror.relative(path, mirror.common_folder(paths)) if output else path
            say(f"{'Wrote' if written else 'Would write'} {shown}")
        _report.print_findings(report, [f for f in report.findings if not f.follows])
        uses, changed_files = sum(report.ported.values()), counted(len(report.after), "file")
        say(f"{did} {counted(uses, 'use')}, changing {changed_files}.")
        say(f"Left: {_report.total_line(report)}")
        if verify:
            _print_states(states)
        if report.after and not (written or check):
            say(
                "Nothing was written"
                + (", as tests broke." if write else "; use -o DIR or --write.")
            )
    context.exit(int(broken or (check and bool(report.after))))
