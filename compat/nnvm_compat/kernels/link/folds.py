"""The planners of pools and reductions."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tvm import topi

from nnvm_compat.backends.relay.strict_strategies import may_pool_only_padding
from nnvm_compat.kernels.layers import channelwise, pool_gradient
from nnvm_compat.kernels.layers.kernel import WindowLayer, reshaped
from nnvm_compat.kernels.layers.reductions import Fold, Mean
from nnvm_compat.kernels.link import formulas
from nnvm_compat.kernels.link.formulas import extents
from nnvm_compat.kernels.link.planning import (
    WORTH_A_KERNEL,
    Compute,
    Planner,
    by_letter,
    window_axes,
)
from nnvm_compat.kernels.link.schedules import stand_in
from nnvm_compat.kernels.routines.window_axes import WindowAxis


def pooling(is_mean: bool) -> Planner:
    def plan(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
        layout = str(attrs.layout)
        if layout not in ("NCHW", "NHWC") or len(shape) != 4:
            return None
        images = [by_letter(layout, each) for each in (extents(inputs[0]), shape)]
        y, x = window_axes(WindowAxis, attrs, images, attrs.pool_size)
        is_whole = all((a.size, a.result, a.dilation) == (a.extent, 1, 1) for a in (y, x))
        if is_whole and not any(map(int, attrs.padding)) and y.size * x.size > 1:
            return global_pooling(is_mean)(attrs, inputs, shape)
        padding = [*map(int, attrs.padding)] if is_mean and attrs.count_include_pad else [0]
        top, left, bottom, right = padding * (4 // len(padding))
        counted = range(-top, y.extent + bottom), range(-left, x.extent + right)
        if layout == "NCHW" and x.extent == x.result == 1 < y.result:  # vectors run along rows
            y, x, counted = x, y, (counted[1], counted[0])
        windows = images[0]["N"], images[0]["C"], 1, 1, y, x, layout == "NHWC"
        is_dilated_mean = is_mean and y.dilation * x.dilation > 1
        if is_dilated_mean or not channelwise.can_unroll(WindowLayer(*windows)):
            return None
        if not is_mean and may_pool_only_padding(attrs):
            return None
        kernel = (
            channelwise.MeanPooling(*windows, counted)
            if is_mean
            else channelwise.MaxPooling(*windows)
        )
        return lambda: stand_in(reshaped(kernel, shape), inputs)

    return plan


def max_pool_gradient(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
    taps = math.prod(map(int, attrs.pool_size))
    if attrs.layout != "NCHW" or len(shape) != 4 or may_pool_only_padding(attrs):
        return None
    sides = shape[2:], extents(inputs[0])[2:], attrs.pool_size, attrs.strides, (1, 1)
    y, x = (WindowAxis(*map(int, side)) for side in zip(*sides, [*attrs.padding] * 2, strict=False))
    kernel = pool_gradient.MaxPoolGradient(shape, y, x)
    return functools.partial(stand_in, kernel, inputs) if taps <= pool_gradient.MOST_TAPS else None


def global_pooling(is_mean: bool) -> Planner:
    def plan(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
        pixels = math.prod(extents(inputs[0])) // math.prod(shape)
        if attrs.layout not in ("NCHW", "NHWC") or len(shape) != 4 or pixels == 1:
            return None
        how = (pixels, Fold.VALUES) if is_mean else (1, Fold.MAXIMUM)
        kernel = Mean(shape, shape[0], pixels, attrs.layout == "NHWC", *how)
        return lambda: stand_in(kernel, inputs)

    return plan


def reduction(is_mean: bool) -> Planner:
    """A planner for `sum`, `mean` or `variance`. Relay fuses no operator after those."""

    def plan(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
        data, *mean = inputs
        source = extents(data)
        named = {int(axis) % len(source) for axis in attrs.axis or range(len(source))}
        axes = [n for n, x in enumerate(source) if (n in named) != bool(attrs.exclude) and x > 1]
        pixels = math.prod(source) // math.prod(shape)
        if math.prod(source) < WORTH_A_KERNEL or not axes or not shape:
            return None
        divisor = pixels - bool(mean and attrs.unbiased) if is_mean else 1
        root = topi.subtract(data, *mean) if mean else formulas.squared_input(data)
        fold = Fold.VALUES if root is None else Fold.SQUARES
        terms = data if root is None else root
        if math.prod(source[axes[0] : axes[-1] + 1]) == pixels:
            has_columns = math.prod(source[axes[-1] + 1 :]) > 1
            batch = math.prod(source[: axes[0]]) if has_columns else 1
            kernel = Mean(shape, batch, pixels, has_columns, divisor, fold)
            return lambda: stand_in(kernel, [terms])
        if axes != [0, *(n for n in range(2, len(source)) if source[n] > 1)]:
            return None
        # Over all but the channels: each plane first, and then the batch.
        planes = Mean(source[:2], 1, pixels // source[0], False, 1, fold)
        whole = Mean(shape, 1, source[0], True, divisor)
        return lambda: stand_in(whole, [stand_in(planes, [terms])])

    return plan
