"""An NHWC convolution as a matrix product, with vectors across the output channels.

Pixels are read where they lie, or from a padded copy of a band. A thread copies a block of the
weights into a panel, unless the pixels are few, and prefetches the next block while it multiplies.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    Callee,
    Extents,
    Floats,
    Index,
    JobRange,
    Number,
    Scratch,
    Table,
    View,
    ceil_div,
    cpu,
    divide,
    index,
    loop,
    minimum,
    odd_lines,
    round_up,
    select,
    table,
    threads,
    when,
)
from nnvm_compat.kernels.layers.kernel import ConvolutionLayer, WeightSteps
from nnvm_compat.kernels.routines import copies, products, window_axes
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.epilogue import Destination, Epilogue
from nnvm_compat.kernels.routines.pixel_bands import PixelBand, pixel_band
from nnvm_compat.kernels.routines.prefetch import (
    IMAGE,
    WEIGHTS,
    Region,
    RegionShape,
    new_prefetcher,
)
from nnvm_compat.kernels.routines.products import LeftMatrix, RightMatrix, Sums, TileRow
from nnvm_compat.kernels.routines.window_axes import Bands, WindowAxis

_PANEL_VECTORS = 4096
_MOST_PIXELS = 240  # of a band
_FEW_BANDS = 2  # too few to repay a copy of the weights
_CACHED_WEIGHTS = 2**17
_MOST_DEPTH = 512
_MOST_DEPTH_FROM_MEMORY = 128  # a shallow block is wide, and memory is read best in long rows
_MOST_DEPTH_IN_PLACE = 96
_MOST_COLUMNS = 128  # vectors


class _Plan(NamedTuple):
    image: Floats
    weights: Floats
    epilogue: Epilogue
    band: PixelBand
    y: Bands
    x: Bands
    result_rows: Index
    result_columns: Index
    groups: Index
    outputs: Index
    inputs: Index
    reduction_length: Index
    block_depth: Index
    block_columns: Index
    column_blocks: Index
    group_step: Index  # in the weights
    output_step: Index
    k_step: Index
    pack: Callee
    panel_step: Index
    height: Index
    pixel_starts: Table
    pixel_offsets: Table
    image_k_step: Index  # 1 where a sum reads the image contiguously, and 0 where by a table
    multiply: TileRow
    multiply_last: TileRow  # for the last block of outputs
    finishes: Index  # in registers
    results_ahead: Index
    iterations: Index  # of prefetching, in a tile
    block_weights: RegionShape
    packs: Index
    sums: Index  # in scratch
    tile_step: Index  # to the next tile's sums; 0 where each is stored before the next starts


class ChannelsLastConvolution(ConvolutionLayer):
    """The kernel for an NHWC convolution whose weights have the outputs first or last."""

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        lanes = cpu().lanes
        batch, y, x = self._axes()
        channels = self.groups * self.inputs
        columns = window_axes.even_length(x.result, _MOST_PIXELS, 6)
        rows = (
            window_axes.even_length(y.result, _MOST_PIXELS // columns) if columns == x.result else 1
        )
        if (
            batch == 1
            and (rows, columns) == (y.result, x.result)
            and rows * columns >= self.outputs
        ):
            rows, columns = (ceil_div(rows, 2), columns) if rows > 1 else (1, ceil_div(columns, 2))
        pixels = rows * columns
        bands = batch * ceil_div(y.result, rows) * ceil_div(x.result, columns)
        reduction_length = self.inputs * y.size * x.size
        outputs_are_last = (
            self.steps.output == 1 and reduction_length > 1 and self.groups * self.outputs > 1
        )
        packs = not (outputs_are_last and self.outputs % lanes == 0 and bands <= _FEW_BANDS)
        block_depth = self._block_depth(reduction_length, outputs_are_last, packs)
        block_columns = self._block_columns(block_depth, bands)
        height = products.best_height(pixels, block_columns, cpu())
        panel_step = odd_lines(block_columns)
        scratch = Scratch()
        scratch.take(block_depth * panel_step if packs else 0)
        band, pitch = pixel_band(y, x, rows, columns, (channels, channels), 0.0, scratch)
        starts = [
            row * y.stride * pitch + column * x.stride * channels
            for row, column in itertools.product(range(rows), range(columns))
        ]
        in_image = self._image_offsets(y, x, pitch)
        is_flat = in_image == list(range(reduction_length))
        tile = height * panel_step
        last_columns = (self.outputs - 1) % block_columns + 1
        fused = epilogue.in_registers() if last_columns >= lanes else None
        tile_row = functools.partial(
            products.tile_row,
            height=height,
            gathers_left=not is_flat,
            arithmetic=self.arithmetic,
            fused=fused,
        )
        plan = _Plan(
            image=inputs[0],
            weights=inputs[1],
            epilogue=epilogue,
            band=band,
            y=window_axes.bands(y.result, rows),
            x=window_axes.bands(x.result, columns),
            result_rows=y.result,
            result_columns=x.result,
            groups=self.groups,
            outputs=self.outputs,
            inputs=self.inputs,
            reduction_length=reduction_length,
            block_depth=block_depth,
            block_columns=block_columns,
            column_blocks=ceil_div(self.outputs, block_columns),
            group_step=self.steps.group,
            output_step=1 if outputs_are_last else reduction_length,
            k_step=self.groups * self.outputs if outputs_are_last else 1,
            pack=copies.copy.variant(step=1) if outputs_are_last else copies.transpose.variant(),
            panel_step=panel_step,
            height=height,
            pixel_starts=table(starts + starts[-1:] * (-pixels % height)),
            pixel_offsets=products.NO_TABLE if is_flat else table(in_image),
            image_k_step=is_flat,
            multiply=tile_row(block_columns),
            multiply_last=tile_row(last_columns),
            finishes=fused is not None,
            results_ahead=self.leaves_cache * height * self.groups * self.outputs,
            iterations=products.prefetch_iterations(block_depth, block_columns, height),
            block_weights=RegionShape(self.groups * self.outputs, block_depth, block_columns)
            if outputs_are_last
            else RegionShape(reduction_length, block_columns, block_depth),
            packs=packs,
            sums=scratch.take(
                tile * (ceil_div(pixels, height) if block_depth < reduction_length else 1)
            ),
            tile_step=tile if block_depth < reduction_length else 0,
        )
        jobs = bands * self.groups * ceil_div(self.outputs, block_columns)
        threads.parallel_for(_convolve, plan, jobs, self.products / lanes / 2, scratch)

    def _axes(self) -> tuple[int, WindowAxis, WindowAxis]:
        """The batch, height and width to compute over. Under a 1x1 window, all is one row."""
        if not (self.y.is_pointwise and self.x.is_pointwise):
            return self.batch, self.y, self.x
        pixels = self.batch * self.y.extent * self.x.extent
        return 1, WindowAxis(1, 1), WindowAxis(pixels, pixels)

    def _image_offsets(self, y: WindowAxis, x: WindowAxis, pitch: int) -> list[int]:
        """Where each product of a sum reads its window, in the order of the weights."""
        steps = self.steps
        channels = self.groups * self.inputs
        pairs = (
            (
                down * steps.row + across * steps.column + channel * steps.input,
                down * y.dilation * pitch + across * x.dilation * channels + channel,
            )
            for down, across in itertools.product(range(y.size), range(x.size))
            for channel in range(self.inputs)
        )
        return [offset for _, offset in sorted(pairs)]

    def _block_depth(self, reduction_length: int, outputs_are_last: bool, packs: bool) -> int:
        """The reduction length of a block of weights."""
        is_uncached = outputs_are_last and reduction_length * self.outputs > _CACHED_WEIGHTS
        most = _MOST_DEPTH_FROM_MEMORY if is_uncached else _MOST_DEPTH
        return ceil_div(
            reduction_length, ceil_div(reduction_length, most if packs else _MOST_DEPTH_IN_PLACE)
        )

    def _block_columns(self, reduction_length: int, bands: int) -> int:
        """How many outputs a block has.

        As many as fit a panel; but with few bands, the threads get an even number of blocks.
        """
        lanes = cpu().lanes
        width = products.widest(products.USUAL_ROWS, cpu()) * lanes
        most = max(
            width, min(_MOST_COLUMNS, _PANEL_VECTORS // reduction_length) * lanes // width * width
        )
        blocks = ceil_div(self.outputs, most)
        if bands < 8 and bands % 2 and self.outputs > width:
            blocks = round_up(blocks, 2)
        return min(round_up(ceil_div(self.outputs, blocks), lanes), self.outputs)


@dataclass(frozen=True)
class MatrixProduct:
    """The kernel for a matrix product, computed as a 1x1 convolution with a pixel for each row."""

    rows: int
    depth: int
    columns: int
    is_transposed: bool = False  # the second operand
    arithmetic: Arithmetic = Arithmetic.FLOATS
    channels_last = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.columns

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        steps = WeightSteps(
            0, *((self.depth, 1) if self.is_transposed else (1, self.columns)), 0, 0
        )
        point = WindowAxis(1, 1)
        conv = ChannelsLastConvolution(
            self.rows,
            1,
            self.columns,
            self.depth,
            point,
            point,
            True,
            steps,
            arithmetic=self.arithmetic,
        )
        conv.write(inputs, epilogue)


def _convolve(plan: _Plan, jobs: JobRange, panel: Floats) -> None:
    """Compute a thread's jobs, each of which is a block of outputs for a band of pixels."""
    packs = index(plan.packs) > 0
    with when(packs & jobs.is_fresh):
        copies.fill.variant(value=0.0)(panel, plan.block_depth * plan.panel_step)
    channels = plan.groups * plan.outputs
    pixels = plan.y.length * plan.x.length
    tiles = (pixels + plan.height - 1) // plan.height
    blocks = plan.groups * plan.column_blocks
    prefetcher = new_prefetcher(elsewhere=WEIGHTS + 1)
    with jobs.by_rows(blocks) as (run, own_blocks):
        n, row, column = window_axes.band_start(run, plan.y, plan.x)
        image = plan.band.pixels(plan.image, n, row, column, 0, panel)
        first_pixel = (n * plan.result_rows + row) * plan.result_columns + column
        steps = (plan.reduction_length + plan.block_depth - 1) // plan.block_depth
        source = plan.band.source(plan.image, *window_axes.band_start(run + 1, plan.y, plan.x))
        prefetcher.request(IMAGE, source, plan.iterations * tiles * steps * own_blocks.total)
        with own_blocks.each() as block:
            group, output = _outputs(plan, block)
            columns = minimum(plan.block_columns, plan.outputs - output)
            channel = group * plan.outputs + output
            multiply = plan.multiply.where(output + columns < plan.outputs, plan.multiply_last)
            with loop(steps) as number:
                first = number * plan.block_depth
                depth = minimum(plan.block_depth, plan.reduction_length - first)
                is_last = (first + depth).equals(plan.reduction_length)
                weights = _weights(plan, block, first)
                is_stale = (
                    ((run * blocks <= jobs.first) & jobs.is_fresh)
                    | (index(blocks) > 1)
                    | (depth < plan.reduction_length)
                )
                with when(is_stale):
                    with when(packs):
                        _pack(plan, weights, depth, columns, panel)
                    next_block = select(block + 1 < blocks, block + 1, 0)
                    following = _weights(plan, next_block, 0).where(
                        is_last, _weights(plan, block, first + depth)
                    )
                    prefetcher.request(
                        WEIGHTS, Region(following, plan.block_weights), plan.iterations * tiles
                    )
                right = RightMatrix(
                    panel.where(packs, weights),
                    select(packs, index(plan.panel_step), plan.k_step),
                )
                start = image + (group * plan.inputs + first * plan.image_k_step)
                with loop(tiles) as tile:
                    pixel = tile * plan.height
                    offset = (first_pixel + pixel) * channels + channel
                    sums = panel + (plan.sums + tile * plan.tile_step)
                    with when(is_last):
                        plan.epilogue.prefetch(
                            prefetcher,
                            offset,
                            RegionShape(channels, plan.height, columns),
                            plan.iterations,
                        )
                    left = LeftMatrix(
                        start,
                        plan.pixel_starts + pixel,
                        plan.pixel_offsets + first,
                        plan.height * plan.groups * plan.inputs,
                    )
                    rows = minimum(plan.height, pixels - pixel)
                    is_due = select(is_last, index(plan.finishes), 0)
                    finish = plan.epilogue.finish(
                        is_due, offset, channels, rows, channel, plan.results_ahead
                    )
                    multiply(
                        left, right, depth, Sums(sums, plan.panel_step, first), prefetcher, finish
                    )
                    with when(is_last & is_due.equals(0)):
                        plan.epilogue(
                            View(sums, 0, plan.panel_step),
                            Destination(offset, 0, channels, channel),
                            Extents(1, rows, columns),
                        )


def _outputs(plan: _Plan, block: Number) -> tuple[Number, Number]:
    """The block's group, and its first output there."""
    group, within = divide(block, plan.column_blocks)
    return group, within * plan.block_columns


def _weights(plan: _Plan, block: Number, k: Index) -> Floats:
    group, output = _outputs(plan, block)
    return plan.weights + (group * plan.group_step + output * plan.output_step + k * plan.k_step)


def _pack(plan: _Plan, weights: Floats, depth: Index, columns: Index, panel: Floats) -> None:
    is_copy = index(plan.k_step) > 1
    plan.pack(
        View(weights, 0, select(is_copy, index(plan.k_step), plan.output_step)),
        View(panel, 0, plan.panel_step),
        Extents(1, select(is_copy, index(depth), columns), select(is_copy, index(columns), depth)),
    )
