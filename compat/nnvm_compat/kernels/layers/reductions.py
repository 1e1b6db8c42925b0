"""Sums, means and maxima over neighbouring axes, such as those of an image."""

import enum
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    Callee,
    Extents,
    Floats,
    Index,
    JobRange,
    Number,
    Pointer,
    Routine,
    Scratch,
    View,
    ceil_div,
    constant,
    cpu,
    divide,
    index,
    loop,
    maximum,
    minimum,
    nan_or,
    select,
    threads,
    when,
)
from nnvm_compat.kernels.routines import copies, products, window_axes
from nnvm_compat.kernels.routines.epilogue import Destination, Epilogue
from nnvm_compat.kernels.routines.window_axes import Bands

_CHANNELS_AT_ONCE = 256
_SUMS_IN_FLIGHT = 4
_FLOATS_A_CYCLE = 4
_MOST_TERMS = 512  # of a float32 sum, beyond which it would drift


class Fold(enum.Enum):
    """What is made of a channel's values."""

    VALUES = enum.auto()  # their sum
    SQUARES = enum.auto()
    MAXIMUM = enum.auto()

    @property
    def start(self) -> float:
        return -math.inf if self is Fold.MAXIMUM else 0.0

    def join(self, a: Number, b: Number) -> Number:
        return nan_or(a, maximum(a, b)) if self is Fold.MAXIMUM else a + b

    def taken(self, total: Number, place: Floats) -> Number:
        """The total with the values at a place."""
        value = place.load(total.lanes)
        return self.join(value * value if self is Fold.SQUARES else value, total)


class _Plan(NamedTuple):
    image: Floats
    channels: Index
    pixels: Index
    divisor: Index
    channel_step: Index
    pixel_step: Index
    blocks: Bands
    run: Index  # pixels that are summed at once
    add_up: Callee
    totals: Index  # in scratch, of float64
    epilogue: Epilogue


@dataclass(frozen=True)
class Mean:
    """The kernel that folds the pixels of each channel of each image, and divides by a number."""

    shape: tuple[int, ...]  # the batch, and then the channels, in any number of axes
    batch: int
    pixels: int
    channels_last: bool
    divisor: int
    fold: Fold = Fold.VALUES

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        batch = self.batch
        channels = math.prod(self.shape) // batch
        lanes = cpu().lanes
        most = min(_CHANNELS_AT_ONCE, channels // 2)
        block = window_axes.even_length(channels, most, lanes if self.channels_last else 1)
        add_up = _of_columns if self.channels_last else _of_rows
        run = _MOST_TERMS * (1 if self.channels_last else _SUMS_IN_FLIGHT * lanes)
        scratch = Scratch()
        scratch.take(2 * block)
        plan = _Plan(
            image=inputs[0],
            channels=channels,
            pixels=self.pixels,
            divisor=self.divisor,
            channel_step=1 if self.channels_last else self.pixels,
            pixel_step=channels if self.channels_last else 1,
            blocks=window_axes.bands(channels, block),
            run=self.pixels if self.fold is Fold.MAXIMUM else run,
            add_up=add_up.variant(fold=self.fold),
            totals=scratch.take(2 * block),
            epilogue=epilogue,
        )
        cycles = batch * channels * self.pixels / _FLOATS_A_CYCLE
        threads.parallel_for(_average, plan, batch * ceil_div(channels, block), cycles, scratch)


def _average(plan: _Plan, jobs: JobRange, means: Floats) -> None:
    with jobs.each() as job:
        n, block = divide(job, plan.blocks.total)
        channel = plan.blocks.start(block)
        count = plan.blocks.length
        image = plan.image + (n * plan.channels * plan.pixels + channel * plan.channel_step)
        _store_means(plan, image, count, means)
        # Each channel is a plane of one value, or they are all one row.
        is_row = index(plan.channel_step).equals(1) & (index(plan.pixels) > 1)
        place = Destination(n * plan.channels + channel, 1, 0, channel)
        with when(is_row):
            plan.epilogue(View(means, 0, 0), place, Extents(1, 1, count))
        with when(is_row.equals(0)):
            plan.epilogue(View(means, 1, 0), place, Extents(count, 1, 1))


def _store_means(plan: _Plan, image: Floats, count: Index, means: Floats) -> None:
    """Sum each run of pixels in float32, and the runs in float64."""
    totals = Pointer((means + plan.totals).text)
    with loop(index(plan.pixels + plan.run - 1) // plan.run) as number:
        first = number * plan.run
        pixels = minimum(plan.run, plan.pixels - first)
        step = maximum(plan.channel_step, plan.pixel_step)
        plan.add_up(image + first * plan.pixel_step, pixels, step, count, means)
        with loop(count) as channel:
            before = select(number > 0, Number((totals + channel).get("double"), "double"), -0.0)
            (totals + channel).put(before + (means + channel).load().cast("fpext", "double"))
    with loop(count) as channel:
        total = Number((totals + channel).get("double"), "double")
        mean = total / index(plan.divisor).cast("sitofp", "double")
        (means + channel).store(mean.cast("fptrunc", "float"))


@Routine
def _of_rows(
    image: Floats, pixels: Index, row_step: Index, count: Index, sums: Floats, *, fold: Fold
) -> None:
    """Store the sums of `count` channels of an NCHW image."""
    lanes = cpu().lanes
    with loop(count) as channel:
        row = image + channel * row_step
        totals = [constant(fold.start, "float", lanes) for _ in range(_SUMS_IN_FLIGHT)]
        done = index(0)
        for ways in (_SUMS_IN_FLIGHT, 1):
            steps = (pixels - done) // (ways * lanes)
            with loop(steps, totals) as step:
                for way in range(ways):
                    at = row + (done + step * (ways * lanes)) + way * lanes
                    totals[way] = fold.taken(totals[way], at)
            done += steps * (ways * lanes)
        total = [products.folded(functools.reduce(fold.join, totals), 1, fold.join)]
        with loop(pixels - done, total) as step:
            total[0] = fold.taken(total[0], row + (done + step))
        (sums + channel).store(total[0])


@Routine
def _of_columns(
    image: Floats, pixels: Index, row_step: Index, count: Index, sums: Floats, *, fold: Fold
) -> None:
    """Store the sums of `count` channels of an NHWC image.

    Vectors may overlap, so each pixel's sums go to the other of two rows, ending in the first.
    """
    copies.fill.variant(value=fold.start)(sums, 2 * count)
    for lanes in copies.by_width(count):
        with loop(pixels) as pixel, copies.along(count, lanes) as at:
            side = ((pixels - pixel) & index(1)) * count
            total = fold.taken((sums + (side + at)).load(lanes), image + (pixel * row_step + at))
            (sums + (count - side + at)).store(total)
