"""The Core ML importer, for the layers of a neural network. Data is NCHW."""

import os
from dataclasses import replace
from typing import Any

from nnvm_compat import files
from nnvm_compat.errors import NNVMError
from nnvm_compat.frontends import activations, elementwise, images
from nnvm_compat.frontends.calls import Converters
from nnvm_compat.frontends.common import UnsupportedError, require_framework
from nnvm_compat.frontends.images import Window
from nnvm_compat.frontends.network import Network, Value
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import np

LAYERS = Converters()  # each takes the layer's parameters, then its inputs
converts = LAYERS.converts

_NETWORKS = ("neuralNetwork", "neuralNetworkClassifier", "neuralNetworkRegressor")


def from_coreml(model: Any) -> tuple[Symbol, dict[str, Any]]:
    """An MLModel, its spec or its `.mlmodel` file, as a Symbol and its params."""
    if isinstance(model, str | os.PathLike):
        model = _load(model)
    spec = model.get_spec() if hasattr(model, "get_spec") else model
    if not hasattr(spec, "specificationVersion"):
        require_framework("coremltools", "coreml")
        raise NNVMError(f"expected a Core ML model, got {type(model).__name__}")
    kind = spec.WhichOneof("Type")
    if kind not in _NETWORKS:
        raise UnsupportedError(
            f"expected a Core ML neural network, got {kind}; use convert_to='neuralnetwork'"
        )
    body, features = getattr(spec, kind), {f.name: f.type for f in spec.description.input}
    network = Network("Core ML", features)
    values: dict[str, Value | None] = {
        name: network.input(name, _input_shape(feature), "float32")
        for name, feature in features.items()
    }
    for step in body.preprocessing:
        for name in [step.featureName] if step.featureName else features:
            with network.converting("preprocessing", name):
                values[name] = _preprocessed(step, features[name], values[name])
    for layer in body.layers:
        kind = layer.WhichOneof("layer")
        with network.converting(kind, layer.name):
            inputs = [values[name] for name in layer.input]
            values.update(dict.fromkeys(layer.output))
            if kind not in LAYERS:
                network.lacks(kind, layer.name)
            elif all(inputs):
                parameters = getattr(layer, kind)
                results = LAYERS[kind](network, parameters, *inputs)
                values.update(zip(layer.output, map(network.value, results), strict=True))
    # A classifier's outputs are its labels, which no layer makes.
    outputs = [f.name for f in spec.description.output if f.name in values]
    last = getattr(body, "labelProbabilityLayerName", "") or next(reversed(values))
    return network.finish(filter(None, (values.get(name) for name in outputs or [last])))


def _load(path: files.PathLike) -> Any:
    specs = require_framework("coremltools.proto.Model_pb2", "coreml")
    from google.protobuf.message import DecodeError

    content = files.read_bytes(path)
    with files.naming(path):
        files.refuse_pointer(content)
        try:
            return specs.Model.FromString(content)
        except DecodeError:
            raise NNVMError("not a Core ML model, or cut short") from None


def _label(message: Any, field: str) -> str:
    """The name of an enumerated field's value."""
    choices = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(choices[getattr(message, field)].name)


def _input_shape(feature: Any) -> tuple[int, ...] | None:
    if feature.WhichOneof("Type") == "imageType":
        image = feature.imageType
        return 1, 1 if "GRAY" in _label(image, "colorSpace") else 3, image.height, image.width
    shape = tuple(feature.multiArrayType.shape)
    return (1, *shape) if len(shape) in (1, 3) else shape or None


def _preprocessed(step: Any, feature: Any, x: Any) -> Value:
    if step.WhichOneof("preprocessor") == "meanImage":
        mean = np.array(step.meanImage.meanImage, "float32").reshape(x.extents(1, 2, 3))
        return elementwise.binary("subtract", x, x.network.constant(mean))
    order = _label(feature.imageType, "colorSpace")
    colours = {"RGB": "red green blue", "BGR": "blue green red"}.get(order, "gray").split()
    bias = np.array([getattr(step.scaler, f"{colour}Bias") for colour in colours], "float32")
    scaled = x.symbol * (step.scaler.channelScale or 1)
    return Value(x.network, scaled + x.network.constant(bias.reshape(-1, 1, 1)).symbol)


def _weights(network: Network, stored: Any, *shape: int) -> Symbol:
    if stored.rawValue or stored.int8RawValue:
        raise UnsupportedError("quantised weights")
    array = np.frombuffer(stored.float16Value, "<f2") if stored.float16Value else stored.floatValue
    return network.constant(np.array(array, "float32").reshape(shape or -1)).symbol


def _by_channel(x: Value, stored: Any, shape: Any = (-1,)) -> Symbol:
    trailing = (1,) * ((x.known_rank or 4) - 2) if len(shape) == 1 else ()
    return _weights(x.network, stored, *shape, *trailing)


def _borders(amounts: Any) -> images.Sides:
    sides = [(edge.startEdgeSize, edge.endEdgeSize) for edge in amounts.borderAmounts]
    return sides or ((0, 0), (0, 0))


def _window(layer: Any, x: Value, dilation: Any = ()) -> Window:
    window = Window(layer.kernelSize or (3, 3), layer.stride or (1, 1), dilation or (1, 1))
    if not layer.HasField("same"):
        return replace(window, padding=_borders(layer.valid.paddingAmounts))
    return window.padded_same(x, _label(layer.same, "asymmetryMode") == "TOP_LEFT_HEAVY")


@converts("convolution")
def _convolution(network: Network, layer: Any, x: Value) -> Symbol:
    window, groups = _window(layer, x, layer.dilationFactor), layer.nGroups or 1
    attrs = {"channels": layer.outputChannels, "groups": groups}
    leading = [layer.outputChannels, layer.kernelChannels]
    if layer.isDeconvolution:
        leading = [layer.kernelChannels, layer.outputChannels // groups]
    weights = [_weights(network, layer.weights, *leading, *window.size)]
    weights += [_weights(network, layer.bias)] if layer.hasBias else []
    if not layer.isDeconvolution:
        return images.convolve(window, x.symbol, *weights, **attrs)
    sides = []
    for axis, (before, after) in enumerate(window.padding):
        surplus = before + after
        if layer.outputShape:
            spanned = (x.extents(axis + 2)[0] - 1) * window.strides[axis]
            surplus = spanned + window.reach[axis] - layer.outputShape[axis]
        elif layer.HasField("same"):
            surplus = window.reach[axis] - window.strides[axis]
        before = max(0, surplus) // 2 if layer.HasField("same") else before
        sides.append((before, surplus - before))
    return images.convolve_transposed(replace(window, padding=sides), x.symbol, *weights, **attrs)


@converts("pooling")
def _pooling(network: Network, layer: Any, x: Value) -> Symbol:
    kind = {"MAX": "max", "AVERAGE": "avg"}.get(_label(layer, "type"))
    if kind is None:
        raise UnsupportedError(f"the type {_label(layer, 'type')}")
    if layer.globalPooling:
        return sym[f"global_{kind}_pool2d"](x.symbol)
    window, count_padding = _window(layer, x), not layer.avgPoolExcludePadding
    if not layer.HasField("includeLastPixel"):
        return images.pool(kind, window, x.symbol, count_padding=count_padding)
    sides = [(amount, amount) for amount in layer.includeLastPixel.paddingAmounts or (0, 0)]
    return images.pool_rounding_up(kind, replace(window, padding=sides), x, count_padding)


@converts("innerProduct")
def _inner_product(network: Network, layer: Any, x: Value) -> Symbol:
    inputs = [
        x.symbol if x.known_rank == 2 else sym.flatten(x.symbol),
        _weights(network, layer.weights, layer.outputChannels, layer.inputChannels),
        *([_weights(network, layer.bias)] if layer.hasBias else []),
    ]
    return sym.dense(*inputs, units=layer.outputChannels, use_bias=layer.hasBias)


@converts("batchnorm")
def _batch_norm(network: Network, layer: Any, x: Value) -> Symbol:
    epsilon = layer.epsilon or 1e-5
    if layer.computeMeanVar:
        axes = (2, 3) if layer.instanceNormalization else (0, 2, 3)
        out = elementwise.standardised(x.symbol, epsilon, axis=axes)
        return out * _by_channel(x, layer.gamma) + _by_channel(x, layer.beta)
    stored = (layer.gamma, layer.beta, layer.mean, layer.variance)
    return images.batch_norm(x, [_weights(network, weight) for weight in stored], 1, epsilon)


@converts("activation")
def _activation(network: Network, layer: Any, x: Value) -> Symbol:
    kind, data = layer.WhichOneof("NonlinearityType"), x.symbol
    given = getattr(layer, kind)
    if kind == "PReLU":
        return sym.relu(data) - sym.relu(-data) * _by_channel(x, given.alpha)
    if kind == "parametricSoftplus":
        return activations.softplus(data * _by_channel(x, given.beta)) * _by_channel(x, given.alpha)
    name = {
        "linear": "Affine", "ReLU": "Relu", "leakyReLU": "LeakyRelu", "ELU": "Elu",
        "thresholdedReLU": "ThresholdedRelu", "sigmoidHard": "HardSigmoid",
    }.get(kind, kind[0].upper() + kind[1:])  # fmt: skip
    attrs = {key: getattr(given, key) for key in ("alpha", "beta") if hasattr(given, key)}
    out: Symbol = elementwise.ACTIVATIONS[name](data, **attrs)
    return out


@converts("unary")
def _unary(network: Network, layer: Any, x: Value) -> Symbol:
    kind = _label(layer, "type").lower()
    data = x.symbol * float(layer.scale or 1) + float(layer.shift)
    if kind == "power":
        return data ** float(layer.alpha)
    if kind == "threshold":
        return sym.broadcast_max(data, sym.full_like(data, fill_value=layer.alpha))
    if kind in ("inverse", "rsqrt"):
        data += layer.epsilon or 1e-6
    return elementwise.UNARY["reciprocal" if kind == "inverse" else kind](data)


@converts("scale")
def _scale(network: Network, layer: Any, x: Value) -> Symbol:
    out = x.symbol * _by_channel(x, layer.scale, layer.shapeScale)
    return out + _by_channel(x, layer.bias, layer.shapeBias) if layer.hasBias else out


@converts("bias")
def _bias(network: Network, layer: Any, x: Value) -> Symbol:
    return x.symbol + _by_channel(x, layer.bias, layer.shape)


@converts("add")
def _add(network: Network, layer: Any, *operands: Value) -> Symbol:
    total = elementwise.combine("add", operands).symbol
    return total + layer.alpha if layer.alpha else total


@converts("multiply")
def _multiply(network: Network, layer: Any, *operands: Value) -> Symbol:
    product = elementwise.combine("multiply", operands).symbol
    # Among several operands, a factor of 0 is only the field's default.
    return product * layer.alpha if layer.alpha or len(operands) == 1 else product


@converts("concat")
def _concat(network: Network, layer: Any, *parts: Value) -> Symbol:
    if layer.sequenceConcat:
        raise UnsupportedError("sequenceConcat")
    return sym.concatenate(*(part.symbol for part in parts), axis=1)


@converts("flatten")
def _flatten(network: Network, layer: Any, x: Value) -> Symbol:
    moves = _label(layer, "mode") == "CHANNEL_LAST" and x.known_rank != 2
    return sym.flatten(sym.transpose(x.symbol, axes=(0, 2, 3, 1)) if moves else x.symbol)


@converts("reshape")
def _reshape(network: Network, layer: Any, x: Value) -> Symbol:
    channels, height, width = layer.targetShape[-3:]
    if _label(layer, "mode") == "CHANNEL_FIRST":
        return sym.reshape(x.symbol, shape=(-1, channels, height, width))
    out = sym.reshape(_flatten(network, layer, x), shape=(-1, height, width, channels))
    return sym.transpose(out, axes=(0, 3, 1, 2))


@converts("padding")
def _padding(network: Network, layer: Any, x: Value) -> Symbol:
    kind, widths = (
        layer.WhichOneof("PaddingType"),
        ((0, 0), (0, 0), *_borders(layer.paddingAmounts)),
    )
    if kind == "constant":
        return sym.pad(x.symbol, pad_width=widths, pad_value=layer.constant.value)
    return images.pad_by_copying(x, widths, "reflect" if kind == "reflection" else "edge").symbol


@converts("upsample")
def _upsample(network: Network, layer: Any, x: Value) -> Symbol:
    factors, is_linear = layer.scalingFactor, _label(layer, "mode") == "BILINEAR"
    if layer.fractionalScalingFactor:
        raise UnsupportedError("a fractional factor")
    conventions = {"ALIGN_CORNERS_TRUE": "align_corners", "ALIGN_CORNERS_FALSE": "half_pixel"}
    convention = conventions.get(_label(layer, "linearUpsampleMode")) if is_linear else None
    if factors[0] == factors[1] and not convention:
        method = "BILINEAR" if is_linear else "NEAREST_NEIGHBOR"
        return sym.upsampling(x.symbol, scale=factors[0], method=method)
    for axis, old, factor in zip((2, 3), x.extents(2, 3), factors, strict=True):
        positions = images.source_positions(old, old * factor, convention or "asymmetric")
        x = images.resample(x, axis, positions, "linear" if is_linear else "floor")
    return x.symbol


@converts("lrn")
def _lrn(network: Network, layer: Any, x: Value) -> Symbol:
    attrs = {"alpha": layer.alpha, "beta": layer.beta, "bias": layer.k or 1}
    return sym.lrn(x.symbol, size=layer.localSize, axis=1, **attrs)


LAYERS |= {
    "average": lambda _, __, *xs: elementwise.combine("add", xs).symbol / len(xs),
    "max": lambda _, __, *xs: elementwise.combine("maximum", xs).symbol,
    "min": lambda _, __, *xs: elementwise.combine("minimum", xs).symbol,
    "l2normalize": lambda _, layer, x: sym.l2_normalize(x.symbol, eps=layer.epsilon, axis=1),
    "permute": lambda _, layer, x: sym.transpose(x.symbol, axes=tuple(layer.axis)),
    "softmax": lambda _, __, x: sym.flatten(sym.softmax(x.symbol, axis=1)),  # flat, as in NNVM
    "split": lambda _, layer, x: sym.split(x.symbol, indices_or_sections=layer.nOutputs, axis=1),
}
