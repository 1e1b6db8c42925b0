"""Dense, normalising, merging and reshaping layers."""

import functools

from nnvm_compat.frontends.keras.activations import activated, single_axis
from nnvm_compat.frontends.keras.values import Layer, Value, arranged_by_rank, converts
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol


@converts(
    "Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout",
    "GaussianNoise", "ActivityRegularization", "Identity",
)  # fmt: skip
def _only_in_training(layer: Layer, x: Value) -> Value:
    return x


@converts("Dense")
def _dense(layer: Layer, x: Value) -> Value:
    options = {"units": layer.config["units"], "use_bias": layer.config["use_bias"]}
    out = sym.dense(x.arranged(False), layer.weight(0, 1, 0), *layer.bias(), **options)
    shape = layer.output_shape(x)
    return activated(layer, x.holding(Value(out, shape).arranged(x.channels_first), shape))


@converts("BatchNormalization")
def _batch_norm(layer: Layer, x: Value) -> Value:
    switches = {"scale": layer.config["scale"], "center": layer.config["center"]}
    learned = [role for role, on in zip(("gamma", "beta"), switches.values(), strict=True) if on]
    inputs = {
        role: layer.weight(i) for i, role in enumerate([*learned, "moving_mean", "moving_var"])
    }
    options = {"axis": x.axis(single_axis(layer)), "epsilon": layer.config["epsilon"]}
    return x.holding(sym.batch_norm(data=x.symbol, **inputs, **switches, **options))


_MERGES = {
    "Add": "add",
    "Average": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Maximum": "max",
    "Minimum": "min",
}


@converts(*_MERGES)
def _merge(layer: Layer, *inputs: Value) -> Value:
    widest, function = max(inputs, key=lambda value: len(value.shape)), _MERGES[layer.kind]

    def aligned(value: Value) -> Symbol:
        missing = len(widest.shape) - len(value.shape)
        if not missing:
            return value.arranged(widest.channels_first)
        # Keras inserts the missing axes after the batch.
        symbol = sym.expand_dims(value.arranged(False), axis=1, num_newaxis=missing)
        return Value(symbol, widest.shape).arranged(widest.channels_first)

    equal = len({value.shape for value in inputs}) == 1 and function not in ("max", "min")
    combine = sym[f"{'elemwise' if equal else 'broadcast'}_{function}"]
    out = functools.reduce(combine, map(aligned, inputs))
    shape = layer.output_shape(*inputs) if len(inputs) > 1 else widest.shape
    return widest.holding(out / len(inputs) if layer.kind == "Average" else out, shape)


@converts("Concatenate")
def _concatenate(layer: Layer, first: Value, *rest: Value) -> Value:
    if not rest:
        return first
    parts = [value.arranged(first.channels_first) for value in (first, *rest)]
    out = sym.concatenate(*parts, axis=first.axis(layer.config["axis"]))
    return first.holding(out, layer.output_shape(first, *rest))


@converts("Flatten")
def _flatten(layer: Layer, x: Value) -> Value:
    return Value(sym.flatten(x.arranged(False)), layer.output_shape(x))


@converts("Reshape")
def _reshape(layer: Layer, x: Value) -> Value:
    shape, target = layer.output_shape(x), tuple(layer.config["target_shape"])
    if x.channels_first and len(target) > 1 and target[-1] == x.shape[-1]:
        # As in NNVM, channels that stay channels stay on axis 1, whatever the new rank.
        return x.holding(sym.reshape(x.symbol, shape=(0, target[-1], *target[:-1])), shape)
    return arranged_by_rank(sym.reshape(x.arranged(False), shape=(0, *target)), shape)


@converts("Permute")
def _permute(layer: Layer, x: Value) -> Value:
    out = sym.transpose(x.symbol, axes=[x.axis(axis) for axis in (0, *layer.config["dims"])])
    # The reshape hides the permuted layout's name, from which `build` would undo the permutation.
    return arranged_by_rank(sym.reshape(out, shape=(-2,)), layer.output_shape(x))
