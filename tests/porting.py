"""Helpers for the tests of `check`, `convert` and `port`."""

import gzip
import importlib.util
import json
import textwrap

from click.testing import CliRunner

from nnvm_compat.cli.main import main
from support import ROOT

_CONFORMANCE = ROOT / "tests/legacy/conformance"
CASES = list(
    map(json.loads, gzip.decompress((_CONFORMANCE / "cases.jsonl.gz").read_bytes()).splitlines())
)


def load_module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


replay = load_module(_CONFORMANCE / "replay.py")


def recorded(probe):
    """The cases that NNVM answered, not refused, for a probe."""
    return [c for c in CASES if probe in c["expect"] and not replay.refused(c["expect"][probe])]


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def write(folder, **sources):
    """A script for each keyword. A double underscore in its name separates folders."""
    for name, source in sources.items():
        path = folder / f"{name.replace('__', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
    return folder
