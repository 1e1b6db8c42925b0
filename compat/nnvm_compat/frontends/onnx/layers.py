"""ONNX's neural network layers. Caffe2's are the same, so its importer uses these too."""

import math
from collections.abc import Callable
from dataclasses import replace

from nnvm_compat.frontends import elementwise, images, relay_operators
from nnvm_compat.frontends.calls import Call
from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.images import Window
from nnvm_compat.frontends.network import Value
from nnvm_compat.frontends.onnx.tensors import as_matrix, converts
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import np

_ONE_AXIS_SOFTMAX = 13  # before this opset, softmax ran over every axis from `axis` on
_BATCHED_GEMM = 29
_RESIZE_CONVENTIONS = 11  # before this one, Resize was Upsample


def _window(call: Call, size: list[int]) -> Window:
    """One spatial axis is taken as a width, under a height of 1."""
    count = len(size)
    if count not in (1, 2):
        raise UnsupportedError(f"{count} spatial axes")
    pads, filler = call.attrs.get("pads") or [0] * 2 * count, [1] * (2 - count)
    return Window(
        filler + size,
        filler + (call.attrs.get("strides") or [1] * count),
        filler + (call.attrs.get("dilations") or [1] * count),
        [(0, 0)] * (2 - count) + list(zip(pads[:count], pads[count:], strict=True)),
    )


def _in_two_dimensions(count: int, work: Callable[..., Symbol], *tensors: Value) -> Symbol:
    if count == 2:
        return work(*tensors)
    lifted = (Value(x.network, sym.expand_dims(x.symbol, axis=2)) for x in tensors)
    return sym.squeeze(work(*lifted), axis=2)


def _auto_padded(call: Call, window: Window, x: Value) -> Window:
    mode = call.attrs.get("auto_pad", "NOTSET")
    return window.padded_same(x, mode == "SAME_LOWER") if mode.startswith("SAME") else window


def _weight_shape(weight: Value) -> tuple[int, ...]:
    return weight.extents(*range(weight.rank))


@converts("Conv")
def _conv(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Symbol:
    channels, _, *size = _weight_shape(weight)
    window, attrs = (
        _window(call, size),
        {"channels": channels, "groups": call.attrs.get("group", 1)},
    )

    def work(image: Value, kernel: Value) -> Symbol:
        weights = [kernel.symbol, bias.symbol] if bias else [kernel.symbol]
        return images.convolve(_auto_padded(call, window, image), image.symbol, *weights, **attrs)

    return _in_two_dimensions(len(size), work, x, weight)


@converts("ConvTranspose")
def _conv_transpose(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Symbol:
    _, per_group, *size = _weight_shape(weight)
    window, groups = _window(call, size), call.attrs.get("group", 1)
    extra = [0, 0, *call.attrs.get("output_padding", ())][-2:]
    wanted = [1, *call.attrs.get("output_shape", ())[-len(size) :]][-2:]
    mode = call.attrs.get("auto_pad", "NOTSET")

    def work(image: Value, kernel: Value) -> Symbol:
        sides = []
        for axis, (before, after) in enumerate(window.padding):
            stride, surplus = window.strides[axis], window.reach[axis] + extra[axis]
            if len(wanted) == 2 or mode.startswith("SAME"):
                spanned = (image.extents(axis + 2)[0] - 1) * stride if len(wanted) == 2 else 0
                total = spanned + surplus - (wanted[axis] if len(wanted) == 2 else stride)
                before = max(0, total // 2 if mode == "SAME_UPPER" else total - total // 2)
                after = total - before
            sides.append((before, after - extra[axis]))
        weights = [kernel.symbol, bias.symbol] if bias else [kernel.symbol]
        return images.convolve_transposed(
            replace(window, padding=sides),
            image.symbol,
            *weights,
            channels=per_group * groups,
            groups=groups,
        )

    return _in_two_dimensions(len(size), work, x, weight)


@converts("MaxPool AveragePool")
def _pool(call: Call, x: Value) -> Symbol:
    kind, size = "max" if call.operator == "MaxPool" else "avg", call.attrs["kernel_shape"]
    window, count_padding = _window(call, size), bool(call.attrs.get("count_include_pad"))

    def work(image: Value) -> Symbol:
        padded = _auto_padded(call, window, image)
        if call.attrs.get("ceil_mode"):
            return images.pool_rounding_up(kind, padded, image, count_padding)
        return images.pool(kind, padded, image.symbol, count_padding=count_padding)

    return _in_two_dimensions(len(size), work, x)


@converts("GlobalMaxPool GlobalAveragePool")
def _global_pool(call: Call, x: Value) -> Symbol:
    is_max = call.operator == "GlobalMaxPool"
    if x.known_rank in (4, None):
        return (sym.global_max_pool2d if is_max else sym.global_avg_pool2d)(x.symbol)
    return (sym.max if is_max else sym.mean)(x.symbol, axis=(0, 1), exclude=True, keepdims=True)


@converts("BatchNormalization SpatialBN")
def _batch_norm(call: Call, x: Value, *weights: Value) -> Symbol:
    call.refuse(training_mode=0)
    epsilon = call.attrs.get("epsilon", 1e-5)
    return images.batch_norm(x, [weight.symbol for weight in weights], 1, epsilon)


def _standardised(call: Call, x: Symbol, **axes: object) -> Symbol:
    return elementwise.standardised(x, call.attrs.get("epsilon", 1e-5), **axes)


def _by_channel(values: Value, rank: int) -> Symbol:
    return sym.reshape(values.symbol, shape=(-1, *[1] * (rank - 2)))


@converts("InstanceNormalization")
def _instance_norm(call: Call, x: Value, scale: Value, bias: Value) -> Symbol:
    out, rank = _standardised(call, x.symbol, axis=(0, 1), exclude=True), x.known_rank or 4
    return out * _by_channel(scale, rank) + _by_channel(bias, rank)


@converts("GroupNormalization")
def _group_norm(call: Call, x: Value, scale: Value, bias: Value) -> Symbol:
    groups = call.attrs["num_groups"]
    out = _standardised(call, sym.reshape(x.symbol, shape=(0, groups, -1)), axis=2)
    # Opset 18 has a scale for each group, and later ones for each channel.
    out = sym.reshape(out, shape=(0, _weight_shape(scale)[0], -1))
    return sym.reshape_like(out * _by_channel(scale, 3) + _by_channel(bias, 3), x.symbol)


@converts("LayerNormalization")
def _layer_norm(call: Call, x: Value, scale: Value, bias: Value | None = None) -> Symbol:
    axis = call.attrs.get("axis", -1)
    axes = tuple(range(axis, 0 if axis < 0 else x.rank))
    out: Symbol = _standardised(call, x.symbol, axis=axes) * scale.symbol
    return out + bias.symbol if bias else out


@converts("MeanVarianceNormalization")
def _mean_variance_norm(call: Call, x: Value) -> Symbol:
    axes = call.attrs.get("axes", (0, 2, 3))
    return elementwise.standardised(x.symbol, call.attrs.get("epsilon", 1e-9) ** 2, axis=axes)


@converts("LRN")
def _lrn(call: Call, x: Value) -> Symbol:
    attrs = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    attrs = {key: call.attrs.get(key, default) for key, default in attrs.items()}
    if call.attrs["size"] % 2 == 0:
        raise UnsupportedError("an even size")
    return sym.lrn(x.symbol, size=call.attrs["size"], axis=1, **attrs)


@converts("LpNormalization")
def _lp_normalise(call: Call, x: Value) -> Symbol:
    terms = sym.abs(x.symbol) if call.attrs.get("p") == 1 else x.symbol * x.symbol
    total = sym.sum(terms, axis=call.attrs.get("axis", -1), keepdims=True)
    norm = total if call.attrs.get("p") == 1 else sym.sqrt(total)
    return x.symbol / (norm + sym.broadcast_equal(norm, sym.zeros_like(norm)))


@converts("RNN GRU LSTM")
def _recurrent(call: Call, *_: Value | None) -> None:
    """Relay unrolls these, but would ignore some of their options."""
    call.refuse(clip=None, input_forget=0, layout=0)
    if call.attrs.get("direction") == "reverse":
        raise UnsupportedError("direction=reverse")


@converts("SpaceToDepth")
def _space_to_depth(call: Call, x: Value) -> None:
    call.refuse(mode="DCR")  # Relay converts it, but knows no other order


@converts("PRelu")
def _prelu(call: Call, x: Value, slope: Value) -> Symbol:
    if call.version < 7 and slope.rank == 1 and _weight_shape(slope) != (1,):
        return sym.prelu(x.symbol, slope.symbol)
    return sym.relu(x.symbol) - sym.relu(-x.symbol) * slope.symbol


@converts("ImageScaler")
def _image_scaler(call: Call, x: Value) -> Symbol:
    bias = np.array(call.attrs.get("bias", [0]), "float32").reshape(-1, 1, 1)
    return x.symbol * float(call.attrs.get("scale", 1)) + call.network.constant(bias).symbol


@converts("Softmax LogSoftmax")
def _softmax(call: Call, x: Value) -> Symbol:
    function = sym.softmax if call.operator == "Softmax" else sym.log_softmax
    axis = call.attrs.get("axis", -1 if call.version >= _ONE_AXIS_SOFTMAX else 1)
    if call.version >= _ONE_AXIS_SOFTMAX or axis == -1 or axis + 1 == x.known_rank:
        return function(x.symbol, axis=axis)
    return sym.reshape_like(function(as_matrix(x, axis)), x.symbol)


@converts("MatMul")
def _matmul(call: Call, lhs: Value, rhs: Value) -> Value:
    return relay_operators.matmul(lhs, rhs)


@converts("Gemm")
def _gemm(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Symbol | Value:
    alpha, beta = call.attrs.get("alpha", 1.0), call.attrs.get("beta", 1.0)
    flip_x, flip_weight = bool(call.attrs.get("transA")), bool(call.attrs.get("transB"))
    if x.known_rank != 2 and call.version >= _BATCHED_GEMM:
        raise UnsupportedError("an operand that is not a matrix")
    if x.known_rank != 2:  # early exporters left the flattening to Gemm
        x = Value(call.network, sym.flatten(x.symbol))
    if bias and bias.array is not None and weight.array is not None and not flip_x:
        units = weight.shape[0 if flip_weight else 1]
        if (alpha, beta, bias.shape) == (1, 1, (units,)):
            rows = weight.symbol if flip_weight else sym.transpose(weight.symbol, axes=(1, 0))
            return sym.dense(x.symbol, rows, bias.symbol, units=units)
    x = Value(call.network, sym.transpose(x.symbol, axes=(1, 0))) if flip_x else x
    out = relay_operators.matmul(x, weight, flip_rhs=flip_weight).symbol
    out = out if alpha == 1 else out * alpha
    return out + (bias.symbol if beta == 1 else bias.symbol * beta) if bias and beta else out


@converts("FC")
def _fully_connected(call: Call, x: Value, weight: Value, *bias: Value) -> Symbol:
    call.refuse(axis_w=1)
    units, *rest = _weight_shape(weight)
    inputs = [
        as_matrix(x, call.attrs.get("axis", 1)),
        weight.symbol if len(rest) == 1 else sym.flatten(weight.symbol),
        *(value.symbol for value in bias),
    ]
    out = sym.dense(*inputs, units=units, use_bias=bool(bias))
    axis = call.attrs.get("axis", 1)
    return out if axis == 1 else sym.reshape(out, shape=(*x.shape[:axis], units))


@converts("Upsample Resize")
def _resize(call: Call, x: Value, *_: Value | None) -> Symbol | Value:
    call.refuse(antialias=0, exclude_outside=0, keep_aspect_ratio_policy="stretch")
    modern = call.operator == "Resize" and call.version >= _RESIZE_CONVENTIONS
    convention = call.attrs.get("coordinate_transformation_mode", "half_pixel")
    rounding = call.attrs.get("nearest_mode", "round_prefer_floor")
    if not modern:
        convention, rounding = "asymmetric", "floor"
    mode = call.attrs.get("mode", "nearest").removeprefix("bi")
    scales, sizes = call.numbers("scales", 2 if modern else 1), call.numbers("sizes", 3)
    if "height_scale" in call.attrs:
        scales = [1, 1, call.attrs["height_scale"], call.attrs["width_scale"]]
    method = rounding if mode == "nearest" else mode
    whole = scales and "axes" not in call.attrs and scales == [1, 1, *[int(scales[-1])] * 2]
    if scales and whole and convention == "asymmetric" and method in ("floor", "linear"):
        name = "BILINEAR" if method == "linear" else "NEAREST_NEIGHBOR"
        return sym.upsampling(x.symbol, scale=int(scales[-1]), method=name)
    amounts = sizes or scales or []
    for axis, amount in zip(call.attrs.get("axes") or range(x.rank), amounts, strict=True):
        if sizes or amount != 1:
            (old,) = x.extents(axis) if axis else x.shape[:1]
            new, scale = (amount, None) if sizes else (math.floor(old * amount), amount)
            if new != old or scale:
                positions = images.source_positions(old, new, convention, scale)
                cubic_a = call.attrs.get("cubic_coeff_a", -0.75)
                x = images.resample(x, axis % x.rank, positions, method, cubic_a)
    return elementwise.apply(sym.copy, x)
