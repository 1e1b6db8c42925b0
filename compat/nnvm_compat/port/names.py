"""Dotted names in NNVM, TVM and TOPI: their one spelling, and whether they exist."""

import functools
import importlib
import importlib.machinery
import re
import sys
import warnings
from pathlib import Path
from types import ModuleType

from nnvm_compat.ops import OPERATORS
from nnvm_compat.restore import table
from nnvm_compat.toolchain import require

_SYNONYMS = {
    "nnvm.sym": "nnvm.symbol",
    "nnvm._symbol_internal": "nnvm.symbol",
    "nnvm.symbol._internal": "nnvm.symbol",
    "nnvm.symbol.contrib": "nnvm.contrib",
    "nnvm.compiler.build_module": "nnvm.compiler",
    "nnvm.compiler.param_dict": "nnvm.compiler",
    "nnvm.testing.config": "nnvm.testing",
    "nnvm.testing.utils": "nnvm.testing",
    "nnvm.testing.check_computation": "nnvm.testing",
    **{f"nnvm.frontend.{name}": "nnvm.frontend" for name in ("mxnet", "onnx", "coreml", "keras")},
    "tvm.nd": "tvm.runtime.ndarray",
    "tvm.rpc.Server": "tvm.rpc.server.Server",
    "tvm.contrib.rpc": "tvm.rpc",
    "tvm.relay.build_module": "tvm.relay",
}
_OURS = ("nnvm", "tvm", "topi", "vta")


def root(name: str) -> str:
    return name.partition(".")[0]


@functools.cache
def canonical(name: str) -> str:
    """The name that the rules know, whichever way a script reached it."""
    known = ""
    for part in name.split("."):
        known = f"{known}.{part}" if known else part
        moved = table.moved_module(known)
        known = moved if moved and root(moved) == "tvm" else known
        known = _SYNONYMS.get(known, known)
    return known


def operator_name(name: str) -> str | None:
    home, _, last = canonical(name).rpartition(".")
    spelling = {"nnvm.symbol": last, "nnvm.contrib": f"_contrib_{last}"}.get(home)
    return spelling if spelling in OPERATORS else None


@functools.cache
def _look_up(name: str) -> object:
    """The object on the shim, None if it has none, or Ellipsis where finding out is not safe."""
    parent, _, last = name.rpartition(".")
    if name not in _OURS and not parent:
        return ...
    owner = _look_up(parent) if parent else None
    if parent and not isinstance(owner, ModuleType):
        return None if owner is None else ...
    if root(name) != "nnvm" and owner and _is_unloaded_file(owner, last):
        return ...  # some of TVM's modules import whole frameworks
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            require("tvm")
            if owner and hasattr(owner, last):
                found = getattr(owner, last)
                if isinstance(found, ModuleType):  # a star import may have put another there
                    return sys.modules.get(name, found)
                return ... if found is None else found
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        return None if root(error.name or name) in _OURS else ...
    except (ImportError, AttributeError, NotImplementedError):
        return None


def _is_unloaded_file(package: object, name: str) -> bool:
    package = vars(package).get("__target__", package)
    folders = vars(package).get("__path__")
    spec = importlib.machinery.PathFinder.find_spec(name, folders) if folders else None
    return spec is not None and not spec.submodule_search_locations and name not in vars(package)


def exists(name: str) -> bool:
    return _look_up(name) is not None


def is_module(name: str) -> bool:
    parent, _, last = name.rpartition(".")
    found, owner = _look_up(name), parent and _look_up(parent)
    unloaded = isinstance(owner, ModuleType) and _is_unloaded_file(owner, last)
    return isinstance(found, ModuleType) or unloaded or (not parent and name == "numpy")


@functools.cache
def exported(module: str) -> frozenset[str]:
    """What `from module import *` binds, for NNVM's and TVM's modules."""
    found = _look_up(module)
    if not isinstance(found, ModuleType):
        return frozenset()
    return frozenset(getattr(found, "__all__", [n for n in dir(found) if not n.startswith("_")]))


def is_hidden(name: str) -> bool:
    """Whether only an import reaches the name: a module on the way is not its package's member."""
    parent, _, last = name.rpartition(".")
    found = _look_up(name)
    hidden = isinstance(found, ModuleType) and getattr(_look_up(parent), last, found) is not found
    return bool(parent) and (hidden or is_hidden(parent))


def is_installed(package: str) -> bool:
    return importlib.machinery.PathFinder.find_spec(package) is not None


@functools.cache
def needs_import(name: str) -> bool:
    """Whether this is a module of TVM's that its package does not import."""
    parent, _, last = name.rpartition(".")
    optional = parent in ("tvm", "tvm.contrib", "tvm.contrib.debugger") or last == "testing"
    if not optional or not is_module(name):
        return False
    source = Path(getattr(_look_up(parent), "__file__", None) or "")
    imported = rf"^from \.{last}\b|^from \.\w* import .*\b{last}$"
    return (
        source.is_file()
        and not re.search(imported, source.read_text(), re.M)
        and name != "tvm.contrib"
    )
