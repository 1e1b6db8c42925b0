"""Walks a model's configuration, in which Keras 2 and 3 spell connections differently."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from nnvm_compat import files
from nnvm_compat.errors import NNVMError, caller_origin
from nnvm_compat.frontends.common import Constants, refuse_unsupported, require_framework
from nnvm_compat.frontends.keras import activations, core, images, recurrent  # noqa: F401
from nnvm_compat.frontends.keras.values import CONVERTERS, Layer, Value, plain
from nnvm_compat.ir.node import node_error
from nnvm_compat.symbols.symbol import Group, Symbol, Variable

Reference = tuple[str, int, int]  # layer, which call of it, which of the call's outputs


def from_keras(model: Any) -> tuple[Symbol, dict[str, Any]]:
    """A functional or Sequential model, or its `.h5` file, as a Symbol and its params.

    Images are NCHW, in and out.
    """
    if isinstance(model, str | os.PathLike):
        model = _load(model)
    base = next((cls for cls in type(model).__mro__ if cls.__name__ == "Model"), None)
    if base is None or "keras" not in base.__module__:
        raise NNVMError(f"expected a Keras model, got {type(model).__name__}")
    if not getattr(model, "inputs", None):
        raise NNVMError(
            "expected a functional model, or a Sequential one that starts with an Input"
        )
    refuse_unsupported("Keras", _unsupported(model))
    package = base.__module__.partition(".")[0]
    is_keras_3 = package == "keras" and int(sys.modules[package].__version__.split(".")[0]) >= 3
    importer = _Importer(3 if is_keras_3 else 2)
    inputs = []
    for name, tensor in zip(_input_names(model), model.inputs, strict=True):
        shape = plain(tensor.shape)
        inputs.append(Value(Variable(name), shape, channels_first=len(shape) == 4))
    outputs = importer.call_model(model, inputs)
    return Group(value.symbol for value in outputs), importer.constants.params


def _load(path: files.PathLike) -> Any:
    """With the Keras that wrote it: Keras 3 refuses some of Keras 2's files and misreads others."""
    h5py = require_framework("h5py", "keras")
    with files.naming(path):
        with open(path, "rb") as file:
            files.refuse_pointer(file.read(64))
        with h5py.File(path, "r") as saved:
            version = saved.attrs.get("keras_version", "2")
        is_keras_3 = (version.decode() if isinstance(version, bytes) else version).startswith("3")
        keras = require_framework("keras" if is_keras_3 else "tf_keras", "keras")
        try:
            return keras.models.load_model(os.fspath(path), compile=False)
        except (ValueError, TypeError, KeyError) as error:
            raise NNVMError(f"Keras cannot load it: {error}") from None


def _is_model(layer: Any) -> bool:
    return any(cls.__name__ in ("Functional", "Sequential") for cls in type(layer).__mro__)


def _input_names(model: Any) -> list[str]:
    config = model.get_config()
    if "input_layers" in config:
        return [name for name, _, _ in _references(config["input_layers"])]
    if getattr(model, "input_names", None):
        return list(model.input_names)
    return [config["layers"][0]["config"]["name"]]  # a Keras 3 Sequential lists its InputLayer


def _unsupported(model: Any) -> Iterator[tuple[str, str]]:
    layers = {layer.name: layer for layer in model.layers}
    for record in model.get_config()["layers"]:
        kind, config = record["class_name"], record["config"]
        name = config["name"]
        if kind == "InputLayer":
            continue
        if name not in layers:  # in Keras 3, arithmetic on tensors is an operation, not a layer
            yield f"the operation {kind}", name
        elif _is_model(layers[name]):
            yield from _unsupported(layers[name])
        elif (
            type(layers[name]).__name__ not in CONVERTERS
            or "keras" not in type(layers[name]).__module__
        ):
            yield kind, name
        elif config.get("data_format") == "channels_first":
            yield f"{kind} with data_format='channels_first'", name
        else:
            for function in (config[key] for key in activations.CONFIG_KEYS if key in config):
                if function not in activations.NAMES:
                    label = function.get("config") if isinstance(function, dict) else function
                    yield f"the activation {label}", name


def _references(value: Any) -> Iterator[Reference]:
    """Every tensor mentioned in a piece of configuration, in order."""
    if isinstance(value, dict):
        if value.get("class_name") == "__keras_tensor__":
            value = value["config"]["keras_history"]
        else:
            value = [item for key, item in value.items() if key != "mask"]
    if not isinstance(value, list | tuple):
        return
    if len(value) >= 3 and isinstance(value[0], str) and isinstance(value[1], int):
        yield value[0], value[1], value[2]
        value = value[3:]  # Keras 2 keeps the call's keyword arguments here
    for item in value:
        yield from _references(item)


class _Importer:
    def __init__(self, major_version: int) -> None:
        self.constants = Constants()
        self._major_version = major_version
        self._layers: dict[int, Layer] = {}

    def call_model(self, model: Any, inputs: Sequence[Value]) -> Sequence[Value]:
        config = model.get_config()
        if "input_layers" in config:
            return self._call_functional(model, config, inputs)
        for layer in model.layers:
            if type(layer).__name__ != "InputLayer":
                inputs = self._call(layer, inputs)
        return inputs

    def _call_functional(self, model: Any, config: Any, inputs: Sequence[Value]) -> list[Value]:
        calls = {
            (record["name"], number): list(_references(node))
            for record in config["layers"]
            for number, node in enumerate(record["inbound_nodes"])
        }
        outputs = list(_references(config["output_layers"]))
        # Keras may count a nested model's calls from 1. Every call is used, so the lowest is first.
        first: dict[str, int] = {}
        for name, number, _ in (*outputs, *(ref for refs in calls.values() for ref in refs)):
            first[name] = min(number, first.get(name, number))
        sources = zip(_references(config["input_layers"]), inputs, strict=True)
        results: dict[tuple[str, int], Sequence[Value]] = {
            (r[0], 0): [value] for r, value in sources
        }

        def found(references: list[Reference]) -> list[Value]:
            return [results[name, number - first[name]][i] for name, number, i in references]

        # A shared layer's later calls may wait for layers that are listed after it.
        while waiting := [call for call in calls if call not in results]:
            for call in waiting:
                if all((name, number - first[name]) in results for name, number, _ in calls[call]):
                    results[call] = self._call(model.get_layer(call[0]), found(calls[call]))
            if not any(call in results for call in waiting):
                raise NNVMError(
                    f"layer {waiting[0][0]!r} reads a tensor that the model never makes"
                )
        return found(outputs)

    def _call(self, source: Any, inputs: Sequence[Value]) -> Sequence[Value]:
        if _is_model(source):
            return self.call_model(source, inputs)
        if id(source) not in self._layers:
            self._layers[id(source)] = Layer(source, self.constants, self._major_version)
        layer = self._layers[id(source)]
        try:
            result = CONVERTERS[layer.kind](layer, *inputs)
        except NNVMError as error:
            raise type(error)(node_error(source.name, layer.kind, caller_origin(), error)) from None
        return [result] if isinstance(result, Value) else result
