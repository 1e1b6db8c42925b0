"""SimpleRNN, LSTM and GRU, unrolled over their time steps."""

from collections.abc import Callable

from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.keras.activations import activate
from nnvm_compat.frontends.keras.values import Layer, Value, converts
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import np

# From one step's projected input and the states, to the new states. The first is the output.
Cell = Callable[[Layer, Symbol, list[Symbol]], list[Symbol]]


def _dense(data: Symbol, weight: Symbol, bias: list[Symbol], units: int) -> Symbol:
    return sym.dense(data, weight, *bias, units=units, use_bias=bool(bias))


def _recurrent(
    layer: Layer, state: Symbol, first_gate: int, gates: int, bias: list[Symbol]
) -> Symbol:
    units = layer.config["units"]
    rows = layer.arrays[1].T[first_gate * units :][: gates * units]
    return _dense(state, layer.constant(("recurrent", first_gate), rows), bias, gates * units)


def _gate(layer: Layer, x: Symbol) -> Symbol:
    return activate(layer, x, "recurrent_activation")


def _parts(x: Symbol, count: int) -> list[Symbol]:
    return list(sym.split(x, indices_or_sections=count, axis=1))


def _simple(layer: Layer, x: Symbol, states: list[Symbol]) -> list[Symbol]:
    return [activate(layer, x + _recurrent(layer, states[0], 0, 1, []))]


def _lstm(layer: Layer, x: Symbol, states: list[Symbol]) -> list[Symbol]:
    hidden, memory = states
    write, keep, content, read = _parts(x + _recurrent(layer, hidden, 0, 4, []), 4)
    memory = _gate(layer, keep) * memory + _gate(layer, write) * activate(layer, content)
    return [_gate(layer, read) * activate(layer, memory), memory]


def _gru(layer: Layer, x: Symbol, states: list[Symbol]) -> list[Symbol]:
    (hidden,), (x_keep, x_reset, x_content) = states, _parts(x, 3)
    if layer.config.get("reset_after"):
        biased = layer.config["use_bias"]
        bias = [layer.constant("recurrent bias", layer.arrays[2][1])] if biased else []
        h_keep, h_reset, h_content = _parts(_recurrent(layer, hidden, 0, 3, bias), 3)
        recalled = _gate(layer, x_reset + h_reset) * h_content
    else:
        h_keep, h_reset = _parts(_recurrent(layer, hidden, 0, 2, []), 2)
        recalled = _recurrent(layer, _gate(layer, x_reset + h_reset) * hidden, 2, 1, [])
    keep = _gate(layer, x_keep + h_keep)
    return [keep * hidden + (1 - keep) * activate(layer, x_content + recalled)]


_CELLS: dict[str, tuple[Cell, int]] = {
    "SimpleRNN": (_simple, 1),
    "LSTM": (_lstm, 2),
    "GRU": (_gru, 1),
}


@converts(*_CELLS)
def _unroll(layer: Layer, sequence: Value, *initial: Value) -> list[Value]:
    config, (cell, count) = layer.config, _CELLS[layer.kind]
    for option in ("stateful", "time_major"):
        if config.get(option):
            raise UnsupportedError(f"has {option}=True, which cannot be imported")
    batch, length, units = sequence.shape[0], sequence.extent(1), config["units"]
    # One row of zeros broadcasts to any batch.
    states = [value.symbol for value in initial] or [
        layer.constant(("zeros", i), np.zeros((1, units))) for i in range(count)
    ]
    weight, width = layer.weight(0, 1, 0), layer.arrays[0].shape[1]
    bias = [layer.constant("bias", np.atleast_2d(layer.arrays[2])[0])] if config["use_bias"] else []
    steps, outputs = _parts(_dense(sequence.arranged(False), weight, bias, width), length), []
    for step in reversed(steps) if config["go_backwards"] else steps:
        states = cell(layer, sym.flatten(step), states)
        outputs.append(states[0])
    finals = [Value(state, (batch, units)) for state in states]
    result = finals[0]
    if config["return_sequences"]:
        stacked = sym.concatenate(*(sym.expand_dims(out, axis=1) for out in outputs), axis=1)
        result = Value(stacked, (batch, length, units))
    return [result, *finals] if config["return_state"] else [result]
