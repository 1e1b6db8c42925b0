"""Replacement source with holes: for the user's own expressions, and for modules to import."""

import re

import libcst as cst

from nnvm_compat.port.bundle import HELPER

# Control characters delimit a hole, since a printed string literal never holds them raw.
HOLE = re.compile("\x01([epmf])([^:\x02]+):(\\d+)\x02")
_EMPTY = cst.Module([])


def code(node: cst.CSTNode) -> str:
    return _EMPTY.code_for_node(node)


def expression(node: cst.CSTNode) -> str:
    """A hole for the node, once it has been rewritten itself."""
    return f"\x01e{id(node)}:{len(code(node))}\x02"


def operand(node: cst.CSTNode) -> str:
    """As `expression`, in parentheses unless it binds as tightly as a name."""
    return f"\x01p{id(node)}:{len(code(node))}\x02"


def module(name: str) -> str:
    """A hole for whatever the file calls the module, which is imported if need be."""
    return f"\x01m{name}:{len(name.rpartition('.')[2])}\x02"


def function(name: str) -> str:
    """A hole for the name of a function that the port defines in the file."""
    return f"\x01f{name}:{len(name)}\x02"


def helper(function: str) -> str:
    return f"{module(HELPER)}.{function}"


def size(template: str) -> int:
    return len(HOLE.sub(lambda hole: " " * int(hole[3]), template))


def summary(template: str) -> str:
    """The functions that a template calls, for a report."""
    named = HOLE.sub(lambda hole: hole[2].removeprefix("tvm.") if hole[1] == "m" else "", template)
    calls = [name for name in re.findall(r"(?<![\w.])([A-Za-z_][\w.]*)\(", named) if "." in name]
    main = [name for name in calls if not name.endswith((".var", ".const", "_name", "_1d"))]
    main = ["relay.add" if name == "functools.reduce" else name for name in main]
    return ", ".join(dict.fromkeys(main or calls))


RELAY = module("tvm.relay")
