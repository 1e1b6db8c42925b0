"""The Caffe2 importer. It reads the two NetDefs itself, so Caffe2 need not be installed."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from nnvm_compat import files
from nnvm_compat.errors import NNVMError
from nnvm_compat.frontends import elementwise
from nnvm_compat.frontends.calls import Call, Converters
from nnvm_compat.frontends.common import UnsupportedError, require_framework
from nnvm_compat.frontends.network import Network, Value
from nnvm_compat.frontends.onnx import layers  # noqa: F401
from nnvm_compat.frontends.onnx.tensors import CONVERTERS as ONNX
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import np

# ONNX's first operator set was taken from Caffe2, and these mean the same in both.
_AS_IN_ONNX = """Abs Add Clip Div Dropout Elu Exp FC Flatten LeakyRelu Log LRN Max Mean Min Mul
    PRelu Relu Reshape Scale Sigmoid Softmax Softplus Softsign SpatialBN Sqrt Sub Sum Tanh"""
CONVERTERS = Converters({name: ONNX[name] for name in _AS_IN_ONNX.split()})
converts = CONVERTERS.converts

_FILL_TYPES = {
    "GivenTensorFill": "float32", "GivenTensorDoubleFill": "float64",
    "GivenTensorIntFill": "int32", "GivenTensorInt64Fill": "int64",
}  # fmt: skip
_CAFFE_POOLING = 3  # the value of `legacy_pad` in models converted from Caffe
# The fields of caffe2.proto that are read: number, type, and whether it repeats.
_MESSAGES = {
    "Argument": {
        "name": (1, "string", False), "f": (2, "float", False), "i": (3, "int64", False),
        "s": (4, "bytes", False), "floats": (5, "float", True), "ints": (6, "int64", True),
    },
    "OperatorDef": {
        "input": (1, "string", True), "output": (2, "string", True), "name": (3, "string", False),
        "type": (4, "string", False), "arg": (5, "Argument", True),
    },
    "NetDef": {
        "op": (2, "OperatorDef", True), "external_input": (7, "string", True),
        "external_output": (8, "string", True),
    },
}  # fmt: skip


def from_caffe2(
    init_net: Any, predict_net: Any, shape: Mapping[str, Sequence[int]] | None = None
) -> tuple[Symbol, dict[str, Any]]:
    """Two NetDefs, or their `.pb` files' paths or bytes, as a Symbol and its params.

    `shape` is by input name. Only the few operators that depend on an extent need it.
    """
    init_net, predict_net = _net(init_net), _net(predict_net)
    if not predict_net.op or not predict_net.op[0].input:
        raise NNVMError("the predict net has no operators with inputs; are the two nets swapped?")
    network, fills = Network("Caffe2"), {name: op for op in init_net.op for name in op.output}
    fills.pop(predict_net.op[0].input[0], None)  # an init net also makes a dummy image
    values: dict[str, Value | None] = {}
    for op in predict_net.op:
        name = op.name or next(iter(op.output), op.type)
        for blob in (blob for blob in op.input if blob not in values):
            given = (shape or {}).get(blob)
            values[blob] = None if blob in fills else network.input(blob, given, "float32")
            with network.converting(op.type, name):
                values[blob] = values[blob] or network.constant(_filled(fills[blob]), blob)
        inputs = [values[blob] for blob in op.input]
        values.update(dict.fromkeys(op.output))
        if op.type not in CONVERTERS:
            network.lacks(op.type, name)
        elif all(inputs):
            with network.converting(op.type, name):
                call = Call(network, op.type, _arguments(op), inputs, len(op.output), version=1)
                call.refuse(order="NCHW")
                call.attrs.pop("order", None)
                values.update(zip(op.output, CONVERTERS.convert(call) or (), strict=False))
    network.refuse_unsupported()
    outputs = list(predict_net.external_output) or predict_net.op[-1].output[:1]
    for blob in outputs:
        if values.get(blob) is None:
            raise NNVMError(f"the output {blob!r} is not a result that inference computes")
    return network.finish(filter(None, map(values.get, outputs)))


@functools.cache
def net_def_class() -> Any:
    require_framework("google.protobuf", "caffe2")
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    schema, kinds = (
        descriptor_pb2.FileDescriptorProto(name="net"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for message, fields in _MESSAGES.items():
        record = schema.message_type.add(name=message)
        for name, (number, kind, repeats) in fields.items():
            label = kinds.LABEL_REPEATED if repeats else kinds.LABEL_OPTIONAL
            field = record.field.add(name=name, number=number, label=label)
            field.type = getattr(kinds, f"TYPE_{kind.upper()}", kinds.TYPE_MESSAGE)
            if kind in _MESSAGES:
                field.type_name = kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("NetDef"))


def _net(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        content = files.read_bytes(given)
        with files.naming(given):
            return _net(content)
    if isinstance(given, bytes | bytearray):
        files.refuse_pointer(given)
        net_def = net_def_class()
        from google.protobuf.message import DecodeError

        try:
            return net_def.FromString(bytes(given))
        except DecodeError:
            raise NNVMError("not a Caffe2 NetDef, or cut short") from None
    net = given.Proto() if hasattr(given, "Proto") else given
    if not hasattr(net, "external_output"):
        raise NNVMError(f"expected a Caffe2 NetDef, got {type(given).__name__}")
    return net


def _arguments(op: Any) -> dict[str, Any]:
    found = {}
    for argument in op.arg:
        single = [getattr(argument, field) for field in "fis" if argument.HasField(field)]
        value = single[0] if single else list(argument.floats or argument.ints)
        found[argument.name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found


def _filled(op: Any) -> Any:
    arguments = _arguments(op)
    if op.type == "ConstantFill":
        return np.full(arguments["shape"], arguments.get("value", 0), "float32")
    if op.type not in _FILL_TYPES:
        raise UnsupportedError(f"a weight made by {op.type}")
    return np.array(arguments["values"], _FILL_TYPES[op.type]).reshape(arguments["shape"])


def _with_window(call: Call) -> Call:
    """Caffe2 has three spellings of each pair; ONNX kept one."""
    attrs = call.attrs
    for old, new, suffixes, default in (
        ("kernel", "kernel_shape", "hw", 1),
        ("stride", "strides", "hw", 1),
        ("dilation", "dilations", "hw", 1),
        ("pad", "pads", "tlbr", 0),
    ):
        single = attrs.get(old, default)
        attrs[new] = attrs.get(f"{old}s") or [attrs.get(f"{old}_{s}", single) for s in suffixes]
    legacy = attrs.get("legacy_pad", 0)
    attrs["auto_pad"] = "SAME_UPPER" if legacy == 2 else "NOTSET"
    attrs["ceil_mode"] = legacy == _CAFFE_POOLING
    return call


@converts("Conv ConvTranspose")
def _conv(call: Call, *inputs: Value) -> Any:
    call.attrs["output_padding"] = call.attrs.get("adjs") or [
        call.attrs.get(f"adj_{axis}", call.attrs.get("adj", 0)) for axis in "hw"
    ]
    return ONNX[call.operator](_with_window(call), *inputs)


@converts("MaxPool AveragePool")
def _pool(call: Call, x: Value) -> Any:
    if call.attrs.get("global_pooling"):
        call.operator = f"Global{call.operator}"
    return ONNX[call.operator](_with_window(call), x)


@converts("Concat")
def _concat(call: Call, *parts: Value) -> Any:
    call.refuse(add_axis=0)
    return ONNX["Concat"](call, *parts)


@converts("Transpose")
def _transpose(call: Call, x: Value) -> Symbol:
    return sym.transpose(x.symbol, axes=call.attrs.get("axes", ()))


@converts("Copy Alias StopGradient")
def _copy(call: Call, x: Value) -> Value:
    return x


@converts("ResizeNearest")
def _resize_nearest(call: Call, x: Value) -> Symbol:
    scale = call.attrs.get("width_scale", 1)
    if scale != int(scale) or scale != call.attrs.get("height_scale", 1):
        raise UnsupportedError("scales that differ or are not whole")
    return sym.upsampling(x.symbol, scale=int(scale))


@converts("NormalizePlanarYUV")
def _normalise(call: Call, x: Value, *statistics: Value) -> Value:
    mean, spread = (sym.reshape(value.symbol, shape=(-1, 1, 1)) for value in statistics)
    return elementwise.apply(lambda data: (data - mean) / spread, x)
