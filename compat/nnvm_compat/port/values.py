"""What an expression may evaluate to, as far as porting needs to know: a set of these atoms."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import libcst as cst

from nnvm_compat.port.sources import Source


class Kind(NamedTuple):
    name: str
    detail: Hashable = None


@dataclass(frozen=True)
class Ref:
    """Something in a package that was not scanned, by its dotted name."""

    name: str


@dataclass(eq=False)
class Unit:
    """A top-level statement or a method: what is ported whole, or not at all."""

    source: Source
    node: cst.BaseStatement
    number: int  # units are taken in this order, so that a port always comes out the same

    def __lt__(self, other: Unit) -> bool:
        return self.number < other.number


@dataclass(eq=False)
class Scope:
    source: Source
    parent: Scope | None = None
    is_class: bool = False
    star_imports: set[Atom] = field(default_factory=set)


@dataclass(eq=False)
class Function:
    node: cst.FunctionDef | cst.Lambda
    scope: Scope
    unit: Unit
    owner: Class | None = None  # set where the first parameter is an instance or the class


@dataclass(eq=False)
class Class:
    """A class or an instance of it. A class and all that derive from it share their members."""

    family: Class | None = None


@dataclass(frozen=True)
class Box:
    """A container, known by where it was made. `size` is set where its positions are tracked."""

    site: Hashable
    is_dict: bool = False
    size: int | None = None


Atom = Kind | Ref | Scope | Function | Class | Box  # a Scope stands for a scanned module
Value = frozenset[Atom]

NOTHING: Value = frozenset()

SYMBOL = Kind("a Symbol")
GROUP = Kind("a Symbol with several outputs")
SPLIT = Kind("the outputs of split")
GRAPH = Kind("a Graph")
INDEX = Kind("a Graph's index")
BUILT = Kind("a built Graph")
MODEL = Kind("a whole model")
LATE_PARAMS = Kind("an importer's params")
# What only code on the shim can make. Whatever handles it stays too, so it needs no rules.
OPAQUE = Kind("an object of NNVM's")
CARRIED = frozenset({SYMBOL, GROUP, SPLIT, GRAPH, INDEX, BUILT, MODEL, LATE_PARAMS})
SYMBOLS = frozenset({SYMBOL, GROUP, SPLIT, MODEL})

EXECUTOR = Kind("a graph executor")
SHARED = CARRIED | {OPAQUE, EXECUTOR}
ARRAY = Kind("NDArray")
SESSION = Kind("RPCSession")
NONE = Kind("None")
OTHER = Kind("something else")
FOREIGN = Kind("the result of code that was not scanned")
MIXED = Kind("arithmetic on parameters that nothing scanned supplies")

# Kinds with a detail: a short string's text, an operator that a Symbol depends on, and the cell
# of a parameter that nothing scanned supplies.
TEXT, OPERATOR, PARAMETER = "text", "operator", "parameter"


def only(*atoms: Atom) -> Value:
    return frozenset(atoms)


def details(value: Value, name: str) -> set[Hashable]:
    return {atom.detail for atom in value if isinstance(atom, Kind) and atom.name == name}


def having(value: Value, *names: str) -> Value:
    return frozenset(atom for atom in value if isinstance(atom, Kind) and atom.name in names)


def refs(value: Value) -> list[str]:
    return sorted(atom.name for atom in value if isinstance(atom, Ref))


def is_nnvm(name: str) -> bool:
    return name.partition(".")[0] in ("nnvm", "nnvm_compat")


class Heap:
    """Everything ever stored in each variable, field and container. It only grows."""

    def __init__(self) -> None:
        self.cells: dict[Hashable, Value] = {}
        self.grew = False

    def __getitem__(self, key: Hashable) -> Value:
        return self.cells.get(key, NOTHING)

    def add(self, key: Hashable, value: Value) -> None:
        if key not in self.cells or not value <= self.cells[key]:
            self.cells[key], self.grew = self[key] | value, True

    def box(self, site: Hashable, items: Value, keys: Value | None = None) -> Value:
        box = Box(site, is_dict=keys is not None)
        self.add((box, "items"), items)
        self.add((box, "keys"), keys or NOTHING)
        return only(box)

    def row(self, site: Hashable, *items: Value) -> Value:
        box = Box(site, size=len(items))
        for position, item in enumerate(items):
            self.add((box, position), item)
        return only(box)

    def items(self, value: Value, position: int | None = None) -> Value:
        """What indexing gives."""
        found: set[Atom] = set()
        for atom in value:
            if isinstance(atom, Box):
                found |= self[atom, "items"]
                for index in range(atom.size or 0):
                    if position in (None, index, index - (atom.size or 0)):
                        found |= self[atom, index]
            elif atom == OPAQUE:
                found.add(atom)
            elif atom in SYMBOLS:
                found |= {SYMBOL} | having(value, OPERATOR)
            elif isinstance(atom, Kind) and atom.name in (PARAMETER, MIXED.name, FOREIGN.name):
                found.add(FOREIGN if atom == FOREIGN else MIXED)
            elif atom != NONE and not (isinstance(atom, Kind) and atom.name == OPERATOR):
                found.add(OTHER)
        return frozenset(found)

    def keys(self, value: Value) -> Value:
        dicts = [atom for atom in value if isinstance(atom, Box) and atom.is_dict]
        rest = self.items(value.difference(dicts))
        return rest.union(*(self[box, "keys"] for box in dicts))

    def reachable(self, value: Value) -> Value:
        """The value, with all that its containers hold and its functions take and return."""
        found, pending = set(value), list(value)
        while pending:
            atom, inner = pending.pop(), NOTHING
            if isinstance(atom, Box):
                inner = self.items(only(atom)) | self[atom, "keys"]
            elif isinstance(atom, Function):
                inner = self[atom, "arguments"] | self[atom, "result"]
            pending += inner - found
            found |= inner
        return frozenset(found)

    def carried(self, value: Value, kinds: Value = CARRIED) -> str | None:
        """What of NNVM's the value may hold, take or return."""
        names = [
            atom.name
            for atom in self.reachable(value)
            if isinstance(atom, Kind | Ref) and (atom in kinds or is_nnvm(atom.name))
        ]
        return min(names, default=None)
