"""A 1x1 NCHW convolution and the depthwise one that reads it, with no wide tensor in memory.

A thread computes a few channels of a band of rows, and slides their windows while they are in its
cache. The rows that two bands both read are computed twice.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    CACHE_LINE,
    Callee,
    Extents,
    Floats,
    Index,
    JobRange,
    Pointer,
    Scratch,
    Table,
    View,
    ceil_div,
    cpu,
    divide,
    index,
    loop,
    maximum,
    minimum,
    odd_lines,
    round_up,
    table,
    threads,
    when,
)
from nnvm_compat.kernels.layers.channelwise import Depthwise
from nnvm_compat.kernels.layers.planar import PlanarConvolution
from nnvm_compat.kernels.routines import copies, leftover, products, sliding, window_axes
from nnvm_compat.kernels.routines.epilogue import Destination, Epilogue, Fused, epilogue_of
from nnvm_compat.kernels.routines.formula import FLOAT, Formula, sums_of
from nnvm_compat.kernels.routines.leftover import Leftover
from nnvm_compat.kernels.routines.prefetch import new_prefetcher
from nnvm_compat.kernels.routines.products import LeftMatrix, RightMatrix, Sums, TileRow
from nnvm_compat.kernels.routines.window_axes import Bands, WindowAxis

_BAND_FLOATS = 2**17  # of the image, which each tile of channels reads again
_BAND_PIXELS = 1536  # so that a tile stays in the first cache
_MOST_INPUTS = 768  # so that a tile's weights stay in the first cache
_WORTH_REPEATING = 6  # products for each wide value, which take as long as storing and loading it
_FEW_PIXELS = 512  # with more, one more vector costs next to nothing


def _band_rows(y: WindowAxis, rows: int) -> int:
    """How many rows of the image a band of so many results reads, at most."""
    tops = (min(row, y.result - rows) * y.stride - y.before for row in range(0, y.result, rows))
    return max(min(top + y.span(rows), y.extent) - max(top, 0) for top in tops)


def result_rows(inputs: int, y: WindowAxis, x: WindowAxis) -> int | None:
    """The height of a band of results, or None if these layers are faster apart."""
    if inputs > _MOST_INPUTS or x.stride > 2:
        return None
    most_rows = min(_BAND_FLOATS // inputs, _BAND_PIXELS) // x.extent
    fitting = y.result if y.extent <= most_rows else (most_rows - y.span(1)) // y.stride + 1
    if fitting < 1:
        return None
    rows = ceil_div(y.result, ceil_div(y.result, fitting))
    computed = _band_rows(y, rows)
    repeated = ceil_div(y.result, rows) * computed / y.extent - 1
    is_worth_it = computed * x.extent >= CACHE_LINE and repeated * inputs <= _WORTH_REPEATING
    return rows if is_worth_it else None


class _Wide(NamedTuple):
    """A tile's channels in scratch, with rows of zeros above and below each."""

    start: Index
    plane_step: Index
    rows: Index
    pixels: Index
    floats: Index


class _Plan(NamedTuple):
    image: Floats
    weights: Floats
    inputs: Index
    outputs: Index
    rows: Index  # of the image
    columns: Index
    height: Index  # channels in a tile
    tiles: Index
    row_starts: Table
    multiply: TileRow
    leftover: Leftover
    inner: Epilogue  # whose result is a thread's scratch
    tensors: Index  # how many it has
    own_tensors: Index  # in scratch
    finished: Index  # pixels to which `multiply` applies it
    products: Index  # where that stores them
    sums: Index
    wide: _Wide
    bands: Bands
    stride: Index
    top: Index  # padding
    left: Index
    result: Extents
    windows: Floats
    window_step: Index
    slide: Callee
    epilogue: Epilogue


@dataclass(frozen=True)
class Expansion:
    """The kernel for two layers that `result_rows` accepts, with a formula between them.

    Its inputs are the image, each layer's weights, and the formula's tensors.
    """

    pointwise: PlanarConvolution
    formula: Formula
    depthwise: Depthwise
    channels_last = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.depthwise.shape

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        image, weights, windows, *tensors = inputs
        fused = Fused(self.formula, channels_last=False)
        if cpu().are_avx:
            self._write_together(inputs, epilogue_of(fused, epilogue.result, tensors), epilogue)
            return
        with threads.workspace(math.prod(self.pointwise.shape)) as wide:  # a slide needs masks
            self.pointwise.write([image, weights], epilogue_of(fused, wide, tensors))
            self.depthwise.write([wide, windows], epilogue)

    def _write_together(self, inputs: list[Floats], inner: Epilogue, epilogue: Epilogue) -> None:
        first, second = self.pointwise, self.depthwise
        y, x = second.y, second.x
        rows = result_rows(first.inputs, y, x)
        assert rows is not None
        band_rows = _band_rows(y, rows)
        pixels = band_rows * x.extent
        has_leftover = pixels < _FEW_PIXELS and first.inputs >= cpu().lanes
        positions = pixels - has_leftover * leftover.count(pixels, first.outputs)
        height = products.best_height(first.outputs, positions, cpu())
        tiles = ceil_div(first.outputs, height)
        above = round_up(y.before * x.extent, CACHE_LINE)
        below = max(0, y.span(y.result) - y.before - y.extent) * x.extent
        plane_step = odd_lines(above + pixels + below)
        scratch = Scratch()
        wide = scratch.take(height * plane_step) + above
        sums = scratch.take(height * plane_step)
        fused = inner.in_registers()
        plan = _Plan(
            image=inputs[0],
            weights=inputs[1],
            inputs=first.inputs,
            outputs=first.outputs,
            rows=y.extent,
            columns=x.extent,
            height=height,
            tiles=tiles,
            row_starts=table(products.row_starts(first.outputs, height, first.inputs)),
            multiply=products.tile_row(
                positions, height, fused=fused or Fused(sums_of(FLOAT), channels_last=False)
            ),
            leftover=leftover.leftover(
                positions, pixels - positions, first.inputs, height, first.arithmetic, scratch
            ),
            inner=inner,
            tensors=len(inputs) - 2,
            own_tensors=scratch.take(2 * len(inputs)),
            finished=positions if fused else 0,
            products=wide if fused else sums,
            sums=sums,
            wide=_Wide(wide, plane_step, band_rows, pixels, height * plane_step),
            bands=window_axes.bands(y.result, rows),
            stride=y.stride,
            top=y.before,
            left=x.before,
            result=Extents(first.outputs, y.result, x.result),
            windows=inputs[2],
            window_step=second.steps.group,
            slide=sliding.slide.variant(
                geometry=second.band_geometry(rows, plane_step), fused=epilogue.fused
            ),
            epilogue=epilogue,
        )
        jobs = first.batch * ceil_div(y.result, rows) * tiles
        cycles = (first.products / 2 + second.products) / cpu().lanes
        threads.parallel_for(_expand, plan, jobs, cycles, scratch)


def _expand(plan: _Plan, jobs: JobRange, scratch: Floats) -> None:
    """Compute a thread's jobs, each of which is a tile of channels for a band of rows."""
    wide, result = plan.wide, plan.result
    inner = _into_scratch(plan, scratch)
    with when(jobs.is_fresh):
        copies.fill.variant(value=0.0)(scratch, wide.floats)
    plane = plan.rows * plan.columns
    with jobs.by_rows(plan.tiles) as (band, tiles):
        n, number = divide(band, plan.bands.total)
        row = plan.bands.start(number)
        top = row * plan.stride - plan.top
        first_row = maximum(minimum(top, plan.rows - wide.rows), 0)
        pixels = RightMatrix(
            plan.image + (n * plan.inputs * plane + first_row * plan.columns), plane
        )
        with when(tiles.is_fresh):
            plan.leftover.gather(pixels, plan.inputs, scratch)
        corner = scratch + (wide.start + (top - first_row) * plan.columns - plan.left)
        with tiles.each() as tile:
            channel = tile * plan.height
            count = minimum(plan.height, plan.outputs - channel)
            _multiply(plan, inner, pixels, JobRange(channel, count), scratch)
            offset = ((n * plan.outputs + channel) * result.rows + row) * result.columns
            windows = plan.windows + channel * plan.window_step
            tensors = plan.epilogue.tensors
            plan.slide(sliding.Band(count, corner, 0, scratch, windows, tensors, offset, channel))


def _into_scratch(plan: _Plan, scratch: Floats) -> Epilogue:
    """The epilogue between the layers, with this thread's scratch as its result."""
    tensors = Pointer((scratch + plan.own_tensors).text)
    with loop(plan.tensors) as number:
        (tensors + number).put(Pointer((plan.inner.tensors + number).get("ptr")))
    tensors.put(scratch)
    return plan.inner._replace(tensors=tensors)


def _multiply(
    plan: _Plan, inner: Epilogue, pixels: RightMatrix, channels: JobRange, scratch: Floats
) -> None:
    """Compute a tile of the wide tensor."""
    channel, count, _ = channels
    wide = plan.wide
    left = LeftMatrix(
        plan.weights + channel * plan.inputs,
        plan.row_starts.where(index(channel + count) < plan.outputs, plan.row_starts + plan.height),
        ahead=plan.height * plan.inputs,
    )
    sums = Sums(scratch + plan.sums, wide.plane_step, 0)
    finish = inner.finish(1, plan.products, wide.plane_step, count, channel)
    plan.multiply(left, pixels, plan.inputs, sums, new_prefetcher(0), finish)
    plan.leftover.multiply(left, plan.inputs, sums, scratch)
    with when(index(plan.finished) < wide.pixels):
        inner(
            View(sums.start + plan.finished, wide.plane_step, 0),
            Destination(wide.start + plan.finished, wide.plane_step, 0, channel),
            Extents(count, 1, wide.pixels - plan.finished),
        )
