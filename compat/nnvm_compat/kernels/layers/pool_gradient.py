"""The gradient of an NCHW maximum pool. Relay's loops search every window again for each input."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    INDEX,
    Callee,
    Extents,
    Floats,
    Index,
    JobRange,
    Number,
    Routine,
    Scratch,
    View,
    divide,
    loop,
    maximum,
    minimum,
    threads,
)
from nnvm_compat.kernels.routines import copies
from nnvm_compat.kernels.routines.epilogue import Destination, Epilogue
from nnvm_compat.kernels.routines.window_axes import WindowAxis

MOST_TAPS = 25  # they are unrolled
_CYCLES_A_TAP = 3


class _Plan(NamedTuple):
    heads: Floats
    image: Floats
    channels: Index
    windows: Index  # in a plane
    pixels: Index
    scatter: Callee
    epilogue: Epilogue


@dataclass(frozen=True)
class MaxPoolGradient:
    """The kernel that adds each window's gradient to its first maximum. None is only padding."""

    shape: tuple[int, ...]
    y: WindowAxis
    x: WindowAxis
    channels_last = False

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        y, x = self.y, self.x
        planes, windows, pixels = (
            math.prod(self.shape[:2]),
            y.result * x.result,
            y.extent * x.extent,
        )
        scratch = Scratch()
        scratch.take(pixels)
        scatter = _scatter.variant(y=y, x=x)
        plan = _Plan(inputs[0], inputs[1], self.shape[1], windows, pixels, scatter, epilogue)
        cycles = planes * windows * y.size * x.size * _CYCLES_A_TAP
        threads.parallel_for(_planes, plan, planes, cycles, scratch)


def _planes(plan: _Plan, jobs: JobRange, sums: Floats) -> None:
    with jobs.each() as plane:
        copies.fill.variant(value=0.0)(sums, plan.pixels)
        plan.scatter(plan.heads + plane * plan.windows, plan.image + plane * plan.pixels, sums)
        place = Destination(plane * plan.pixels, 0, 0, divide(plane, plan.channels)[1])
        plan.epilogue(View(sums, 0, 0), place, Extents(1, 1, plan.pixels))


def _taps(position: Number, axis: WindowAxis) -> list[Number]:
    """The inputs under a window. The nearest stands in for padding, which changes no maximum."""
    taps = [position * axis.stride + offset for offset in axis.offsets]
    return [maximum(minimum(x, axis.extent - 1), 0) for x in taps] if axis.reads_padding else taps


@Routine
def _scatter(heads: Floats, image: Floats, sums: Floats, *, y: WindowAxis, x: WindowAxis) -> None:
    with loop(y.result) as row:
        starts = [tap * x.extent for tap in _taps(row, y)]
        with loop(x.result) as column:
            best, *others = (a + b for a, b in itertools.product(starts, _taps(column, x)))
            largest = (image + best).load()
            for place in others:
                value = (image + place).load()
                stays = (largest >= value).cast("sext", INDEX)  # LLVM would branch on a select
                best, largest = place + ((best - place) & stays), maximum(largest, value)
            head = (heads + (row * x.result + column)).load()
            (sums + best).store((sums + best).load() + head)
