"""What an operator's inference rules see: the shapes or types of its inputs or outputs so far."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, Generic, TypeVar

from nnvm_compat.errors import NNVMError
from nnvm_compat.ir import shapes
from nnvm_compat.ir.shapes import Shape

T = TypeVar("T")
S = TypeVar("S", bound="Slots[Any]")


class Slots(Generic[T]):
    """A window on a graph-wide table. Assigning adds knowledge; a contradiction is an error."""

    quantity: str

    def __init__(self, table: list[T], ids: Sequence[int], names: Sequence[str]) -> None:
        self._table = table
        self._ids = ids
        self._names = names

    def _merge(self, known: T, new: T) -> T | None:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[T]:
        return map(self._table.__getitem__, self._ids)

    def __getitem__(self, position: int) -> T:
        return self._table[self._ids[position]]

    def __setitem__(self, position: int, value: T) -> None:
        known = self._table[self._ids[position]]
        if not value or value == known:
            return
        merged = self._merge(known, value)
        if merged is None:
            raise NNVMError(
                f"expected {self._names[position]} to have {self.quantity} {value}, got {known}"
            )
        self._table[self._ids[position]] = merged

    def part(self: S, *positions: int) -> S:
        ids = [self._ids[position] for position in positions]
        return type(self)(self._table, ids, [self._names[position] for position in positions])


class Shapes(Slots[Shape]):
    quantity = "shape"

    def _merge(self, known: Shape, new: Shape) -> Shape | None:
        return shapes.merge(known, new)


class Types(Slots[str | None]):
    quantity = "type"

    def _merge(self, known: str | None, new: str | None) -> str | None:
        return new if known in (None, new) else None


def equalise(*groups: Slots[T]) -> None:
    """Give every slot in the groups all that any of them knows."""
    values = [*chain(*groups)]
    if values[1:] == values[:-1]:
        return
    slots = [(group, position) for group in groups for position in range(len(group))]
    # Forwards gathers everything in the last slot; backwards hands it to the rest.
    for sweep in (slots, slots[::-1]):
        for (source, i), (target, j) in pairwise(sweep):
            target[j] = source[i]
