"""`dense`, on weights where they lie. Relay's default repacks all of them on every run."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    QUAD,
    Callee,
    Extents,
    Floats,
    Index,
    JobRange,
    Routine,
    Scratch,
    Table,
    View,
    ceil_div,
    cpu,
    index,
    loop,
    minimum,
    odd_lines,
    select,
    shuffle,
    table,
    threads,
    when,
)
from nnvm_compat.kernels.layers.channels_last import MatrixProduct
from nnvm_compat.kernels.routines import copies, products
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.epilogue import Destination, Epilogue
from nnvm_compat.kernels.routines.prefetch import WEIGHTS, Region, RegionShape, new_prefetcher
from nnvm_compat.kernels.routines.products import LeftMatrix
from nnvm_compat.kernels.routines.window_axes import Bands

_PANEL_VECTORS = 8192
_MOST_DEPTH = 4096
_MANY_ROWS = 512  # from here on, transposing the weights costs less than summing across lanes
_BAND_STRIPS = 12
_STRIPS_TO_SHARE = 8  # from so many on, each of two threads packs only its own
_WORTH_PACKING = 8  # tiles of units
_TILE_UNITS = 4, 6, 8
_UNITS_AT_ONCE = 3 * math.lcm(*_TILE_UNITS)  # whole tiles, whose sums go to the epilogue together
_CACHED_WEIGHTS = 2**18  # floats; with no more, and few rows, prefetching does not pay


class _Plan(NamedTuple):
    data: Floats
    weights: Floats
    epilogue: Epilogue
    rows: Index
    depth: Index
    units: Index
    pack: Callee
    strip: Index  # rows in a tile
    band: Index  # rows in a panel
    blocks: Bands  # of the reduction; the last takes all that remain
    strip_step: Index  # in the panel
    height: Index  # units in a tile
    tiles: Index
    unit_starts: Table
    multiply: Callee
    iterations: Index  # of prefetching, for a tile of units; 0 for none
    sums: Index  # in scratch
    sums_step: Index


@dataclass(frozen=True)
class DenseProduct:
    """The kernel for `dense`: `rows` of data times `units` rows of weights, each `depth` long."""

    rows: int
    depth: int
    units: int
    arithmetic: Arithmetic = Arithmetic.FLOATS
    channels_last = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.units

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        lanes = cpu().lanes
        if self.depth < lanes or self.rows >= _MANY_ROWS:
            plain = MatrixProduct(self.rows, self.depth, self.units, True, self.arithmetic)
            plain.write(inputs, epilogue)
            return
        run = lanes if self.rows == 1 else QUAD
        height, width = self._tile(ceil_div(self.rows * run, lanes))
        strip = width * lanes // run
        strips = ceil_div(self.rows, strip)
        # Fewer rows at a time cost less than a reduction in several blocks.
        fitting = _PANEL_VECTORS * lanes // (self.depth * strip)
        bands = ceil_div(strips, min(fitting, _BAND_STRIPS) if fitting > 1 else _BAND_STRIPS)
        bands += bands % 2 and strips >= _STRIPS_TO_SHARE
        band = ceil_div(strips, bands) * strip
        most_depth = _PANEL_VECTORS * lanes // band
        blocks = ceil_div(self.depth, most_depth if strips == 1 else min(most_depth, _MOST_DEPTH))
        block = self.depth // blocks // run * run
        longest = self.depth - (blocks - 1) * block
        strip_step = odd_lines((longest + run) * strip)
        tiles = ceil_div(self.units, height)
        sums_step = odd_lines(tiles * height if blocks > 1 else _UNITS_AT_ONCE)
        scratch = Scratch()
        scratch.take(band // strip * strip_step)
        is_cached = self.units * self.depth <= _CACHED_WEIGHTS and strips <= 2
        plan = _Plan(
            data=inputs[0],
            weights=inputs[1],
            epilogue=epilogue,
            rows=self.rows,
            depth=self.depth,
            units=self.units,
            pack=_pack.variant(width=width, run=run),
            strip=strip,
            band=band,
            blocks=Bands(blocks, block, (blocks - 1) * block),
            strip_step=strip_step,
            height=height,
            tiles=tiles,
            unit_starts=table(products.row_starts(self.units, height, self.depth)),
            multiply=products.multiply_by_runs.variant(
                height=height,
                width=width,
                run=run,
                sweeps=run == QUAD and blocks == 1,
                arithmetic=self.arithmetic,
            ),
            iterations=0
            if is_cached
            else band // strip * ceil_div(block, run * products.PREFETCH_INTERVAL),
            sums=scratch.take(band * sums_step),
            sums_step=sums_step,
        )
        cycles = max(self.rows, QUAD) * self.depth * self.units / lanes / 2
        threads.parallel_for(
            _apply, plan, ceil_div(self.rows, band) * tiles, cycles, scratch, _WORTH_PACKING
        )

    def _tile(self, vectors: int) -> tuple[int, int]:
        """The fastest tile, as its number of units and its vectors of rows."""

        def cycles(tile: tuple[int, int]) -> float:
            height, width = tile
            each = max(height * width, height + width, 8) + (height + 2 * width) / 4
            return ceil_div(self.units, height) * ceil_div(vectors, width) * each

        tiles = [(h, w + 1) for h in _TILE_UNITS for w in range(products.widest_fitting(h, cpu()))]
        return min(tiles, key=cycles)


def _apply(plan: _Plan, jobs: JobRange, panel: Floats) -> None:
    """Compute a thread's jobs, each of which is a tile of units for a band of rows."""
    prefetcher = new_prefetcher(WEIGHTS + 1)
    prefetches = index(plan.iterations) > 0
    prefetcher = prefetcher.only_if(prefetches)
    with jobs.by_rows(plan.tiles) as (band, own), loop(plan.blocks.total) as block:
        row = band * plan.band
        rows = minimum(plan.band, plan.rows - row)
        strips = (rows + plan.strip - 1) // plan.strip
        k = plan.blocks.start(block)
        is_last = (block + 1).equals(plan.blocks.total)
        depth = select(is_last, plan.depth - k, plan.blocks.length)
        data = View(plan.data + (row * plan.depth + k), 0, plan.depth)
        with when(own.is_fresh | (index(plan.blocks.total) > 1)):
            plan.pack(data, rows, depth, View(panel, plan.strip_step, 0))
        with own.by_rows(_UNITS_AT_ONCE // index(plan.height)) as (piece, tiles):
            first = piece * _UNITS_AT_ONCE + tiles.first * plan.height
            sums = panel + plan.sums + select(index(plan.blocks.total) > 1, first, 0)
            with loop(tiles.total) as tile:
                unit = first + tile * plan.height
                is_whole = unit + plan.height <= plan.units
                starts = plan.unit_starts.where(is_whole, plan.unit_starts + plan.height)
                left = LeftMatrix(
                    plan.weights + (unit * plan.depth + k), starts, ahead=plan.height * plan.depth
                )
                with when(prefetches):
                    following = left.start + plan.height * plan.depth
                    prefetcher.request(
                        WEIGHTS,
                        Region(following, RegionShape(plan.depth, plan.height, depth)),
                        plan.iterations,
                    )
                with loop(strips) as strip:
                    results = sums + (strip * plan.strip * plan.sums_step + tile * plan.height)
                    packed = panel + strip * plan.strip_step
                    plan.multiply(left, packed, depth, results, plan.sums_step, block, prefetcher)
            with when(is_last):
                plan.epilogue(
                    View(sums, 0, plan.sums_step),
                    Destination(row * plan.units + first, 0, plan.units, first),
                    Extents(1, rows, minimum(tiles.total * plan.height, plan.units - first)),
                )


@Routine
def _pack(data: View, rows: Index, depth: Index, panel: View, *, width: int, run: int) -> None:
    """Copy rows into a strip each, in the order that `multiply_by_runs` reads. The last repeats."""
    together = cpu().lanes // run
    steps = index(depth + (run - 1)) // run
    with (
        loop(index(rows + (width * together - 1)) // (width * together)) as strip,
        loop(width) as part,
    ):
        first = (strip * width + part) * together
        starts = [data.row(0, minimum(first + row, rows - 1)) for row in range(together)]
        target = panel.row(strip, 0) + part * cpu().lanes
        with loop(steps) as step:
            at = copies.offset(step, depth, run)
            runs = [(start + at).load(run) for start in starts]
            while len(runs) > 1:
                runs = [
                    shuffle(a, b, range(2 * a.lanes))
                    for a, b in zip(runs[::2], runs[1::2], strict=True)
                ]
            (target + step * (width * cpu().lanes)).store(runs[0])


@dataclass(frozen=True)
class BatchedProduct:
    """The kernel for `batch_matmul`. An operand that is one matrix serves the whole batch."""

    batch: int
    each: DenseProduct | MatrixProduct
    steps: tuple[int, ...]  # from one matrix to the next, in each operand
    channels_last = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch, *self.each.shape

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        with loop(self.batch) as number:
            matrices = [x + number * step for x, step in zip(inputs, self.steps, strict=True)]
            self.each.write(matrices, epilogue._replace(start=number * math.prod(self.each.shape)))
