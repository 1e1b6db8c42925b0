"""A convolution in a quarter to a half of the products, by Winograd's method.

Transformed weights are up to four times as large, so making them in cache is no slower than reading
them from memory. Of the weights and the image, the smaller is transformed first, for all the
threads; the other follows a block at a time.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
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
    constant,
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
from nnvm_compat.kernels.layers.channels_last import ChannelsLastConvolution
from nnvm_compat.kernels.layers.kernel import ConvolutionLayer
from nnvm_compat.kernels.layers.planar import PlanarConvolution
from nnvm_compat.kernels.routines import copies, products, window_axes, winograd_tiles
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.epilogue import Destination, Epilogue
from nnvm_compat.kernels.routines.prefetch import (
    WEIGHTS,
    Prefetcher,
    Region,
    RegionShape,
    new_prefetcher,
)
from nnvm_compat.kernels.routines.products import LeftMatrix, RightMatrix, Sums, TileRow
from nnvm_compat.kernels.routines.window_axes import WindowAxis
from nnvm_compat.kernels.routines.winograd_tiles import CHANNELS, TileAxis

_INPUTS_AT_ONCE = 8  # whose taps are laid out together, within the first cache
_CACHED_POINTS = 2**18  # floats
_TILES_FOR_WEIGHTS = 6  # whose products take as long as transforming the weights
_PRODUCTS_A_POINT = 11  # that take as long as transforming it, in the image or the result
_WORTH_A_GROUP = 2**22  # products; each group starts the threads twice
_WORTH_SMALLER_BLOCKS = 0.87
_PLENTY_OF_JOBS = 16
_MOST_TAPS = 5  # along each of two axes
_MOST_TAPS_ALONE = 7
_TILES_WITH_SHARED_WEIGHTS = 24  # in a block
_TILES_WITH_SHARED_IMAGE = 108
_INPUTS_WITH_SHARED_WEIGHTS = 256  # channels in a block
_INPUTS_WITH_SHARED_IMAGE = 64


def _axes(conv: ConvolutionLayer) -> tuple[TileAxis, TileAxis] | None:
    """The transforms for the height and width, or None if the window has none.

    Rounding grows with the points of both axes together, so one alone may have more.
    """
    sizes = conv.y.size, conv.x.size
    if conv.arithmetic is not Arithmetic.FLOATS:
        return _exact_axes(conv) if sizes == (3, 3) else None
    if min(sizes) > 1 and max(sizes) <= _MOST_TAPS:
        return TileAxis(6, sizes[0]), TileAxis(6, sizes[1])
    if min(sizes) > 1 or not 1 < max(sizes) <= _MOST_TAPS_ALONE:
        return None
    y, x = (TileAxis(1 if size == 1 else 8 if size <= _MOST_TAPS else 10, size) for size in sizes)
    return y, x


def _exact_axes(conv: ConvolutionLayer) -> tuple[TileAxis, TileAxis] | None:
    """The largest tile that leaves room for any sum of a 3x3 layer of bytes."""
    if conv.largest_product is None:
        return None
    largest_sum = 9 * 2 * conv.inputs * conv.largest_product
    tiles = ((TileAxis(rows, 3, is_exact=True), TileAxis(6, 3, is_exact=True)) for rows in (6, 4))
    return next((x for x in tiles if largest_sum << winograd_tiles.lost_bits(*x) < 2**31), None)


def suits(conv: ConvolutionLayer) -> bool:
    """Whether it saves a fifth of the work."""
    if conv.groups > 1:
        group = _one_group(conv)
        return not conv.channels_last and group.products >= _WORTH_A_GROUP and suits(group)
    return work(conv) < 0.8 * conv.products


def work(conv: ConvolutionLayer) -> float:
    """An ungrouped layer's work, with transforms counted as products. Infinite if it has none."""
    axes = _axes(conv)
    is_plain = all(type(a) is WindowAxis and a.stride == a.dilation == 1 for a in (conv.y, conv.x))
    if axes is None or not is_plain or min(conv.inputs, conv.outputs) < CHANNELS:
        return math.inf
    y, x = axes
    taps = y.taps * x.taps
    weights = conv.inputs * conv.outputs
    is_usual = conv.steps[1:] in (
        (conv.inputs * taps, taps, x.taps, 1),
        (1, conv.outputs, x.taps * weights, weights),
    )
    tiles = conv.batch * ceil_div(conv.y.result, y.results) * ceil_div(conv.x.result, x.results)
    inputs, outputs = (round_up(count, CHANNELS) for count in (conv.inputs, conv.outputs))
    products = (max(tiles, 6) + _TILES_FOR_WEIGHTS) * conv.inputs * outputs
    transforms = _PRODUCTS_A_POINT * tiles * (inputs + outputs)
    return y.points * x.points * (products + transforms) if is_usual else math.inf


def _one_group(conv: ConvolutionLayer) -> ConvolutionLayer:
    return dataclasses.replace(conv, batch=1, groups=1)


class _Blocking(NamedTuple):
    tiles: int
    inputs: int
    outputs: int
    height: int  # of a product's tiles


class _Tile(NamedTuple):
    points: Index
    taps: Index
    rows: Index  # of results
    columns: Index
    input_rows: Index
    margin: Index  # how many more columns of inputs it has
    of_inputs: Callee
    of_weights: Callee
    of_products: Callee
    add_energies: Callee
    judge: Callee


class _Image(NamedTuple):
    start: Floats
    channels: Index
    rows: Index
    columns: Index
    top: Index  # padding
    left: Index


class _Tiles(NamedTuple):
    down: Index
    across: Index
    total: Index  # in all the images
    block: Index


class _Points(NamedTuple):
    """The layout of transformed values: a matrix for each point, in each block of inputs."""

    start: Index  # in scratch, unless they are shared
    point_step: Index
    block_step: Index


class _Plan(NamedTuple):
    image: _Image
    weights: Floats
    epilogue: Epilogue
    spoilt: Floats  # not 0 once the method has proved unfit for these values
    shared: Floats
    shares_weights: Index
    channels_last: Index
    outputs_are_last: Index  # in the weights
    result: Extents
    tile: _Tile
    tiles: _Tiles
    block_inputs: Index
    input_blocks: Index
    block_outputs: Index
    output_blocks: Index
    of_image: _Points
    of_weights: _Points
    sums: _Points
    strip: Index  # in scratch
    transposed: Index
    energies: Index
    height: Index
    tile_starts: Table
    multiply: TileRow
    multiply_last: TileRow  # for the last block of outputs
    iterations: Index  # of prefetching, for a block of each of tiles, inputs and outputs


class WinogradConvolution(ConvolutionLayer):
    """The kernel for a convolution that `suits` accepts.

    A transform carries an infinity, or a huge value's rounding, to its whole tile. So a layer that
    meets one is computed again directly.
    """

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        if self.groups == 1:
            is_spoilt = self.write_tiles(inputs, epilogue)
            if self.arithmetic is Arithmetic.FLOATS:
                direct = ChannelsLastConvolution if self.channels_last else PlanarConvolution
                with when(is_spoilt):
                    self.computed_by(direct).write(inputs, epilogue)
            return
        each = _one_group(self).computed_by(WinogradConvolution)
        with loop(self.batch * self.groups) as number:
            group = divide(number, self.groups)[1]
            image = inputs[0] + number * (self.inputs * self.y.extent * self.x.extent)
            start = number * math.prod(each.shape)
            part = epilogue._replace(start=start, first_channel=group * self.outputs)
            each.write([image, inputs[1] + group * self.steps.group], part)

    def write_tiles(self, inputs: list[Floats], epilogue: Epilogue) -> Number:
        """Compute a layer of one group, and tell whether its values have spoilt the result."""
        axes = _axes(self)
        assert axes is not None
        y, x = axes
        points = y.points * x.points
        down = ceil_div(self.y.result, y.results)
        across = ceil_div(self.x.result, x.results)
        tiles = self.batch * down * across
        shares_weights = self.outputs < tiles
        block_tiles, block_inputs, block_outputs, height = self._blocking(tiles, shares_weights)
        tile_blocks = ceil_div(tiles, block_tiles)
        input_blocks = ceil_div(self.inputs, block_inputs)
        output_blocks = ceil_div(self.outputs, block_outputs)

        scratch = Scratch()
        pixels = y.points * (x.results * across + x.taps - 1)
        run = y.results * x.results * min(across, block_tiles) * block_outputs
        strip = scratch.take(
            max(pixels * CHANNELS, run, y.taps * x.taps * _INPUTS_AT_ONCE * block_outputs)
        )
        transposed = scratch.take(run)
        energies = scratch.take(winograd_tiles.patch_floats(y, x, across))
        preparing = Scratch()
        preparing.take(scratch.floats)
        image_step = odd_lines(block_inputs * block_tiles * (1 if shares_weights else tile_blocks))
        weights_step = odd_lines(block_inputs * block_outputs)
        sums_step = odd_lines(block_tiles * block_outputs)
        image_size = points * image_step * input_blocks
        weights_size = (
            points * weights_step * (input_blocks * output_blocks if shares_weights else 1)
        )
        own = scratch.take(image_size if shares_weights else weights_size)
        cycles = tiles * points * self.inputs * self.outputs / cpu().lanes / 2
        each_tile = products.prefetch_iterations(block_inputs, block_outputs, height)
        tile_row = functools.partial(products.tile_row, height=height, arithmetic=self.arithmetic)
        shared_size = weights_size if shares_weights else image_size
        with threads.workspace(shared_size + CHANNELS) as shared:
            spoilt = shared + shared_size
            spoilt.store(constant(0))
            plan = _Plan(
                image=self._image(inputs[0]),
                weights=inputs[1],
                epilogue=epilogue,
                spoilt=spoilt,
                shared=shared,
                shares_weights=shares_weights,
                channels_last=self.channels_last,
                outputs_are_last=self.steps.output == 1,
                result=Extents(self.outputs, self.y.result, self.x.result),
                tile=_tile(y, x),
                tiles=_Tiles(down, across, tiles, block_tiles),
                block_inputs=block_inputs,
                input_blocks=input_blocks,
                block_outputs=block_outputs,
                output_blocks=output_blocks,
                of_image=_Points(own, image_step, points * image_step),
                of_weights=_Points(own, weights_step, points * weights_step),
                sums=_Points(scratch.take(points * sums_step), sums_step, 0),
                strip=strip,
                transposed=transposed,
                energies=energies,
                height=height,
                tile_starts=table(products.row_starts(tiles, height, block_inputs)),
                multiply=tile_row(block_outputs),
                multiply_last=tile_row((self.outputs - 1) % block_outputs + 1),
                iterations=points * block_tiles // height * each_tile,
            )
            pieces = input_blocks * output_blocks if shares_weights else tiles
            threads.parallel_for(_transform_shared, plan, pieces, shared_size / 2, preparing)
            threads.parallel_for(_convolve, plan, tile_blocks * output_blocks, cycles, scratch)
            return spoilt.load().differs(0)

    def _blocking(self, tiles: int, shares_weights: bool) -> _Blocking:
        """The largest blocks that suit the cache, unless they share badly among threads."""
        width = products.widest(products.USUAL_ROWS, cpu()) * cpu().lanes
        most_tiles = _TILES_WITH_SHARED_WEIGHTS if shares_weights else _TILES_WITH_SHARED_IMAGE
        most_inputs = _INPUTS_WITH_SHARED_WEIGHTS if shares_weights else _INPUTS_WITH_SHARED_IMAGE
        most_outputs = max(width, 2 * CHANNELS if shares_weights else CHANNELS)
        inputs = round_up(ceil_div(self.inputs, ceil_div(self.inputs, most_inputs)), CHANNELS)
        widest = min(round_up(self.outputs, CHANNELS), most_outputs)
        fewest = ceil_div(tiles, most_tiles)

        def blocking(count: int, outputs: int) -> _Blocking:
            height = products.best_height(ceil_div(tiles, count), outputs, cpu())
            return _Blocking(round_up(ceil_div(tiles, count), height), inputs, outputs, height)

        def cycles(blocks: _Blocking) -> float:
            return threads.longest_share([*self._job_cycles(tiles, blocks, shares_weights)])

        usual = blocking(fewest, widest)
        if fewest * ceil_div(self.outputs, widest) >= _PLENTY_OF_JOBS:
            return usual
        widths = range(widest, widest // 2 - 1, -CHANNELS)
        best = min((blocking(fewest + n, w) for n in range(3) for w in widths), key=cycles)
        return best if cycles(best) < _WORTH_SMALLER_BLOCKS * cycles(usual) else usual

    def _job_cycles(self, tiles: int, blocks: _Blocking, shares_weights: bool) -> Iterator[float]:
        """The estimated time of each job, for one point of one input channel."""
        for first, output in itertools.product(
            range(0, tiles, blocks.tiles), range(0, self.outputs, blocks.outputs)
        ):
            rows = min(blocks.tiles, tiles - first)
            columns = min(blocks.outputs, self.outputs - output)
            if shares_weights:
                transforms = rows * _PRODUCTS_A_POINT * (not output)
            else:
                transforms = columns * _TILES_FOR_WEIGHTS
            yield (
                products.cycles(rows, columns, blocks.height, cpu()) + transforms / cpu().lanes / 2
            )

    def _image(self, start: Floats) -> _Image:
        y, x = self.y, self.x
        return _Image(start, self.inputs, y.extent, x.extent, top=y.before, left=x.before)


def _tile(y: TileAxis, x: TileAxis) -> _Tile:
    return _Tile(
        points=y.points * x.points,
        taps=y.taps * x.taps,
        rows=y.results,
        columns=x.results,
        input_rows=y.points,
        margin=x.taps - 1,
        of_inputs=winograd_tiles.inputs.variant(y=y, x=x),
        of_weights=winograd_tiles.weights.variant(y=y, x=x),
        of_products=winograd_tiles.results.variant(y=y, x=x),
        add_energies=winograd_tiles.add_energies.variant_if(not x.is_exact, y=y, x=x),
        judge=winograd_tiles.judge.variant_if(not x.is_exact, y=y, x=x),
    )


def _transform_shared(plan: _Plan, jobs: JobRange, scratch: Floats) -> None:
    """Transform the weights or the image, whichever the threads share."""
    shares_weights = index(plan.shares_weights) > 0
    with when(shares_weights), jobs.each() as piece:
        output_block, input_block = divide(piece, plan.input_blocks)
        target = plan.shared + piece * plan.of_weights.block_step
        _transform_weights(plan, output_block, input_block, target, scratch)
    with when(index(plan.shares_weights).equals(0)):
        _transform_image(plan, jobs, plan.shared + jobs.first * plan.block_inputs, scratch)


def _convolve(plan: _Plan, jobs: JobRange, scratch: Floats) -> None:
    """Compute a thread's jobs, each of which is a block of outputs for a block of tiles."""
    shares_weights = index(plan.shares_weights) > 0
    own = scratch + plan.of_image.start
    sums = scratch + plan.sums.start
    prefetcher = new_prefetcher(WEIGHTS + 1, elsewhere=WEIGHTS + 1)
    with jobs.by_rows(plan.output_blocks) as (tile_block, output_blocks):
        first = tile_block * plan.tiles.block
        tiles = JobRange(first, minimum(plan.tiles.block, plan.tiles.total - first))
        with when(shares_weights & output_blocks.is_fresh):
            _transform_image(plan, tiles, own, scratch)
        image = own.where(shares_weights, plan.shared + first * plan.block_inputs)
        with output_blocks.each() as output_block:
            with loop(plan.input_blocks) as input_block:
                with when(index(plan.shares_weights).equals(0)):
                    _transform_weights(plan, output_block, input_block, own, scratch)
                piece = output_block * plan.input_blocks + input_block
                weights = (plan.shared + piece * plan.of_weights.block_step).where(
                    shares_weights, own
                )
                points = image + input_block * plan.of_image.block_step
                _multiply(
                    plan, points, weights, tiles, (output_block, input_block), sums, prefetcher
                )
            _store_results(plan, tiles, output_block * plan.block_outputs, sums, scratch)


def _multiply(
    plan: _Plan,
    image: Floats,
    weights: Floats,
    tiles: JobRange,
    blocks: tuple[Number, Number],
    sums: Floats,
    prefetcher: Prefetcher,
) -> None:
    output_block, input_block = blocks
    channel = input_block * plan.block_inputs
    depth = minimum(plan.block_inputs, plan.image.channels - channel)
    multiply = plan.multiply.where(output_block + 1 < plan.output_blocks, plan.multiply_last)
    with loop(plan.tile.points) as point:
        _prefetch_weights(plan, output_block * plan.input_blocks + input_block, point, prefetcher)
        with loop((tiles.total + plan.height - 1) // plan.height) as step:
            tile = step * plan.height
            is_whole = tile + plan.height <= tiles.total
            starts = plan.tile_starts.where(is_whole, plan.tile_starts + plan.height)
            right = weights + point * plan.of_weights.point_step
            own = sums + (point * plan.sums.point_step + tile * plan.block_outputs)
            multiply(
                LeftMatrix(
                    image + (point * plan.of_image.point_step + tile * plan.block_inputs), starts
                ),
                RightMatrix(right, plan.block_outputs),
                depth,
                Sums(own, plan.block_outputs, channel),
                prefetcher,
            )


def _prefetch_weights(plan: _Plan, piece: Number, point: Number, prefetcher: Prefetcher) -> None:
    """Prefetch the next block of weights. Where outputs are last, each tap is a region."""
    inputs = plan.image.channels
    outputs = plan.result.planes
    taps = plan.tile.taps
    is_first = point.equals(0)
    shares_weights = index(plan.shares_weights) > 0
    pieces = index(plan.output_blocks * plan.input_blocks)
    following = select(piece + 1 < pieces, piece + 1, 0)
    size = plan.of_weights.block_step
    with when(shares_weights & is_first & (pieces * size > _CACHED_POINTS)):
        prefetcher.request(
            WEIGHTS,
            Region(plan.shared + following * size, RegionShape(0, 1, size)),
            plan.iterations,
        )
    with when(shares_weights.equals(0) & (is_first | (index(plan.outputs_are_last) > 0))):
        output_block, input_block = divide(following, plan.input_blocks)
        output = output_block * plan.block_outputs
        channel = input_block * plan.block_inputs
        with when(index(plan.outputs_are_last).equals(0)):
            block = RegionShape(inputs * taps, plan.block_outputs, plan.block_inputs * taps)
            prefetcher.request(
                WEIGHTS,
                Region(plan.weights + (output * inputs + channel) * taps, block),
                plan.iterations,
            )
        points_a_tap = index(plan.tile.points) // taps
        tap, rest = divide(point, points_a_tap)
        with when((index(plan.outputs_are_last) > 0) & rest.equals(0) & (tap < taps)):
            start = plan.weights + ((tap * inputs + channel) * outputs + output)
            block = RegionShape(outputs, plan.block_inputs, plan.block_outputs)
            prefetcher.request(
                WEIGHTS, Region(start, block), plan.iterations * points_a_tap // plan.tile.points
            )


def _transform_weights(
    plan: _Plan, output_block: Number, input_block: Number, target: Floats, scratch: Floats
) -> None:
    inputs = plan.image.channels
    outputs = plan.result.planes
    output = output_block * plan.block_outputs
    first = input_block * plan.block_inputs
    count = minimum(plan.block_outputs, outputs - output)
    end = minimum(first + plan.block_inputs, inputs)
    taps = View(scratch + plan.strip, plan.tile.taps * plan.block_outputs, plan.block_outputs)
    with when(count < plan.block_outputs):
        copies.fill.variant(value=0.0)(taps.start, _INPUTS_AT_ONCE * taps.plane_step)
    with loop((end - first + (_INPUTS_AT_ONCE - 1)) // _INPUTS_AT_ONCE) as step:
        channel = first + step * _INPUTS_AT_ONCE
        depth = minimum(_INPUTS_AT_ONCE, end - channel)
        with when(index(plan.outputs_are_last) > 0):
            source = View(plan.weights + (channel * outputs + output), outputs, inputs * outputs)
            copies.copy.variant(step=1)(source, taps, Extents(depth, plan.tile.taps, count))
        with when(index(plan.outputs_are_last).equals(0)):
            start = plan.weights + (output * inputs + channel) * plan.tile.taps
            copies.transpose(
                View(start, 0, inputs * plan.tile.taps),
                taps,
                Extents(1, count, depth * plan.tile.taps),
            )
        points = View(
            target + (channel - first) * plan.block_outputs,
            plan.of_weights.point_step,
            plan.block_outputs,
        )
        plan.tile.of_weights(taps, points, depth, (count + (cpu().lanes - 1)) // cpu().lanes)


def _transform_image(plan: _Plan, tiles: JobRange, target: Floats, scratch: Floats) -> None:
    image = plan.image
    tile = plan.tile
    strip = scratch + plan.strip
    plane = image.rows * image.columns
    rounds = tile.judge.is_null().equals(0)
    with tiles.by_rows(plan.tiles.across) as (number, run):
        n, down = divide(number, plan.tiles.down)
        top = down * tile.rows - image.top
        left = run.first * tile.columns - image.left
        width = run.total * tile.columns + tile.margin
        pitch = width * CHANNELS
        above, rows = window_axes.inside(top, 1, tile.input_rows, image.rows)
        before, columns = window_axes.inside(left, 1, width, image.columns)
        with when((rows < tile.input_rows) | (columns < width)):
            copies.fill.variant(value=0.0)(strip, tile.input_rows * pitch)
        inside = View(strip + (above * pitch + before * CHANNELS), pitch, CHANNELS)
        pixel = (top + above) * image.columns + left + before
        start = image.start + n * plane * image.channels
        first = target + (number * plan.tiles.across + run.first - tiles.first) * plan.block_inputs
        with loop((image.channels + (CHANNELS - 1)) // CHANNELS) as step:
            channel = step * CHANNELS
            count = minimum(CHANNELS, image.channels - channel)
            with when(index(plan.channels_last) > 0):
                corner = start + (pixel * image.channels + channel)
                source = View(corner, image.columns * image.channels, image.channels)
                copies.copy.variant(step=1)(source, inside, Extents(rows, columns, count))
            with when(index(plan.channels_last).equals(0)):
                source = View(start + (channel * plane + pixel), image.columns, plane)
                copies.transpose(source, inside, Extents(rows, count, columns))
            block, within = divide(channel, plan.block_inputs)
            place = first + (block * plan.of_image.block_step + within)
            points = View(place, plan.of_image.point_step, plan.block_inputs)
            tile.of_inputs(strip, pitch, points, run.total)
            with when(rounds):
                tile.add_energies(strip, width, scratch + plan.energies, step)
        with when(rounds):
            tile.judge(scratch + plan.energies, run.total, plan.spoilt)


def _store_results(
    plan: _Plan, tiles: JobRange, output: Number, sums: Floats, scratch: Floats
) -> None:
    """Transform a block's sums back to pixels, and hand them to the epilogue."""
    result = plan.result
    tile = plan.tile
    channels = minimum(plan.block_outputs, result.planes - output)
    vectors = (channels + (cpu().lanes - 1)) // cpu().lanes
    with tiles.by_rows(plan.tiles.across) as (number, run):
        n, down = divide(number, plan.tiles.down)
        top = down * tile.rows
        left = run.first * tile.columns
        rows = minimum(tile.rows, result.rows - top)
        columns = minimum(run.total * tile.columns, result.columns - left)
        first = sums + (number * plan.tiles.across + run.first - tiles.first) * plan.block_outputs
        strip = View(
            scratch + plan.strip, run.total * tile.columns * plan.block_outputs, plan.block_outputs
        )
        points = View(first, plan.sums.point_step, plan.block_outputs)
        plan.tile.of_products(points, strip, run.total, vectors, plan.spoilt)
        with when(index(plan.channels_last) > 0):
            row_step = result.columns * result.planes
            offset = (n * result.rows + top) * row_step + left * result.planes + output
            place = Destination(offset, row_step, result.planes, output)
            plan.epilogue(strip, place, Extents(rows, columns, channels))
        with when(index(plan.channels_last).equals(0)):
            transposed = scratch + plan.transposed
            copies.transpose(
                strip, View(transposed, columns, rows * columns), Extents(rows, columns, channels)
            )
            plane = result.rows * result.columns
            offset = (n * result.planes + output) * plane + top * result.columns + left
            plan.epilogue(
                View(transposed, rows * columns, columns),
                Destination(offset, plane, result.columns, output),
                copies.merged_rows(Extents(channels, rows, columns), columns, result.columns),
            )
