"""Chooses the kernel for a convolution, and rearranges the tensors where that needs it."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tir, topi

from nnvm_compat.kernels.language import ceil_div
from nnvm_compat.kernels.layers import channelwise, moves, strided, winograd
from nnvm_compat.kernels.layers.channels_last import ChannelsLastConvolution
from nnvm_compat.kernels.layers.dense import DenseProduct
from nnvm_compat.kernels.layers.kernel import ConvolutionLayer, CpuKernel, WeightSteps, reshaped
from nnvm_compat.kernels.layers.planar import PlanarConvolution
from nnvm_compat.kernels.link.formulas import extents
from nnvm_compat.kernels.link.rewrites import MOST_ELEMENTS
from nnvm_compat.kernels.link.schedules import stand_in
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.window_axes import WindowAxis

_TO_CHANNELS_LAST = (0, 2, 3, 1)
_TO_PLANAR = (0, 3, 1, 2)
_WIDE_WINDOW = 8
_WORTH_WINDOWS = 32  # outputs
_MOST_IN_WINDOWS = 2**24  # floats
_WORTH_PHASES = 64  # channels
_MOST_OVERHANG = 1.3  # of the phases together, past the result


def transposition(shape: Sequence[int], order: Sequence[int]) -> moves.Transposition | None:
    """The kernel for an order of axes, or None unless it only swaps two runs at the end."""
    kept = next((axis for axis, source in enumerate(order) if axis != source), None)
    if kept is None:
        return None
    cut = order[kept]
    if list(order[kept:]) != [*range(cut, len(shape)), *range(kept, cut)]:
        return None
    count, rows, columns = (math.prod(p) for p in (shape[:kept], shape[kept:cut], shape[cut:]))
    return moves.Transposition(tuple(shape[axis] for axis in order), (count, rows, columns))


def transposed(tensor: Any, order: Sequence[int]) -> Any:
    kernel = transposition(extents(tensor), order)
    assert kernel is not None
    return stand_in(kernel, [tensor], tensor.dtype)


def convolved(conv: ConvolutionLayer, data: Any, weight: Any, order: str) -> Any:
    """The result of the kernel that best suits a convolution."""
    sums, shape = conv.arithmetic.value, conv.shape
    is_forward = type(conv.y) is WindowAxis
    if is_forward and (row := _as_row(conv)):
        data = transposed(data, (0, 1, 3, 2)) if conv.x.extent > 1 else data
        conv = row

    def computed(layer: ConvolutionLayer, kind: Callable[..., CpuKernel], weights: Any) -> Any:
        return stand_in(reshaped(layer.computed_by(kind), shape), [data, weights], sums)

    is_depthwise = conv.outputs == conv.inputs == 1 and channelwise.can_unroll(conv)
    if is_forward and is_depthwise:
        if conv.channels_last and conv.steps.group != 1:
            weight = topi.transpose(weight, [*map(order.index, "HWIO")])
            steps = WeightSteps(1, 1, conv.groups, conv.x.size * conv.groups, conv.groups)
            conv = dataclasses.replace(conv, steps=steps)
        return computed(conv, channelwise.Depthwise, weight)
    if winograd.suits(conv):
        return computed(conv, winograd.WinogradConvolution, weight)
    if is_forward and order == "OIHW" and conv.shape == shape and strided.suits(conv):
        return computed(conv, strided.StridedConvolution, weight)
    if is_forward and order == "OIHW" and _is_dense(conv):
        depth = conv.inputs * conv.y.size * conv.x.size
        product = DenseProduct(conv.batch, depth, conv.outputs, conv.arithmetic)
        rows = stand_in(product, [data, weight], sums)
        return te.compute(conv.shape, lambda image, channel, _y, _x: rows[image, channel])
    if is_forward and order == "OIHW" and _has_few_windows(conv):
        return _by_windows(conv, data, weight)
    if is_forward and (undilated := _undilated(conv)):
        return _in_phases(conv, undilated, data, weight)
    if not conv.channels_last:
        return computed(conv, PlanarConvolution, weight)
    if is_forward and "O" in (order[0], order[-1]) and (conv.groups == 1 or conv.outputs >= 16):
        return computed(conv, ChannelsLastConvolution, weight)
    planar = dataclasses.replace(conv, channels_last=False).computed_by(PlanarConvolution)
    result = stand_in(planar, [transposed(data, _TO_PLANAR), weight], sums)
    return transposed(result, _TO_CHANNELS_LAST)


def _as_row(conv: ConvolutionLayer) -> ConvolutionLayer | None:
    """An NCHW layer whose result is a column, turned so that vectors can run along that.

    NNVM had no convolution in one dimension, so signals and sentences come in this shape. If the
    window is as wide as a single channel, its columns become the channels of the transposed image.
    """
    x, steps = conv.x, conv.steps
    if (
        conv.channels_last
        or conv.y.result == 1
        or (x.result, x.size, x.dilation, x.before) != (1, x.extent, 1, 0)
    ):
        return None
    turned = dataclasses.replace(
        conv,
        y=WindowAxis(1, 1),
        x=conv.y,
        steps=steps._replace(row=conv.y.size * steps.row, column=steps.row),
    )
    if x.extent == 1:
        return turned
    if conv.groups * conv.inputs > 1 or conv.arithmetic is not Arithmetic.FLOATS:
        return None
    return dataclasses.replace(
        turned, inputs=x.size, steps=turned.steps._replace(input=steps.column)
    )


def _is_dense(conv: ConvolutionLayer) -> bool:
    """Whether one window covers a whole NCHW image, which leaves no pixels to fill a vector."""
    covers = all(
        (a.size, a.result, a.dilation, a.before) == (a.extent, 1, 1, 0) for a in (conv.y, conv.x)
    )
    return covers and conv.groups == 1 and not conv.channels_last


def _has_few_windows(conv: ConvolutionLayer) -> bool:
    """Whether an NCHW layer's windows fill vectors better than its results, as a gradient's do."""
    is_plain = conv.groups == 1 and not conv.channels_last and conv.arithmetic is Arithmetic.FLOATS
    is_wide = conv.x.size >= max(_WIDE_WINDOW, conv.x.result) and conv.y.size > 1
    repays_copy = (
        conv.outputs >= _WORTH_WINDOWS and conv.products // conv.outputs <= _MOST_IN_WINDOWS
    )
    return is_plain and is_wide and repays_copy


def _by_windows(conv: ConvolutionLayer, data: Any, weight: Any) -> Any:
    """The result of a convolution, as the product of the weights with a copy of each window."""
    y, x = conv.y, conv.x
    after = [max(0, axis.span(axis.result) - axis.before - axis.extent) for axis in (y, x)]
    padded = topi.nn.pad(data, (0, 0, y.before, x.before), (0, 0, *after))

    def tap(image: Any, row: Any, column: Any, channel: Any, down: Any, across: Any) -> Any:
        top, left = row * y.stride + down * y.dilation, column * x.stride + across * x.dilation
        return padded[image, channel, top, left]

    windows = te.compute((conv.batch, y.result, x.result, conv.inputs, y.size, x.size), tap)
    count, depth = conv.batch * y.result * x.result, conv.inputs * y.size * x.size
    sums = stand_in(DenseProduct(conv.outputs, depth, count), [weight, windows])
    return te.compute(
        conv.shape,
        lambda image, output, row, column: sums[
            output, (image * y.result + row) * x.result + column
        ],
    )


def _undilated(conv: ConvolutionLayer) -> ConvolutionLayer | None:
    """A dilated convolution as a plain one on a batch of phases, if that suits Winograd's method.

    A phase holds every `dilation`-th row and column of the padded image.
    """
    phases = conv.y.dilation * conv.x.dilation
    saves_little = min(conv.y.size, conv.x.size) == 1
    if conv.arithmetic is not Arithmetic.FLOATS:
        return None
    if phases == 1 or saves_little or conv.y.stride * conv.x.stride > 1 or conv.groups > 1:
        return None
    results = [ceil_div(axis.result, axis.dilation) for axis in (conv.y, conv.x)]
    y, x = (
        WindowAxis(n + a.size - 1, n, a.size)
        for n, a in zip(results, (conv.y, conv.x), strict=True)
    )
    plain = dataclasses.replace(conv, batch=conv.batch * phases, y=y, x=x)
    repays_copies = min(conv.inputs, conv.outputs) >= _WORTH_PHASES
    is_full = plain.products <= _MOST_OVERHANG * conv.products
    fits = plain.batch * plain.inputs * y.extent * x.extent <= MOST_ELEMENTS
    return plain if repays_copies and is_full and fits and winograd.suits(plain) else None


def _in_phases(conv: ConvolutionLayer, plain: ConvolutionLayer, data: Any, weight: Any) -> Any:
    """The result of a dilated convolution, through the plain one of its phases."""
    y, x = conv.y, conv.x
    phases = y.dilation * x.dilation

    def stored(image: Any, channel: Any, row: Any, column: Any) -> tuple[Any, ...]:
        return (
            (image, row, column, channel) if conv.channels_last else (image, channel, row, column)
        )

    def planar(place: Sequence[Any]) -> list[Any]:
        return [place[axis] for axis in (_TO_PLANAR if conv.channels_last else range(4))]

    def split(*place: Any) -> Any:
        number, channel, down, across = planar(place)
        row = down * y.dilation + number % phases // x.dilation - y.before
        column = across * x.dilation + number % x.dilation - x.before
        is_inside = tir.all(row >= 0, row < y.extent, column >= 0, column < x.extent)
        return tir.if_then_else(
            is_inside, data[stored(number // phases, channel, row, column)], 0.0
        )

    parts = te.compute(stored(plain.batch, plain.inputs, plain.y.extent, plain.x.extent), split)
    sums = stand_in(plain.computed_by(winograd.WinogradConvolution), [parts, weight])

    def joined(*place: Any) -> Any:
        image, channel, row, column = planar(place)
        number = image * phases + row % y.dilation * x.dilation + column % x.dilation
        return sums[stored(number, channel, row // y.dilation, column // x.dilation)]

    return te.compute(conv.shape, joined)
