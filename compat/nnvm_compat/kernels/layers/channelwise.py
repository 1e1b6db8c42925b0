"""Windows that keep each channel to itself: depthwise convolution and pooling.

The image is read where it lies. Only an NCHW one is first copied with its padding, where vectors
have no masks or the stride is long.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from nnvm_compat.kernels.language import (
    Callee,
    Floats,
    Index,
    JobRange,
    Number,
    Scratch,
    Table,
    ceil_div,
    cpu,
    index,
    loop,
    maximum,
    minimum,
    round_up,
    table,
    threads,
    when,
)
from nnvm_compat.kernels.layers.kernel import WeightSteps, WindowLayer
from nnvm_compat.kernels.routines import copies, sliding, window_axes
from nnvm_compat.kernels.routines.epilogue import Epilogue
from nnvm_compat.kernels.routines.panels import Packing, Panel
from nnvm_compat.kernels.routines.products import NO_TABLE
from nnvm_compat.kernels.routines.sliding import Band, Geometry, Steps
from nnvm_compat.kernels.routines.window_axes import Bands, WindowAxis

MOST_WINDOW_LINES = 16  # they are unrolled
_BLOCK_LINES = 8
_CACHED_FLOATS = 3072  # of a band's copy; with its results, that fits the first cache
_PREFETCHED_PLANE = 512  # floats; the CPU's own prefetcher keeps up with smaller ones
_MOST_COLUMNS = 256
_MOST_CHANNELS = 256  # in a pass along a row, where they are last


class _Counts(NamedTuple):
    """How many inputs a mean is over, for each row and column of the result."""

    is_needed: Index
    rows: Table
    columns: Table
    place: Index  # in scratch, of their products for a band
    row_step: Index


class _Axis(NamedTuple):
    extent: Index
    result: Index
    stride: Index
    before: Index
    bands: Bands


class _Plan(NamedTuple):
    image: Floats
    weights: Floats
    weight_step: Index  # between channels
    epilogue: Epilogue
    slide: Callee
    counts: _Counts
    y: _Axis
    x: _Axis
    channels: Index
    blocks: Bands  # of channels
    fill: Callee
    # The padding is in rows at the start of scratch.
    padding_rows: Index
    padding_step: Index
    padding_length: Index


class _CopyingPlan(NamedTuple):
    common: _Plan
    packing: Packing


class _Layout(NamedTuple):
    """How a layer is cut into jobs, and how those read their inputs."""

    channels: int
    rows: int
    columns: int
    lanes: int
    lines: WindowAxis
    source: Steps
    places: list[int]
    padding: tuple[int, int, int]
    is_masked: bool = False


def can_unroll(layer: WindowLayer) -> bool:
    return (layer.x if layer.channels_last else layer.y).size <= MOST_WINDOW_LINES


def _block_lines(axis: WindowAxis) -> int:
    return window_axes.even_length(axis.result, _BLOCK_LINES)


def _of_band(y: WindowAxis, rows: int) -> WindowAxis:
    """The axis of so many rows of results, in a copy that has its padding."""
    return WindowAxis(y.span(rows), rows, y.size, y.stride, y.dilation)


@dataclass(frozen=True)
class _Channelwise(WindowLayer):
    kind: ClassVar[sliding.Kind]

    @property
    def _weight_steps(self) -> WeightSteps:
        return WeightSteps(0, 0, 0, 0, 0)

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        scratch = Scratch()
        cycles = self.products / cpu().lanes
        if self.channels_last:
            plan, jobs = self._plan(inputs, epilogue, self._by_pixels(), scratch)
            threads.parallel_for(_channels_last, plan, jobs, cycles, scratch)
        elif cpu().are_avx and self.x.stride <= 2:
            plan, jobs = self._plan(inputs, epilogue, self._by_planes(), scratch)
            threads.parallel_for(_planar, plan, jobs, cycles, scratch)
        else:
            layout, packing = self._by_copies()
            plan, jobs = self._plan(inputs, epilogue, layout, scratch)
            threads.parallel_for(_from_copies, _CopyingPlan(plan, packing), jobs, cycles, scratch)

    def _counts(self, place: int, row_step: int) -> _Counts:
        return _Counts(False, NO_TABLE, NO_TABLE, place, row_step)

    def _by_pixels(self) -> _Layout:
        y, x = self.y, self.x
        lanes = copies.widest_within(self.groups)
        channels = window_axes.even_length(self.groups, _MOST_CHANNELS, lanes)
        step = y.dilation * x.extent * self.groups
        places = [row * step for row in range(y.size)]
        padding = y.size * x.reads_padding, step, channels
        return _Layout(channels, 1, x.result, lanes, x, Steps(0, self.groups), places, padding)

    def _by_planes(self) -> _Layout:
        y, x = self.y, self.x
        lanes = next(n for n in (4, 8, 16) if n >= min(x.result, cpu().lanes))
        places = [column * x.dilation for column in range(x.size)]
        padding = int(y.reads_padding), 0, x.span(round_up(x.result, lanes)) + lanes
        source = Steps(y.extent * x.extent, x.extent)
        return _Layout(1, y.result, x.result, lanes, y, source, places, padding, is_masked=True)

    def _by_copies(self) -> tuple[_Layout, Packing]:
        y, x = self.y, self.x
        columns = window_axes.even_length(x.result, _MOST_COLUMNS, cpu().lanes)
        most_rows = _CACHED_FLOATS // (x.span(columns) * y.stride)
        rows = window_axes.even_length(y.result, most_rows, _block_lines(y))
        # Rows are copied whole: `slide` applies the stride between them.
        whole = WindowAxis(y.extent, y.span(y.result), before=y.before)
        across = window_axes.fewest_copies(x)
        panel = Panel(y.span(rows), columns, window_axes.fewest_copies(whole), across)
        channels = window_axes.even_length(self.groups, _CACHED_FLOATS // panel.channel_step)
        layout = _Layout(
            channels,
            rows,
            columns,
            copies.widest_within(columns),
            lines=_of_band(y, rows),
            source=Steps(panel.channel_step, panel.pitch),
            places=[panel.place(-y.before, offset) for offset in x.offsets],
            padding=(1, 0, channels * panel.channel_step),
        )
        return layout, panel.packing(whole, x)

    def _geometry(self, layout: _Layout, counts_step: int) -> Geometry:
        y, x = self.y, self.x
        steps = self._weight_steps
        if self.channels_last:
            result = Steps(0, self.groups)
            factors = Steps(0, 1) if self.kind == "mean" else Steps(0, steps.column, steps.row)
        else:
            result = Steps(y.result * x.result, x.result)
            weights = Steps(steps.group, steps.row, steps.column)
            factors = Steps(0, counts_step) if self.kind == "mean" else weights
        height = _block_lines(layout.lines)
        is_large = layout.is_masked and y.stride <= 2 and y.extent * x.extent > _PREFETCHED_PLANE
        return Geometry(
            self.kind,
            self.arithmetic,
            layout.lines,
            across=y if self.channels_last else x,
            places=tuple(layout.places),
            is_masked=layout.is_masked,
            length=layout.channels if self.channels_last else layout.columns,
            lanes=layout.lanes,
            height=height,
            source=layout.source,
            result=result,
            factors=factors,
            lines_ahead=is_large * height * max(1, _PREFETCHED_PLANE // (height * x.result)),
        )

    def _plan(
        self, inputs: list[Floats], epilogue: Epilogue, layout: _Layout, scratch: Scratch
    ) -> tuple[_Plan, int]:
        """The plan, and the number of its jobs."""
        y, x = (
            _Axis(a.extent, a.result, a.stride, a.before, window_axes.bands(a.result, length))
            for a, length in ((self.y, layout.rows), (self.x, layout.columns))
        )
        count, step, length = layout.padding
        scratch.take((count - 1) * step + length if count else 0)
        counts_step = max(layout.columns, layout.lanes)
        counts = scratch.take(layout.rows * counts_step if self.kind == "mean" else 0)
        geometry = self._geometry(layout, counts_step)
        plan = _Plan(
            inputs[0],
            inputs[-1],
            self._weight_steps.group,
            epilogue,
            sliding.slide.variant(geometry=geometry, fused=epilogue.fused),
            self._counts(counts, counts_step),
            y,
            x,
            self.groups,
            window_axes.bands(self.groups, layout.channels),
            copies.fill.variant(value=sliding.filler_of(self.kind)),
            *layout.padding,
        )
        bands = ceil_div(self.y.result, layout.rows) * ceil_div(self.x.result, layout.columns)
        return plan, self.batch * bands * ceil_div(self.groups, layout.channels)


@dataclass(frozen=True)
class Depthwise(_Channelwise):
    """The kernel for a depthwise convolution. If channels are last, so are the weights'."""

    steps: WeightSteps
    kind = "weighted"

    @property
    def _weight_steps(self) -> WeightSteps:
        return self.steps

    def band_geometry(self, rows: int, plane_step: int) -> Geometry:
        """The geometry of so many NCHW rows, read from planes that are padded above and below."""
        source = Steps(plane_step, self.x.extent)
        return self._geometry(
            self._by_planes()._replace(lines=_of_band(self.y, rows), source=source), 0
        )


class MaxPooling(_Channelwise):
    kind = "max"


@dataclass(frozen=True)
class MeanPooling(_Channelwise):
    counted: tuple[range, range]  # the rows and columns that count, which may include padding
    kind = "mean"

    def _counts(self, place: int, row_step: int) -> _Counts:
        rows, columns = (
            table(
                max(0, min(start + axis.size, counted.stop) - max(start, counted.start))
                for start in range(
                    -axis.before, axis.result * axis.stride - axis.before, axis.stride
                )
            )
            for axis, counted in zip((self.y, self.x), self.counted, strict=True)
        )
        return _Counts(True, rows, columns, place, row_step)


def _band(plan: _Plan, number: Number, scratch: Floats) -> tuple[Number, Number, Number]:
    """The image, row and column that a band starts at. This also works out its divisors."""
    n, top, left = window_axes.band_start(number, plan.y.bands, plan.x.bands)
    counts = plan.counts
    with (
        when(index(counts.is_needed) > 0),
        loop(plan.y.bands.length) as row,
        loop(counts.row_step) as at,
    ):
        column = minimum(left + at, plan.x.result - 1)
        count = maximum(counts.rows[top + row] * counts.columns[column], 1)
        (scratch + (counts.place + row * counts.row_step + at)).store(count.cast("sitofp", "float"))
    return n, top, left


def _pad(plan: _Plan, scratch: Floats) -> None:
    with loop(plan.padding_rows) as row:
        plan.fill(scratch + row * plan.padding_step, plan.padding_length)


def _slide(
    plan: _Plan, planes: JobRange, corner: Floats, first: Index, offset: Index, scratch: Floats
) -> None:
    """Compute a band, from the channel `planes.first` on."""
    epilogue = plan.epilogue
    weights = plan.weights + planes.first * plan.weight_step
    factors = (scratch + plan.counts.place).where(index(plan.counts.is_needed) > 0, weights)
    offset, channel = offset + epilogue.start, planes.first + epilogue.first_channel
    plan.slide(
        Band(planes.total, corner, first, scratch, factors, epilogue.tensors, offset, channel)
    )


def _planar(plan: _Plan, jobs: JobRange, scratch: Floats) -> None:
    """Compute a thread's jobs, each of which is one channel of an image."""
    y, x = plan.y, plan.x
    _pad(plan, scratch)
    with jobs.by_rows(plan.channels) as (image, channels):
        _band(plan, image, scratch)
        plane = image * plan.channels + channels.first
        corner = plan.image + ((plane * y.extent - y.before) * x.extent - x.before)
        _slide(plan, channels, corner, 0, plane * y.result * x.result, scratch)


def _from_copies(whole: _CopyingPlan, jobs: JobRange, panel: Floats) -> None:
    """Compute a thread's jobs, each of which is a band of a block of channels."""
    plan, packing = whole
    y, x = plan.y, plan.x
    with jobs.by_rows(plan.blocks.total) as (band, blocks):
        _pad(plan, panel)
        n, top, left = _band(plan, band, panel)
        with blocks.each() as block:
            channels = JobRange(plan.blocks.start(block), plan.blocks.length)
            plane = n * plan.channels + channels.first
            image = plan.image + plane * y.extent * x.extent
            packing.pack(image, top * y.stride, left, channels.total, panel)
            _slide(plan, channels, panel, 0, (plane * y.result + top) * x.result + left, panel)


def _channels_last(plan: _Plan, jobs: JobRange, scratch: Floats) -> None:
    """Compute a thread's jobs, each of which is a block of channels for a row of results."""
    y, x = plan.y, plan.x
    _pad(plan, scratch)
    with jobs.by_rows(plan.blocks.total) as (band, blocks):
        n, top, _ = _band(plan, band, scratch)
        first = top * y.stride - y.before
        pixel = (n * y.extent + first) * x.extent - x.before
        with blocks.each() as block:
            channel = plan.blocks.start(block)
            corner = plan.image + (pixel * plan.channels + channel)
            offset = (n * y.result + top) * x.result * plan.channels + channel
            _slide(plan, JobRange(channel, 1), corner, first, offset, scratch)
