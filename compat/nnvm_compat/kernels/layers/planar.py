"""An NCHW convolution or its transpose as a matrix product, with vectors across the pixels.

A thread copies a band of the image into a panel that fits its cache, and multiplies it by a few
rows of weights at a time. The weights are read where they lie, so they need no packing.
"""

import itertools
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    CACHE_LINE,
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
    maximum,
    minimum,
    round_up,
    select,
    table,
    threads,
    when,
)
from nnvm_compat.kernels.layers.kernel import ConvolutionLayer
from nnvm_compat.kernels.routines import copies, leftover, products, window_axes
from nnvm_compat.kernels.routines.epilogue import Destination, Epilogue, Finish
from nnvm_compat.kernels.routines.leftover import Leftover
from nnvm_compat.kernels.routines.panels import Packing, Panel
from nnvm_compat.kernels.routines.prefetch import (
    IMAGE,
    WEIGHTS,
    Prefetcher,
    Region,
    RegionShape,
    new_prefetcher,
)
from nnvm_compat.kernels.routines.products import LeftMatrix, RightMatrix, Sums, TileRow
from nnvm_compat.kernels.routines.window_axes import Bands, WindowAxis

_PANEL_VECTORS = 4096  # 128 KiB for AVX2: half of the smallest second cache that such a CPU has
_BAND_POSITIONS = 512
_MOST_DEPTH = 768  # so that a tile's weights stay in the first cache
_PREFETCHED_STREAMS = 16  # as many as a CPU will prefetch
_PLAIN_STREAMS = 8  # as many as the first cache has ways
_CACHED_WEIGHTS = 2**16
_PAGE = 1024  # floats
_WORTH_A_COPY = 192  # outputs
_CYCLES_A_ROW = 4  # to start copying one


class _Phases(NamedTuple):
    """The result's phases, each with its own taps. Only a transposed convolution has several."""

    down: Index
    across: Index
    taps: Table  # how many each has
    first_offsets: Table
    interleave: Callee
    mixed: Index  # in scratch, of the interleaved sums


class _Plan(NamedTuple):
    image: Floats
    weights: Floats
    epilogue: Epilogue
    packing: Packing
    is_padded: Index
    y: Bands
    x: Bands
    result_rows: Index
    result_columns: Index
    groups: Index
    outputs: Index
    inputs: Index
    block: Index  # channels in a panel
    height: Index
    row_tiles: Index
    group_step: Index  # in the weights
    output_step: Index
    input_step: Index
    tile_weights: RegionShape
    has_many_weights: Index  # too many to stay in the cache, or of several groups
    row_starts: Table
    weight_offsets: Table
    panel_offsets: Table
    multiply: TileRow
    lines: Index  # of a band that are finished in registers one by one, or 0
    line_step: Index  # in the sums
    in_place: Index
    results_ahead: Index
    sums: Index  # in scratch
    sums_step: Index
    tile_step: Index  # to the next tile's sums; 0 where each is stored before the next starts
    iterations: Index  # of prefetching, in a tile
    phases: _Phases
    leftover: Leftover


class PlanarConvolution(ConvolutionLayer):
    """The kernel for an NCHW convolution or its transpose."""

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        y, x = self._axes()
        panel = self._panel(y, x)
        block = self._block(panel)
        counts, in_weights, in_panel = self._reductions(y, x, panel, block)
        steps = self.steps
        is_flat = len(counts) == 1 and in_weights == list(range(len(in_weights)))
        shortest = ((self.inputs - 1) % block + 1) * counts[0]
        may_leave = is_flat and shortest >= cpu().lanes
        rest = leftover.count(panel.positions, self.outputs) if may_leave else 0
        positions = panel.positions - rest
        lines = self._lines(panel, x, rest) if len(counts) == 1 else 0
        lines *= epilogue.in_registers() is not None
        if lines > 1:
            rest, positions = 0, panel.columns
        gathers = counts != [1]
        height = products.best_height(self.outputs, positions, cpu())
        multiply = products.tile_row(
            positions,
            height,
            gathers_left=not is_flat,
            gathers_right=gathers,
            arithmetic=self.arithmetic,
            fused=epilogue.in_registers() if lines else None,
        )
        row_tiles = ceil_div(self.outputs, height)
        sums_step = round_up(positions + rest, CACHE_LINE) * max(1, lines)
        tile = len(counts) * height * sums_step
        scratch = Scratch()
        in_place = lines == 1 and y.is_pointwise and x.is_pointwise and not self._aliases(x)
        scratch.take(0 if in_place else block * panel.channel_step)
        plan = _Plan(
            image=inputs[0],
            weights=inputs[1],
            epilogue=epilogue,
            packing=panel.packing(y, x),
            is_padded=y.reads_padding or x.reads_padding,
            y=window_axes.bands(y.positions, panel.rows),
            x=window_axes.bands(x.positions, panel.columns),
            result_rows=y.result,
            result_columns=x.result,
            groups=self.groups,
            outputs=self.outputs,
            inputs=self.inputs,
            block=block,
            height=height,
            row_tiles=row_tiles,
            group_step=steps.group,
            output_step=steps.output,
            input_step=steps.input,
            tile_weights=self._tile_weights(height, block),
            has_many_weights=self.groups > 1
            or self.outputs * self.inputs * y.size * x.size > _CACHED_WEIGHTS,
            row_starts=table(products.row_starts(self.outputs, height, steps.output)),
            weight_offsets=products.NO_TABLE if is_flat else table(in_weights),
            panel_offsets=table(in_panel) if gathers else products.NO_TABLE,
            multiply=multiply,
            lines=lines,
            line_step=round_up(positions, CACHE_LINE),
            in_place=in_place,
            results_ahead=self.leaves_cache * products.widest(height, cpu()) * cpu().lanes,
            sums=scratch.take(tile * (row_tiles if block < self.inputs else 1)),
            sums_step=sums_step,
            tile_step=tile if block < self.inputs else 0,
            iterations=sum(
                products.prefetch_iterations(block * count, positions, height) for count in counts
            ),
            phases=_phases(y, x, counts, block, scratch.take(len(x.phases) * height * sums_step)),
            leftover=leftover.leftover(
                positions, rest, len(in_panel), height, self.arithmetic, scratch
            ),
        )
        bands = ceil_div(y.positions, panel.rows) * ceil_div(x.positions, panel.columns)
        jobs = self.batch * bands * self.groups * row_tiles
        grain = 1 if in_place or block == self.inputs else row_tiles
        threads.parallel_for(_convolve, plan, jobs, self.products / cpu().lanes / 2, scratch, grain)

    def _axes(self) -> tuple[WindowAxis, WindowAxis]:
        """The height and width to compute over. Under a 1x1 window, an image is one long row."""
        if not (self.y.is_pointwise and self.x.is_pointwise):
            return self.y, self.x
        pixels = self.y.extent * self.x.extent
        return WindowAxis(1, 1), WindowAxis(pixels, pixels)

    def _aliases(self, x: WindowAxis) -> bool:
        """Whether planes fall in the same sets of a cache, and are read too often to bear that."""
        return x.extent % _PAGE == 0 and self.outputs >= _WORTH_A_COPY

    def _lines(self, panel: Panel, x: WindowAxis, rest: int) -> int:
        """In how many runs a band's results lie side by side, or 0 if they fill vectors poorly."""
        lanes = cpu().lanes
        if panel.rows == 1 or panel.pitch == x.result:
            return int(panel.positions - rest >= lanes)
        is_full = panel.rows * round_up(panel.columns, lanes) <= 1.05 * round_up(
            panel.positions, lanes
        )
        return panel.rows if is_full and panel.columns >= 3 * lanes else 0

    def _reductions(
        self, y: WindowAxis, x: WindowAxis, panel: Panel, block: int
    ) -> tuple[list[int], list[int], list[int]]:
        """Each phase's count of taps, and each product's offset in the weights and the panel."""
        phases = [list(itertools.product(*taps)) for taps in itertools.product(y.phases, x.phases)]
        reads = [(channel, *taps) for phase in phases for channel in range(block) for taps in phase]
        steps = self.steps
        return (
            [len(phase) for phase in phases],
            [c * steps.input + a.place * steps.row + b.place * steps.column for c, a, b in reads],
            [c * panel.channel_step + panel.place(a.offset, b.offset) for c, a, b in reads],
        )

    def _tile_weights(self, height: int, block: int) -> RegionShape:
        (outer, rows), (inner, columns) = sorted(
            [(self.steps.output, height), (self.steps.input, block)], reverse=True
        )
        return RegionShape(outer, rows, inner * columns)

    def _panel(self, y: WindowAxis, x: WindowAxis) -> Panel:
        """The fastest layout of a panel.

        More copies take longer to make, but leave fewer useless positions between the rows.
        """
        lanes = cpu().lanes
        most = _BAND_POSITIONS // max(1, len(x.phases) * len(y.phases) // 4)
        columns = window_axes.even_length(x.positions, most, 2 * lanes)
        if y.positions == 1 and x.positions > most:
            count = ceil_div(x.positions, most)
            count += count * self.batch * self.groups % 2
            columns = round_up(ceil_div(x.positions, count), lanes)
        rows = (
            window_axes.even_length(y.positions, most // columns) if columns == x.positions else 1
        )

        def cycles(panel: Panel) -> float:
            copying = panel.copied_rows * (1.5 * ceil_div(panel.pitch, lanes) + _CYCLES_A_ROW)
            rest = leftover.count(panel.positions, self.outputs) if type(x) is WindowAxis else 0
            vectors = ceil_div(panel.positions - rest, lanes) + 1.5 * rest / lanes
            return copying + vectors * self.outputs * y.size * x.size / 2

        ways = window_axes.fewest_copies, window_axes.copy_for_each_tap
        return min((Panel(rows, columns, a(y), b(x)) for a in ways for b in ways), key=cycles)

    def _block(self, panel: Panel) -> int:
        """How many channels go into a panel."""
        most = _PANEL_VECTORS * cpu().lanes * (1 + cpu().have_large_cache) // panel.channel_step
        most = min(most, _MOST_DEPTH // (self.y.size * self.x.size))
        if self.steps.output < self.steps.input:  # each channel's weights are a stream of their own
            most = min(most, _PREFETCHED_STREAMS if cpu().need_prefetch else _PLAIN_STREAMS)
        return ceil_div(self.inputs, ceil_div(self.inputs, max(1, most)))


def _phases(y: WindowAxis, x: WindowAxis, counts: list[int], block: int, mixed: int) -> _Phases:
    return _Phases(
        down=len(y.phases),
        across=len(x.phases),
        taps=table(counts),
        first_offsets=table(block * n for n in itertools.accumulate(counts, initial=0)),
        interleave=copies.interleave.variant_if(len(x.phases) > 1, ways=len(x.phases)),
        mixed=mixed,
    )


class _Band(NamedTuple):
    group: Number
    image: Number  # each group of each image counts as one
    row: Number
    column: Number


def _convolve(plan: _Plan, jobs: JobRange, panel: Floats) -> None:
    """Compute a thread's jobs, each of which is a tile of outputs for a band of one group."""
    is_scattered = index(plan.output_step) < plan.input_step  # as a transposed layer's weights are
    prefetcher = new_prefetcher(elsewhere=select(is_scattered, index(WEIGHTS + 1), 0))
    with jobs.by_rows(plan.row_tiles) as (run, tiles):
        band = _band(plan, run)
        is_first = run * plan.row_tiles <= jobs.first
        is_moved = (is_first | band.group.equals(0)) & tiles.is_fresh
        with when((is_first & jobs.is_fresh) | (is_moved & (index(plan.is_padded) > 0))):
            copies.fill.variant(value=0.0)(panel, plan.sums)
        with loop((plan.inputs + plan.block - 1) // plan.block) as number:
            first = number * plan.block
            channels = minimum(plan.block, plan.inputs - first)
            is_last = (first + channels).equals(plan.inputs)
            image = _image(plan, band, first)
            in_place = index(plan.in_place) > 0
            is_stale = tiles.is_fresh | (channels < plan.inputs)
            with when(is_stale & in_place.equals(0)):
                plan.packing.pack(image, band.row, band.column, channels, panel)
            right = RightMatrix(
                (image + band.column).where(in_place, panel),
                select(in_place, index(plan.packing.across.extent), plan.packing.channel_step),
                plan.panel_offsets,
            )
            with when(is_stale):
                depth = channels * plan.phases.taps[0]
                plan.leftover.gather(right, depth, panel)
            following = _band(plan, select(is_last, run + 1, run))
            then = select(is_last, index(0), first + channels)
            source = plan.packing.source(
                _image(plan, following, then), following.row, following.column, plan.block
            )
            prefetcher.request(IMAGE, source, plan.iterations * tiles.total)
            with tiles.each() as tile:
                is_end = (tile + 1).equals(tiles.first + tiles.total)
                own_weights = _weights(plan, band, tile, first)
                weights = _weights(plan, following, tiles.first, then).where(
                    is_end, _weights(plan, band, tile + 1, first)
                )
                with when(is_first | (index(plan.has_many_weights) > 0)):
                    prefetcher.request(WEIGHTS, Region(weights, plan.tile_weights), plan.iterations)
                with when(is_last):
                    _prefetch_results(plan, band, tile * plan.height, prefetcher)
                sums = panel + (plan.sums + tile * plan.tile_step)
                output = tile * plan.height
                left = LeftMatrix(
                    own_weights,
                    plan.row_starts.where(tile + 1 < plan.row_tiles, plan.row_starts + plan.height),
                    ahead=own_weights.distance_to(weights),
                )
                own = Sums(sums, plan.sums_step, first)
                finish = _finish(plan, band, output, is_last)
                _multiply(plan, left, right, channels, panel, own, finish, prefetcher)
                with when(is_last & index(plan.lines).equals(0)):
                    _store_results(plan, band, output, sums, panel + plan.phases.mixed)
                with when((index(finish.is_due) > 0) & (index(plan.leftover.total) > 0)):
                    plan.epilogue(
                        View(sums + plan.leftover.first, plan.sums_step, 0),
                        Destination(
                            finish.offset + plan.leftover.first, finish.row_step, 0, finish.channel
                        ),
                        Extents(finish.last_row + 1, 1, plan.leftover.total),
                    )


def _band(plan: _Plan, run: Number) -> _Band:
    place, group = divide(run, plan.groups)
    n, row, column = window_axes.band_start(place, plan.y, plan.x)
    return _Band(group, n * plan.groups + group, row, column)


def _image(plan: _Plan, band: _Band, channel: Number) -> Floats:
    pixels = plan.packing.down.extent * plan.packing.across.extent
    return plan.image + (band.image * plan.inputs + channel) * pixels


def _weights(plan: _Plan, band: _Band, tile: Index, channel: Number) -> Floats:
    row = tile * plan.height * plan.output_step
    return plan.weights + (band.group * plan.group_step + row + channel * plan.input_step)


def _prefetch_results(plan: _Plan, band: _Band, output: Number, prefetcher: Prefetcher) -> None:
    plane = plan.result_rows * plan.result_columns
    row_step = plan.phases.down * plan.result_columns
    corner = band.row * row_step + band.column * plan.phases.across
    length = plan.y.length * row_step - plan.result_columns + plan.x.length * plan.phases.across
    offset = (band.image * plan.outputs + output) * plane + corner
    plan.epilogue.prefetch(
        prefetcher, offset, RegionShape(plane, plan.height, length), plan.iterations
    )


def _finish(plan: _Plan, band: _Band, output: Number, is_last: Number) -> Finish:
    plane = plan.result_rows * plan.result_columns
    corner = band.row * plan.result_columns + band.column
    return plan.epilogue.finish(
        select(is_last, index(plan.lines), 0),
        (band.image * plan.outputs + output) * plane + corner,
        plane,
        minimum(plan.height, plan.outputs - output),
        band.group * plan.outputs + output,
        plan.results_ahead,
    )


def _multiply(
    plan: _Plan,
    left: LeftMatrix,
    right: RightMatrix,
    channels: Number,
    panel: Floats,
    sums: Sums,
    finish: Finish,
    prefetcher: Prefetcher,
) -> None:
    with loop(plan.phases.down * plan.phases.across) as phase, loop(maximum(plan.lines, 1)) as line:
        first = plan.phases.first_offsets[phase]
        depth = channels * plan.phases.taps[phase]
        start = phase * plan.height * plan.sums_step + line * plan.line_step
        plan.multiply(
            left._replace(offsets=plan.weight_offsets + first),
            RightMatrix(
                right.start + line * plan.packing.pitch, right.row_step, right.offsets + first
            ),
            depth,
            sums._replace(start=sums.start + start),
            prefetcher,
            finish._replace(offset=finish.offset + line * plan.result_columns),
        )
    plan.leftover.multiply(left, channels * plan.phases.taps[0], sums, panel)


def _store_results(plan: _Plan, band: _Band, output: Number, sums: Floats, mixed: Floats) -> None:
    """Interleave a tile's phases, and hand them to the epilogue."""
    phases = plan.phases
    size = plan.height * plan.sums_step
    left = band.column * phases.across
    columns = minimum(plan.x.length * phases.across, plan.result_columns - left)
    plane = plan.result_rows * plan.result_columns
    pitch = plan.packing.pitch * phases.across
    row_step = phases.down * plan.result_columns
    with loop(phases.down) as phase:
        source = sums + phase * phases.across * size
        is_mixed = index(phases.across) > 1
        with when(is_mixed):
            phases.interleave(View(source, 0, size), mixed, size)
        top = band.row * phases.down + phase
        rows = minimum(plan.y.length, (plan.result_rows - top + phases.down - 1) // phases.down)
        offset = (band.image * plan.outputs + output) * plane + top * plan.result_columns + left
        plan.epilogue(
            View(mixed.where(is_mixed, source), plan.sums_step * phases.across, pitch),
            Destination(offset, plane, row_step, band.group * plan.outputs + output),
            copies.merged_rows(
                Extents(minimum(plan.height, plan.outputs - output), rows, columns), pitch, row_step
            ),
        )
