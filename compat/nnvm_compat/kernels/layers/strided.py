"""A strided NCHW convolution with a wide window, by Winograd's method.

Every `stride`-th row and column is a channel of its own, of the image and of the weights alike.
That leaves a plain convolution, whose window is `stride` times as small.
"""

import dataclasses
import math
from typing import NamedTuple

from nnvm_compat.kernels.language import (
    Floats,
    Index,
    JobRange,
    Scratch,
    ceil_div,
    constant,
    table,
    threads,
    when,
)
from nnvm_compat.kernels.layers import winograd
from nnvm_compat.kernels.layers.kernel import ConvolutionLayer, WeightSteps
from nnvm_compat.kernels.layers.planar import PlanarConvolution
from nnvm_compat.kernels.routines import copies
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.epilogue import Epilogue
from nnvm_compat.kernels.routines.panels import Packing, Side
from nnvm_compat.kernels.routines.window_axes import WindowAxis

_PRODUCTS_A_COPY = 32  # that take as long as splitting off one value
_MOST_SHARE = 0.7  # of the direct work


def _plain(conv: ConvolutionLayer) -> ConvolutionLayer:
    sizes = [ceil_div(axis.size, axis.stride) for axis in (conv.y, conv.x)]
    y, x = (
        WindowAxis(axis.result + size - 1, axis.result, size)
        for axis, size in zip((conv.y, conv.x), sizes, strict=True)
    )
    inputs, taps = conv.inputs * conv.y.stride * conv.x.stride, y.size * x.size
    steps = WeightSteps(0, inputs * taps, taps, x.size, 1)
    return dataclasses.replace(conv, inputs=inputs, y=y, x=x, steps=steps)


def _floats(plain: ConvolutionLayer) -> tuple[int, int]:
    """The sizes of the image and of the weights."""
    image = plain.batch * plain.inputs * plain.y.extent * plain.x.extent
    return image, plain.outputs * plain.steps.output


def suits(conv: ConvolutionLayer) -> bool:
    """Whether a forward layer with OIHW weights is faster so."""
    is_plain = conv.groups == conv.y.dilation == conv.x.dilation == 1 and not conv.channels_last
    if (
        not is_plain
        or conv.arithmetic is not Arithmetic.FLOATS
        or conv.y.stride * conv.x.stride == 1
    ):
        return False
    plain = _plain(conv)
    work = winograd.work(plain) + _PRODUCTS_A_COPY * sum(_floats(plain))
    return work < _MOST_SHARE * conv.products


class _Plan(NamedTuple):
    source: Floats
    target: Floats
    packing: Packing
    plane: Index  # of the source


class StridedConvolution(ConvolutionLayer):
    """The kernel for a convolution that `suits` accepts."""

    def write(self, inputs: list[Floats], epilogue: Epilogue) -> None:
        plain = _plain(self)
        image_floats, weight_floats = _floats(plain)
        y, x = self.y, self.x
        with threads.workspace(image_floats + weight_floats) as image:
            weights = image + image_floats
            _split(
                inputs[0], image, self.batch * self.inputs, (y, plain.y.extent), (x, plain.x.extent)
            )
            down, across = (WindowAxis(axis.size, 1, stride=axis.stride) for axis in (y, x))
            _split(
                inputs[1],
                weights,
                self.outputs * self.inputs,
                (down, plain.y.size),
                (across, plain.x.size),
            )
            tiled = winograd.WinogradConvolution(**vars(plain))
            is_spoilt = tiled.write_tiles([image, weights], epilogue)
        with when(is_spoilt):  # as it was, since an infinity must not meet the window's padding
            self.computed_by(PlanarConvolution).write(inputs, epilogue)


def _split(source: Floats, target: Floats, planes: int, *axes: tuple[WindowAxis, int]) -> None:
    """Copy each plane's phases, which have the given lengths, with zeros where they leave it."""
    down, across = (
        Side(a.extent, a.stride, length, a.stride, table(range(-a.before, a.stride - a.before)))
        for a, length in axes
    )
    (y, _), (x, columns) = axes
    size = math.prod(axis.stride * length for axis, length in axes)
    packing = Packing(down, across, columns, size, copies.copy.variant(step=x.stride))
    plan = _Plan(source, target, packing, y.extent * x.extent)
    threads.parallel_for(_split_planes, plan, planes, planes * size, Scratch())


def _split_planes(plan: _Plan, planes: JobRange, _: Floats) -> None:
    target = plan.target + planes.first * plan.packing.channel_step
    floats = planes.total * plan.packing.channel_step
    for lanes in copies.by_width(floats):
        with copies.along(floats, lanes) as at:
            (target + at).store(constant(0, "float", lanes))
    plan.packing.pack(plan.source + planes.first * plan.plane, 0, 0, planes.total, target)
