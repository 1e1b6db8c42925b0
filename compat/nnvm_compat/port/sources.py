"""Finding users' scripts and notebooks, parsing them, and writing them back as they were stored."""

import bisect
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import libcst as cst

from nnvm_compat import files
from nnvm_compat.errors import NNVMError

SUFFIXES = (".py", ".ipynb")
CELL_BREAK = "__next_cell__"
_MAGIC = "__magic__  #"
_MAGIC_LINE = re.compile(r"^([ \t]*)((?:[\w, ]+= *)?[%!][A-Za-z%./~].*|[\w.]+\?\??)$", re.M)
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


def _is_users_own(folder: Path) -> bool:
    environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (folder.name.startswith(".") or folder.name in _NOT_SOURCE or environment)


def walk(root: Path, everything: bool = False) -> Iterator[Path]:
    """Files and links below a folder. Without `everything`, only the user's own source files."""

    def fail(error: OSError) -> None:
        raise NNVMError(f"{error.filename}: {error.strerror}")

    for folder, names, found in os.walk(root, onerror=fail):
        linked = [name for name in names if Path(folder, name).is_symlink()]
        names[:] = sorted(n for n in names if everything or _is_users_own(Path(folder, n)))
        for path in (Path(folder, name) for name in sorted([*found, *linked])):
            if everything or (path.suffix.lower() in SUFFIXES and path.is_file()):
                yield path


def find(paths: Sequence[Path]) -> dict[Path, bytes]:
    """The content of each script and notebook, once however many paths lead to it."""
    found: dict[Path, Path] = {}
    for given in paths:
        if not (given.is_dir() or given.is_file()):
            raise NNVMError(f"{given}: no such file or folder")
        for path in walk(given) if given.is_dir() else [given]:
            if path.resolve() not in found or found[path.resolve()].is_symlink():
                found[path.resolve()] = path
    return {path: files.read_bytes(path) for path in found.values()}


@dataclass(eq=False)
class Source:
    """A script, or a notebook's code cells as one module."""

    path: Path
    content: bytes
    tree: cst.Module = field(init=False)

    def __post_init__(self) -> None:
        try:
            self.tree = self._parse()
            if self.render(self.tree.visit(cst.CSTTransformer())) != self.content:
                raise NNVMError("it cannot be written back byte for byte")
        except cst.ParserSyntaxError as error:
            raise NNVMError(
                f"not Python 3: {self.place(error.raw_line)}: {_cause(error)}"
            ) from None
        except (SyntaxError, UnicodeError, LookupError, cst.CSTValidationError) as error:
            raise NNVMError(f"not Python 3: {error}") from None
        except RecursionError:
            raise NNVMError("it is nested too deeply to parse") from None

    def _parse(self) -> cst.Module:
        return cst.parse_module(self.content)

    def render(self, tree: cst.Module) -> bytes:
        return tree.bytes

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell, counted from 1, and the line within it."""
        return None, line

    def place(self, line: int) -> str:
        cell, line = self.locate(line)
        return f"line {line}" if cell is None else f"cell {cell}, line {line}"


def _cause(error: cst.ParserSyntaxError) -> str:
    return re.sub(
        r"^parser error: (error at \d+:\d+: )?| at byte range .*", "", error.message
    ).partition("\n")[0][:80]


class Notebook(Source):
    def _parse(self) -> cst.Module:
        self._encoding = json.detect_encoding(self.content)
        self._text = self.content.decode(self._encoding)
        try:
            document = json.loads(self._text)
            self._cells = {
                number: "".join(cell["source"])
                for number, cell in enumerate(document["cells"], 1)
                if cell["cell_type"] == "code" and _is_python("".join(cell["source"]))
            }
        except (ValueError, KeyError, TypeError) as error:
            raise NNVMError(f"not a notebook of format 4: {error!r}") from None
        masked = [_MAGIC_LINE.sub(rf"\1{_MAGIC}\2", text) for text in self._cells.values()]
        self._starts = [1]
        for text in masked:
            self._starts.append(self._starts[-1] + text.count("\n") + 2)
        return cst.parse_module("".join(f"{text}\n{CELL_BREAK}\n" for text in masked))

    def locate(self, line: int) -> tuple[int | None, int]:
        position = min(bisect.bisect_right(self._starts, line), len(self._cells)) - 1
        return list(self._cells)[position], line - self._starts[position] + 1

    def render(self, tree: cst.Module) -> bytes:
        parts = re.split(rf"\n?^{CELL_BREAK}\r?\n", tree.code.replace(_MAGIC, ""), flags=re.M)
        cells = dict(zip(self._cells, parts, strict=False))
        if cells == self._cells:
            return self.content
        document = json.loads(self._text)
        for number, text in cells.items():
            cell = document["cells"][number - 1]
            if text != self._cells[number]:
                as_lines = isinstance(cell["source"], list)
                cell["source"] = re.findall(r"[^\n]*\n|[^\n]+", text) if as_lines else text
        return self._like_the_original(document)

    def _like_the_original(self, document: Any) -> bytes:
        indent = re.match(r"\s*\{\r?\n([ \t]*)", self._text)
        escaped = self._text.isascii()
        text = json.dumps(document, indent=indent and indent[1], ensure_ascii=escaped)
        text = text.replace("\n", "\r\n") if "\r\n" in self._text else text
        return (text + self._text[len(self._text.rstrip()) :]).encode(self._encoding)


def _is_python(cell: str) -> bool:
    return not cell.lstrip().startswith("%%") or cell.lstrip().startswith(_PYTHON_CELL_MAGICS)


def parse(path: Path, content: bytes) -> Source:
    return (Notebook if path.suffix.lower() == ".ipynb" else Source)(path, content)
