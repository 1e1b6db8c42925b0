"""Runs the operators that Relay fused with a kernel on a block of its sums, while in cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    Callee,
    Extents,
    Floats,
    Index,
    Number,
    Pointer,
    Routine,
    View,
    cpu,
    index,
    loop,
    select,
    slots,
    when,
)
from nnvm_compat.kernels.routines.copies import by_width, row_of
from nnvm_compat.kernels.routines.formula import ELEMENTS, Formula, instructions, leaves, value
from nnvm_compat.kernels.routines.prefetch import OPERAND, RESULT, Prefetcher, Region, RegionShape

_MOST_INSTRUCTIONS = 8


class Destination(NamedTuple):
    """Where a block goes in the result. Channels run across its planes, or along rows if last."""

    offset: Index
    plane_step: Index
    row_step: Index
    channel: Index


class Finish(NamedTuple):
    """Where a tile's rows go in the result, if the epilogue is applied in registers."""

    is_due: Index
    tensors: Pointer
    offset: Index
    row_step: Index
    last_row: Index
    channel: Index
    ahead: Index  # from these results to those that are prefetched; 0 for none


class Fused(NamedTuple):
    """What an epilogue computes."""

    formula: Formula
    channels_last: bool


@dataclass(frozen=True)
class FormulaCallee(Callee):
    """A compiled `apply_formula`. While a layer is written, it also tells its formula."""

    fused: Fused | None = None


class Epilogue(NamedTuple):
    """A layer's epilogue. Calling it applies the formula to a block of sums, and stores that."""

    routine: FormulaCallee
    tensors: Pointer  # the result, and then those that the formula reads
    result: Floats
    operand: Floats  # one that is as large as the result
    has_operand: Index
    start: Index = 0  # of the part of the result that offsets count from
    first_channel: Index = 0  # of that part

    @property
    def fused(self) -> Fused:
        assert self.routine.fused is not None
        return self.routine.fused

    def in_registers(self) -> Fused | None:
        """What it computes, if that is short enough to repeat for each vector of a tile."""
        is_short = instructions(self.fused.formula) <= _MOST_INSTRUCTIONS
        return self.fused if is_short and cpu().are_avx else None

    def finish(
        self,
        is_due: Index,
        offset: Index,
        row_step: Index,
        rows: Index,
        channel: Index,
        ahead: Index = 0,
    ) -> Finish:
        """What a product needs to apply the formula itself."""
        offset, channel = offset + self.start, channel + self.first_channel
        return Finish(
            is_due,
            self.tensors,
            offset,
            row_step,
            rows - 1,
            channel,
            select(index(is_due) > 0, index(ahead), 0),
        )

    def prefetch(
        self, prefetcher: Prefetcher, offset: Index, block: RegionShape, iterations: Index
    ) -> None:
        """Prefetch a block of the result, and the same block of the large operand."""
        offset = offset + self.start
        prefetcher.request(RESULT, Region(self.result + offset, block), iterations)
        with when(index(self.has_operand) > 0):
            prefetcher.request(OPERAND, Region(self.operand + offset, block), iterations)

    def __call__(self, sums: View, place: Destination, extents: Extents) -> None:
        offset, channel = place.offset + self.start, place.channel + self.first_channel
        self.routine(self.tensors, sums, place._replace(offset=offset, channel=channel), extents)


def epilogue_of(fused: Fused, result: Floats, tensors: list[Floats]) -> Epilogue:
    """The epilogue that stores a formula of those tensors in the result."""
    routine = FormulaCallee(apply_formula.variant(fused=fused).text, fused)
    read = sorted(leaves(fused.formula), key=repr)
    large = [tensors[int(leaf.detail)] for leaf in read if leaf.function == "element"]
    return Epilogue(routine, slots([result, *tensors]), result, [*large, result][0], len(large))


class Operands:
    """The tensors of an epilogue, inside a routine that applies its formula."""

    def __init__(self, tensors: Pointer, fused: Fused) -> None:
        self._formula, self._channels_last = fused
        found = sorted(leaves(self._formula), key=repr)
        self._sums = [leaf for leaf in found if leaf.function == "sum"]
        self._starts = {
            leaf: Floats((tensors + (1 + int(leaf.detail))).get("ptr")).holding(
                ELEMENTS[leaf.dtype]
            )
            for leaf in found
            if leaf.function in ("element", "channel", "all")
        }
        self._result = Floats(tensors.get("ptr")).holding(ELEMENTS[self._formula.dtype])

    def steady(self, channel: Index, lanes: int) -> dict[Formula, Number]:
        """The values that are the same along a row of that channel."""
        return {
            leaf: (start + (channel if leaf.function == "channel" else 0)).load().broadcast(lanes)
            for leaf, start in self._starts.items()
            if leaf.function == "all" or (leaf.function == "channel" and not self._channels_last)
        }

    def row(
        self,
        offset: Index,
        channel: Index,
        steady: dict[Formula, Number],
        mask: Number | None = None,
        further: int = 0,
    ) -> Callable[[Index, Number], None]:
        """A function that finishes a vector of sums, so far along the row at that offset."""
        rows = {
            leaf: start + offset + further if leaf.function == "element" else start + channel
            for leaf, start in self._starts.items()
            if leaf not in steady
        }
        target = self._result + offset + further

        def finish(at: Index, sums: Number) -> None:
            known = {leaf: (start + at).load(sums.lanes, mask) for leaf, start in rows.items()}
            known |= {x: sums.as_lanes_of(ELEMENTS[x.dtype], sums.lanes) for x in self._sums}
            (target + at).store(value(self._formula, steady | known, sums.lanes), mask)

        return finish

    def large(self) -> list[Floats]:
        """The result, and the operands that are as large."""
        return [
            self._result,
            *(x for leaf, x in self._starts.items() if leaf.function == "element"),
        ]


@Routine
def apply_formula(
    tensors: Pointer, sums: View, place: Destination, extents: Extents, *, fused: Fused
) -> None:
    """Store the formula's value for each of a block of sums."""
    operands = Operands(tensors, fused)
    for lanes in by_width(extents.columns):
        with loop(extents.planes) as plane:
            steady = operands.steady(place.channel + plane, lanes)
            with loop(extents.rows) as row:
                source = sums.row(plane, row)
                offset = place.offset + plane * place.plane_step + row * place.row_step
                finish = operands.row(offset, place.channel, steady)
                for at in row_of(extents.columns, lanes):
                    finish(at, (source + at).load(lanes))
