"""Layers that work on height and width."""

from collections.abc import Sequence
from typing import Any

from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.keras.activations import activated
from nnvm_compat.frontends.keras.values import Layer, Value, converts
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol

Sides = Sequence[Sequence[int]]  # (top, bottom), (left, right)

_TO_THE_END = 2**31 - 1


def _image(layer: Layer, x: Value, symbol: Symbol) -> Value:
    return Value(symbol, layer.output_shape(x), channels_first=True)


def _reach(layer: Layer, window: Sequence[int]) -> list[int]:
    dilation = layer.config.get("dilation_rate", (1, 1))
    return [(size - 1) * rate + 1 for size, rate in zip(window, dilation, strict=True)]


def _padding(layer: Layer, x: Value, window: Sequence[int]) -> Sides:
    """Keras's "same" puts an odd row or column after the image."""
    if layer.config["padding"] == "valid":
        return (0, 0), (0, 0)
    totals = [
        max(0, reach - 1 - ((x.extent(axis) - 1) % stride if stride > 1 else 0))
        for axis, reach, stride in zip(
            (1, 2), _reach(layer, window), layer.config["strides"], strict=True
        )
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _pad(data: Symbol, sides: Sides) -> Symbol:
    """A negative amount crops."""
    return sym.pad(data, pad_width=((0, 0), (0, 0), *map(tuple, sides)))


def _convolve(layer: Layer, x: Value, weight: Symbol, bias: list[Symbol], **attrs: Any) -> Symbol:
    data, sides = x.arranged(True), _padding(layer, x, layer.config["kernel_size"])
    symmetric = all(before == after for before, after in sides)
    return sym.conv2d(
        data if symmetric else _pad(data, sides),
        weight,
        *bias,
        kernel_size=list(layer.config["kernel_size"]),
        strides=list(layer.config["strides"]),
        dilation=list(layer.config["dilation_rate"]),
        padding=[before * symmetric for before, _ in sides],
        use_bias=bool(bias),
        **attrs,
    )


@converts("Conv2D")
def _conv(layer: Layer, x: Value) -> Value:
    attrs = {"channels": layer.config["filters"], "groups": layer.config.get("groups", 1)}
    out = _convolve(layer, x, layer.weight(0, 3, 2, 0, 1), layer.bias(), **attrs)
    return activated(layer, _image(layer, x, out))


def _depthwise(layer: Layer, x: Value, with_bias: bool) -> Symbol:
    *window, channels, multiplier = layer.arrays[0].shape
    weight = layer.constant(0, layer.arrays[0].transpose(2, 3, 0, 1).reshape(-1, 1, *window))
    bias = layer.bias() if with_bias else []
    return _convolve(layer, x, weight, bias, channels=channels * multiplier, groups=channels)


@converts("DepthwiseConv2D")
def _depthwise_conv(layer: Layer, x: Value) -> Value:
    return activated(layer, _image(layer, x, _depthwise(layer, x, with_bias=True)))


@converts("SeparableConv2D")
def _separable_conv(layer: Layer, x: Value) -> Value:
    inputs = [_depthwise(layer, x, with_bias=False), layer.weight(1, 3, 2, 0, 1), *layer.bias()]
    attrs = {"channels": layer.config["filters"], "use_bias": layer.config["use_bias"]}
    return activated(layer, _image(layer, x, sym.conv2d(*inputs, kernel_size=[1, 1], **attrs)))


@converts("Conv2DTranspose")
def _transposed_conv(layer: Layer, x: Value) -> Value:
    config = layer.config
    full = sym.conv2d_transpose(
        x.arranged(True),
        layer.weight(0, 3, 2, 0, 1),
        channels=config["filters"],
        kernel_size=list(config["kernel_size"]),
        strides=list(config["strides"]),
        dilation=list(config["dilation_rate"]),
        use_bias=False,
    )
    # Keras's output is the full one, cropped or extended. The difference is the same at any size.
    sample = layer.output_shape(x.holding(x.symbol, (1, 1, 1, x.shape[-1])))[1:3]
    sides = []
    for reach, wanted in zip(_reach(layer, config["kernel_size"]), sample, strict=True):
        surplus = reach - (wanted or 0)
        before = max(0, surplus) // 2 if config["padding"] == "same" else 0
        sides.append((-before, before - surplus))
    out = _pad(full, sides) if any(map(any, sides)) else full
    for bias in layer.bias():  # after extending, which conv2d_transpose's own bias is not
        out = out + sym.expand_dims(bias, axis=1, num_newaxis=2)
    return activated(layer, _image(layer, x, out))


@converts("MaxPooling2D", "AveragePooling2D")
def _pool(layer: Layer, x: Value) -> Value:
    window = list(layer.config["pool_size"])
    (top, bottom), (left, right) = _padding(layer, x, window)
    pool = sym.max_pool2d if layer.kind == "MaxPooling2D" else sym.avg_pool2d
    attrs = {"strides": list(layer.config["strides"]), "padding": [top, left, bottom, right]}
    return _image(layer, x, pool(x.arranged(True), pool_size=window, **attrs))


@converts("GlobalMaxPooling2D", "GlobalAveragePooling2D")
def _global_pool(layer: Layer, x: Value) -> Value:
    pool = sym.global_max_pool2d if "Max" in layer.kind else sym.global_avg_pool2d
    out = pool(x.arranged(True))
    if layer.config.get("keepdims"):
        return _image(layer, x, out)
    return Value(sym.flatten(out), layer.output_shape(x))


@converts("ZeroPadding2D")
def _zero_padding(layer: Layer, x: Value) -> Value:
    return _image(layer, x, _pad(x.arranged(True), layer.config["padding"]))


@converts("Cropping2D")
def _cropping(layer: Layer, x: Value) -> Value:
    sides = ((0, 0), (0, 0), *layer.config["cropping"])
    begin, end = [before for before, _ in sides], [-after or _TO_THE_END for _, after in sides]
    return _image(layer, x, sym.strided_slice(x.arranged(True), begin=begin, end=end))


@converts("UpSampling2D")
def _upsampling(layer: Layer, x: Value) -> Value:
    (down, across), method = layer.config["size"], layer.config.get("interpolation", "nearest")
    if method != "nearest":
        raise UnsupportedError(f"interpolates by {method!r} from pixel centres, which NNVM cannot")
    if down == across:
        return _image(layer, x, sym.upsampling(x.arranged(True), scale=down))
    size = x.extent(1) * down, x.extent(2) * across
    return _image(layer, x, sym.resize(x.arranged(True), size=size, method="NEAREST_NEIGHBOR"))
