"""The Darknet importer, for a `network` as `nnvm.testing.darknet` reads it through cffi."""

import collections
import math
from collections.abc import Callable
from typing import Any

from nnvm_compat.errors import NNVMError
from nnvm_compat.frontends import activations, images
from nnvm_compat.frontends.common import UnsupportedError, require_framework
from nnvm_compat.frontends.network import Network
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Group, Symbol, Variable
from nnvm_compat.toolchain import np, tvm

# Darknet's enumerations as they were in mid-2018, which is what TVM's declarations describe.
LAYER_TYPES = """convolutional deconvolutional connected maxpool softmax detection dropout crop
    route cost normalization avgpool local shortcut active rnn gru lstm crnn batchnorm network xnor
    region yolo reorg upsample logxent l2norm blank""".split()
ACTIVATION_TYPES = """logistic relu relie linear ramp tanh plse leaky elu loggy stair hardtan
    lhtan""".split()

_ACTIVATIONS: dict[str, Callable[[Symbol], Symbol]] = {
    "logistic": sym.sigmoid,
    "relu": sym.relu,
    "relie": lambda x: sym.leaky_relu(x, alpha=0.01),
    "linear": lambda x: x,
    "ramp": lambda x: sym.relu(x) + x * 0.1,
    "tanh": sym.tanh,
    "plse": lambda x: sym.clip(x, a_min=-4, a_max=4) * 0.115 + x * 0.01 + 0.5,
    "leaky": lambda x: sym.leaky_relu(x, alpha=0.1),
    "elu": activations.elu,
    "loggy": lambda x: sym.sigmoid(x) * 2 - 1,
    "hardtan": lambda x: sym.clip(x, a_min=-1, a_max=1),
    "lhtan": lambda x: sym.clip(x, a_min=0, a_max=1) * 0.999 + x * 0.001,
}
_EPSILON = 1e-6


def from_darknet(net: Any, dtype: str = "float32") -> tuple[Symbol, dict[str, Any]]:
    """A Darknet network as a Symbol, whose input is `data`, and its params."""
    if not hasattr(net, "layers") or not isinstance(getattr(net, "n", None), int) or net.n < 1:
        raise NNVMError(f"expected a Darknet network with layers, got {type(net).__name__}")
    return _Importer(net, dtype).convert()


def _named(code: int, names: list[str]) -> str:
    return names[code] if 0 <= code < len(names) else f"number {code}"


def _read(pointer: Any, dtype: str, *shape: int) -> Any:
    count = math.prod(shape)
    if type(pointer).__module__ == "_cffi_backend":
        if not pointer:
            raise NNVMError("has no weights; load them into the network first")
        memory = require_framework("cffi", "darknet").FFI().buffer(pointer, 4 * count)
        return np.frombuffer(memory, dtype).reshape(shape)
    return np.array(pointer[:count], dtype).reshape(shape)


class _Importer:
    """Has a method for each type of layer, which takes the layer and the one before's result."""

    def __init__(self, net: Any, dtype: str) -> None:
        self._net, self._dtype = net, dtype
        self._params: dict[str, Any] = {}
        self._results: list[Symbol] = []
        self._detections: list[Symbol] = []
        self._states: list[Symbol] = []
        self._state_counts: collections.Counter[str] = collections.Counter()

    def convert(self) -> tuple[Symbol, dict[str, Any]]:
        report, out = Network("Darknet"), Variable("data")
        for number in range(self._net.n):
            layer = self._net.layers[number]
            kind = _named(layer.type, LAYER_TYPES)
            with report.converting(kind, f"layer {number}"):
                if kind in SUPPORTED:
                    out = getattr(self, kind)(layer, out)
                else:
                    report.lacks(kind, f"layer {number}")
            self._results.append(out)
        report.refuse_unsupported()
        earlier = [symbol for symbol in self._detections if symbol is not out]
        return Group([out, *earlier, *self._states]), self._params

    def _store(self, owner: Symbol, role: str, array: Any) -> str:
        name = f"{owner.attr('name')}_{role}"
        self._params[name] = tvm.nd.array(
            array.astype(self._dtype) if array.dtype.kind == "f" else array
        )
        return name

    def _weighted(self, layer: Any, operator: str, x: Symbol, *shape: int, **attrs: Any) -> Symbol:
        normalises = bool(layer.batch_normalize and not layer.dontloadscales)
        out = sym[operator](x, use_bias=not normalises, **attrs)
        self._store(out, "weight", _read(layer.weights, "float32", *shape))
        count = attrs.get("channels") or attrs["units"]
        if normalises:
            out = self.batchnorm(layer, out, count)
        else:
            self._store(out, "bias", _read(layer.biases, "float32", count))
        return self.active(layer, out)

    def batchnorm(self, layer: Any, x: Symbol, count: int = 0) -> Symbol:
        out = sym.batch_norm(x, epsilon=_EPSILON)
        fields = ("scales", "biases", "rolling_mean", "rolling_variance")
        for role, field in zip(("gamma", "beta", "moving_mean", "moving_var"), fields, strict=True):
            self._store(out, role, _read(getattr(layer, field), "float32", count or layer.c))
        return out

    def active(self, layer: Any, x: Symbol) -> Symbol:
        name = _named(layer.activation, ACTIVATION_TYPES)
        if name not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name}")
        return _ACTIVATIONS[name](x)

    def _sliding(self, layer: Any, operator: str, x: Symbol, *leading: int, groups: int) -> Symbol:
        size = (layer.size,) * 2
        attrs = {"strides": (layer.stride,) * 2, "padding": (layer.pad,) * 2, "groups": groups}
        return self._weighted(
            layer, operator, x, *leading, *size, channels=layer.n, kernel_size=size, **attrs
        )

    def convolutional(self, layer: Any, x: Symbol) -> Symbol:
        if layer.binary or layer.xnor:
            raise UnsupportedError("binary weights")
        groups = layer.groups or 1
        return self._sliding(layer, "conv2d", x, layer.n, layer.c // groups, groups=groups)

    def deconvolutional(self, layer: Any, x: Symbol) -> Symbol:
        return self._sliding(layer, "conv2d_transpose", x, layer.c, layer.n, groups=1)

    def connected(self, layer: Any, x: Symbol) -> Symbol:
        shape = (layer.outputs, layer.inputs)
        return self._weighted(layer, "dense", sym.flatten(x), *shape, units=layer.outputs)

    def maxpool(self, layer: Any, x: Symbol) -> Symbol:
        sides = [
            (layer.pad, max(0, (new - 1) * layer.stride + layer.size - old - layer.pad))
            for old, new in ((layer.h, layer.out_h), (layer.w, layer.out_w))
        ]
        window = images.Window((layer.size,) * 2, (layer.stride,) * 2, padding=sides)
        return images.pool("max", window, x)

    def avgpool(self, layer: Any, x: Symbol) -> Symbol:
        return sym.global_avg_pool2d(x)

    def softmax(self, layer: Any, x: Symbol) -> Symbol:
        if layer.softmax_tree:
            raise UnsupportedError("a tree")
        flat = sym.flatten(x if layer.temperature in (0, 1) else x / layer.temperature)
        if layer.groups <= 1:
            return sym.softmax(flat)
        return sym.flatten(sym.softmax(sym.reshape(flat, shape=(0, layer.groups, -1))))

    def dropout(self, layer: Any, x: Symbol) -> Symbol:
        return sym.dropout(x, rate=layer.probability)

    def cost(self, layer: Any, x: Symbol) -> Symbol:
        return x

    blank = cost

    def logxent(self, layer: Any, x: Symbol) -> Symbol:
        return sym.sigmoid(x)

    def l2norm(self, layer: Any, x: Symbol) -> Symbol:
        return sym.l2_normalize(x, eps=0, axis=1)

    def route(self, layer: Any, x: Symbol) -> Symbol:
        parts = [self._results[layer.input_layers[position]] for position in range(layer.n)]
        return parts[0] if layer.n == 1 else sym.concatenate(*parts, axis=1)

    def shortcut(self, layer: Any, x: Symbol) -> Symbol:
        # Here h, w and c describe the layer that is added, and out_h, out_w and out_c the result.
        added = self._results[layer.index]
        if layer.w < layer.out_w:
            raise UnsupportedError("a source that is smaller than the result")
        stride = layer.w // layer.out_w
        if (layer.c, layer.h, layer.w) != (layer.out_c, layer.out_h, layer.out_w):
            added = sym.strided_slice(
                added,
                begin=(0, 0, 0, 0),
                end=(2**31 - 1, layer.out_c, layer.out_h * stride, layer.out_w * stride),
                stride=(1, 1, stride, stride),
            )
        if layer.c < layer.out_c:
            added = sym.pad(added, pad_width=((0, 0), (0, layer.out_c - layer.c), (0, 0), (0, 0)))
        if {layer.alpha, layer.beta} not in ({1}, {0}):  # both are 0 unless read from a cfg file
            raise UnsupportedError("alpha or beta")
        return self.active(layer, sym.elemwise_add(x, added))

    def reorg(self, layer: Any, x: Symbol) -> Symbol:
        if layer.reverse or layer.flatten or layer.extra:
            raise UnsupportedError("reverse, flatten or extra")
        return sym.yolo_reorg(x, stride=layer.stride)

    def upsample(self, layer: Any, x: Symbol) -> Symbol:
        if layer.reverse:
            raise UnsupportedError("a negative stride")
        out = sym.upsampling(x, scale=layer.stride)
        return out if layer.scale in (0, 1) else out * layer.scale

    def region(self, layer: Any, x: Symbol) -> Symbol:
        if layer.softmax_tree:
            raise UnsupportedError("a tree")
        cuts = (2, layer.coords, layer.coords + 1)
        centre, size, presence, classes = self._boxes(layer, x, cuts)
        if layer.softmax and layer.background:
            scores = [sym.softmax(sym.concatenate(presence, classes, axis=2), axis=2)]
        else:
            scores = [
                presence if layer.background else sym.sigmoid(presence),
                sym.softmax(classes, axis=2) if layer.softmax else sym.sigmoid(classes),
            ]
        notes = {"bias": _read(layer.biases, "float32", layer.n * 2)}
        return self._detect(layer, [centre, size, *scores], notes, layer.coords, layer.background)

    def yolo(self, layer: Any, x: Symbol) -> Symbol:
        centre, size, scores = self._boxes(layer, x, (2, 4))
        notes = {
            "mask": _read(layer.mask, "int32", layer.n),
            "bias": _read(layer.biases, "float32", layer.total * 2),
        }
        return self._detect(layer, [centre, size, sym.sigmoid(scores)], notes, layer.total)

    def _boxes(self, layer: Any, x: Symbol, cuts: tuple[int, ...]) -> list[Symbol]:
        by_anchor = sym.reshape(x, shape=(0, layer.n, -1, layer.h, layer.w))
        centre, *rest = sym.split(by_anchor, indices_or_sections=cuts, axis=2)
        return [sym.sigmoid(centre), *rest]

    def _detect(self, layer: Any, parts: list[Symbol], notes: dict[str, Any], *more: int) -> Symbol:
        """What decoding the boxes needs follows them among the outputs, later layers first."""
        out = sym.reshape(sym.concatenate(*parts, axis=2), shape=(0, -1, layer.h, layer.w))
        sizes = (layer.n, layer.out_c, layer.out_h, layer.out_w, layer.classes, *more)
        notes["attr"] = np.array(sizes, "int32")
        names = [self._store(out, role, array) for role, array in notes.items()]
        self._detections[:0] = [out, *(Variable(n, shape=self._params[n].shape) for n in names)]
        return out

    def _state(self, layer: Any, kind: str, *shape: int) -> Symbol:
        if layer.steps > 1:
            raise UnsupportedError("more than one time step")
        name = f"{kind}{self._state_counts[kind]}_state"
        self._state_counts[kind] += 1
        return Variable(name, init=np.zeros((1, *(shape or [layer.outputs])), self._dtype))

    def _recur(self, layer: Any, x: Symbol, old: Symbol, step: Callable[..., Symbol]) -> Symbol:
        state = sym.elemwise_add(step(layer.input_layer, x), step(layer.self_layer, old))
        self._states.append(state + old if layer.shortcut else state)
        return step(layer.output_layer, self._states[-1])

    def rnn(self, layer: Any, x: Symbol) -> Symbol:
        return self._recur(layer, x, self._state(layer, "rnn"), self.connected)

    def crnn(self, layer: Any, x: Symbol) -> Symbol:
        inner = layer.self_layer
        old = self._state(layer, "crnn", inner.c, inner.h, inner.w)
        return self._recur(layer, x, old, self.convolutional)

    def _gate(self, layer: Any, letter: str, x: Symbol, state: Symbol) -> Symbol:
        recurrent, direct = getattr(layer, f"w{letter}"), getattr(layer, f"u{letter}")
        return self.connected(recurrent, state) + self.connected(direct, x)

    def lstm(self, layer: Any, x: Symbol) -> Symbol:
        hidden, cell = self._state(layer, "lstm"), self._state(layer, "cell_state")
        forget, admit, update, emit = (self._gate(layer, letter, x, hidden) for letter in "figo")
        cell = sym.sigmoid(admit) * sym.tanh(update) + sym.sigmoid(forget) * cell
        self._states += [cell, sym.sigmoid(emit) * sym.tanh(cell)]
        return self._states[-1]

    def gru(self, layer: Any, x: Symbol) -> Symbol:
        state = self._state(layer, "gru")
        keep, reset = (sym.sigmoid(self._gate(layer, letter, x, state)) for letter in "zr")
        update = (sym.tanh if layer.tanh else sym.sigmoid)(self._gate(layer, "h", x, reset * state))
        self._states.append(keep * state + (1 - keep) * update)
        return self._states[-1]


SUPPORTED = [kind for kind in LAYER_TYPES if hasattr(_Importer, kind)]
