"""The last pixels of an NCHW product, computed one by one as they would leave a vector idle."""

from typing import NamedTuple

from nnvm_compat.kernels.language import Callee, Floats, Index, Scratch, cpu, loop, when
from nnvm_compat.kernels.routines import products
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.products import LeftMatrix, RightMatrix, Sums


def count(positions: int, outputs: int) -> int:
    """How many of the positions are best computed so. The reduction must fill a vector."""
    rest = positions % cpu().lanes
    return rest if rest <= cpu().lanes // 2 and outputs >= 2 * cpu().lanes else 0


class Leftover(NamedTuple):
    """Some pixels, which follow those that are computed in vectors."""

    first: Index
    total: Index
    dot: Callee
    columns: Index  # in scratch

    def gather(self, pixels: RightMatrix, depth: Index, scratch: Floats) -> None:
        """Copy what each pixel's reduction reads into a column."""
        with loop(self.total) as pixel:
            source = pixels.start + (self.first + pixel)
            column = scratch + (self.columns + pixel * depth)
            with loop(depth) as k:
                offset = [k * pixels.row_step]
                with when(pixels.offsets.is_null().equals(0), offset):
                    offset[0] = pixels.offsets[k]
                (column + k).store((source + offset[0]).load())

    def multiply(self, left: LeftMatrix, depth: Index, sums: Sums, scratch: Floats) -> None:
        with loop(self.total) as pixel:
            column = scratch + (self.columns + pixel * depth)
            results = sums.start + (self.first + pixel)
            self.dot(left, column, depth, results, sums.row_step, sums.accumulates)


def leftover(
    first: int, total: int, depth: int, height: int, arithmetic: Arithmetic, scratch: Scratch
) -> Leftover:
    dot = products.dot.variant_if(total > 0, height=height, arithmetic=arithmetic)
    return Leftover(first, total, dot, scratch.take(total * depth))
