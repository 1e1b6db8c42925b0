"""Writing a port: over the files, or into a copy of everything that was named."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnvm_compat import files
from nnvm_compat.errors import NNVMError
from nnvm_compat.port import sources

_LEFT_OUT = {".git", "__pycache__"}


def common_folder(paths: Sequence[Path]) -> Path:
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in paths]
    return Path(os.path.commonpath(folders))


def relative(path: Path, base: Path) -> Path:
    return Path(os.path.abspath(path)).relative_to(base)


def refuse_nesting(paths: Sequence[Path], output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise NNVMError(f"{output} is a file; -o takes a folder")
    for path in paths:
        copy = output / relative(path, common_folder(paths))
        if copy.resolve() == path.resolve() or output.resolve().is_relative_to(path.resolve()):
            raise NNVMError(
                f"{output} is, or is inside, {path}; name another folder, or use --write"
            )


def write(paths: Sequence[Path], changed: Mapping[Path, bytes], output: Path) -> None:
    """A single folder's contents go straight into `output`; several paths keep their names."""
    base = common_folder(paths)
    found = [p for path in paths for p in (sources.walk(path, True) if path.is_dir() else [path])]
    copies = {
        output / relative(p, base): p for p in found if not _LEFT_OUT & {*relative(p, base).parts}
    }
    contents = {output / relative(path, base): content for path, content in changed.items()}
    inputs = {os.path.abspath(path) for path in found}
    for target in (*copies, *contents):
        if os.path.abspath(target) in inputs:
            raise NNVMError(f"{target} is also an input; name another output")
    for target, path in copies.items():
        with files.naming(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # or an old link would be written through
            if path.is_symlink() and target not in contents:
                inside = path.resolve().is_relative_to(base.resolve()) and path not in paths
                near = os.path.relpath(path.resolve(), path.parent.resolve())
                target.symlink_to(near if inside else path.resolve())
            elif path.is_file():
                shutil.copy2(path, target)
    files.write_atomically(contents)
