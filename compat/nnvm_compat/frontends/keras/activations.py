"""Activation functions, and the layers that are one."""

from collections.abc import Callable

from nnvm_compat.frontends.activations import elu, selu, softplus, softsign
from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.keras.values import Layer, Value, converts
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol


def _unit_ramp(x: Symbol, slope: float) -> Symbol:
    return sym.clip(slope * x + 0.5, a_min=0, a_max=1)


_FUNCTIONS: dict[str, Callable[[Symbol], Symbol]] = {
    "linear": lambda x: x,
    "relu": sym.relu,
    "relu6": lambda x: sym.clip(x, a_min=0, a_max=6),
    "leaky_relu": lambda x: sym.leaky_relu(x, alpha=0.2),
    "sigmoid": sym.sigmoid,
    "tanh": sym.tanh,
    "exponential": sym.exp,
    "elu": elu,
    "selu": selu,
    "softplus": softplus,
    "softsign": softsign,
    "swish": lambda x: x * sym.sigmoid(x),
    "silu": lambda x: x * sym.sigmoid(x),
}
NAMES = (*_FUNCTIONS, "hard_sigmoid", "softmax", "log_softmax")
CONFIG_KEYS = ("activation", "recurrent_activation")


def activate(layer: Layer, x: Symbol, key: str = "activation", channel_axis: int = 1) -> Symbol:
    name = layer.config[key]
    if name == "hard_sigmoid":
        return _unit_ramp(x, 1 / 6 if layer.major_version >= 3 else 0.2)
    if name in ("softmax", "log_softmax"):
        return sym[name](x, axis=channel_axis)
    return _FUNCTIONS[name](x)


def activated(layer: Layer, x: Value) -> Value:
    return x.holding(activate(layer, x.symbol, channel_axis=x.axis(-1)))


converts("Activation")(activated)


def _above(x: Symbol, threshold: float) -> Symbol:
    return sym.broadcast_greater(x, sym.full_like(x, fill_value=threshold))


@converts("ReLU")
def _relu(layer: Layer, x: Value) -> Value:
    limit, threshold = layer.config["max_value"], float(layer.config.get("threshold", 0))
    slope = float(layer.config.get("negative_slope", 0))
    out = x.symbol * _above(x.symbol, threshold) if threshold else x.symbol
    out = sym.relu(out) if limit is None else sym.clip(out, a_min=0, a_max=float(limit))
    return x.holding(out - slope * sym.relu(threshold - x.symbol) if slope else out)


@converts("ThresholdedReLU")
def _thresholded_relu(layer: Layer, x: Value) -> Value:
    return x.holding(x.symbol * _above(x.symbol, float(layer.config["theta"])))


@converts("LeakyReLU")
def _leaky_relu(layer: Layer, x: Value) -> Value:
    slope = layer.config["negative_slope" if "negative_slope" in layer.config else "alpha"]
    return x.holding(sym.leaky_relu(x.symbol, alpha=float(slope)))


@converts("ELU")
def _elu_layer(layer: Layer, x: Value) -> Value:
    return x.holding(elu(x.symbol, float(layer.config["alpha"])))


@converts("PReLU")
def _prelu(layer: Layer, x: Value) -> Value:
    axes = sorted(range(len(x.shape) - 1), key=lambda axis: x.axis(axis + 1))
    return x.holding(sym.relu(x.symbol) - layer.weight(0, *axes) * sym.relu(-x.symbol))


@converts("Softmax")
def _softmax(layer: Layer, x: Value) -> Value:
    return x.holding(sym.softmax(x.symbol, axis=x.axis(single_axis(layer))))


def single_axis(layer: Layer) -> int:
    axis = layer.config["axis"]
    if isinstance(axis, int):
        return axis
    if len(axis) != 1:
        raise UnsupportedError(f"works on the axes {list(axis)}; only one can be imported")
    return int(axis[0])
