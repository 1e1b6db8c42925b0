"""ONNX's arithmetic and rearrangements, in whichever version's spelling a node has them."""

import itertools
import math
from typing import Any

from nnvm_compat.frontends import elementwise, images, relay_operators
from nnvm_compat.frontends.calls import Call, Converters
from nnvm_compat.frontends.common import UnsupportedError, require_framework
from nnvm_compat.frontends.elementwise import ACTIVATIONS, UNARY, apply
from nnvm_compat.frontends.network import Value
from nnvm_compat.ir import dtypes
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import np

CONVERTERS = Converters()
converts = CONVERTERS.converts

_SAME_IN_RELAY = "Abs Ceil Cosh Erf Exp Floor Log Reciprocal Sign Sinh SoftPlus Sqrt"
_UNARY_NAMES = {name: name.lower() for name in _SAME_IN_RELAY.split()}
_UNARY_NAMES |= {"Neg": "negative", "Not": "logical_not", "Round": "round_half_even"}
_BINARY_NAMES = {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Pow": "power",
    "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal", "Greater": "greater",
    "GreaterOrEqual": "greater_equal", "And": "logical_and", "Or": "logical_or",
    "Xor": "logical_xor",
}  # fmt: skip


@converts(" ".join(_UNARY_NAMES))
def _unary(call: Call, x: Value) -> Value:
    return apply(UNARY[_UNARY_NAMES[call.operator]], x)


@converts(" ".join(ACTIVATIONS))
def _activation(call: Call, x: Value) -> Value:
    attrs = {key: value for key, value in call.attrs.items() if key != "consumed_inputs"}
    return apply(lambda symbol: ACTIVATIONS[call.operator](symbol, **attrs), x)


@converts(" ".join(_BINARY_NAMES))
def _binary(call: Call, lhs: Value, rhs: Value) -> Value:
    # Until opset 7, `axis` said where the right operand's axes go.
    if call.attrs.get("broadcast") and call.attrs.get("axis", -1) >= 0 and not rhs.is_scalar:
        if lhs.known_rank is None:  # with the axes reversed, no rank is needed
            before, (lhs, rhs) = call.attrs["axis"], (apply(sym.transpose, x) for x in (lhs, rhs))
            rhs = _with_trailing_axes(rhs, before)
            return apply(sym.transpose, elementwise.binary(_BINARY_NAMES[call.operator], lhs, rhs))
        rhs = _with_trailing_axes(rhs, lhs.rank - call.attrs["axis"] - rhs.rank)
    if call.operator == "Pow" and rhs.dtype != lhs.dtype:
        rhs = elementwise.cast(rhs, lhs.dtype)
    return elementwise.binary(_BINARY_NAMES[call.operator], lhs, rhs)


def _with_trailing_axes(x: Value, count: int) -> Value:
    return apply(lambda s: sym.expand_dims(s, axis=-1, num_newaxis=count), x) if count > 0 else x


@converts("Sum Max Min Mean")
def _variadic(call: Call, *operands: Value) -> Value:
    name = {"Max": "maximum", "Min": "minimum"}.get(call.operator, "add")
    total = elementwise.combine(name, operands)
    return apply(lambda x: x / len(operands), total) if call.operator == "Mean" else total


@converts("Identity")
def _identity(call: Call, x: Value) -> Value:
    return x if x.array is not None else apply(sym.copy, x)


@converts("Dropout")
def _dropout(call: Call, x: Value, *_: Value | None) -> Value:
    if any(call.numbers("training_mode", 2) or ()):
        raise UnsupportedError("training_mode")
    return apply(lambda symbol: sym.dropout(symbol, rate=call.attrs.get("ratio", 0.5)), x)


@converts("Clip")
def _clip(call: Call, x: Value, *limits: Value | None) -> Value:
    if dtypes.is_float(x.dtype) and all(v is None or v.array is not None for v in limits):
        most = float(np.finfo(x.dtype).max)
        (low,), (high,) = call.numbers("min", 1) or [-most], call.numbers("max", 2) or [most]
        return apply(lambda symbol: sym.clip(symbol, a_min=min(low, high), a_max=high), x)
    for name, limit in zip(("maximum", "minimum"), limits, strict=False):
        x = x if limit is None else elementwise.binary(name, x, limit)
    return x


def type_name(code: int | str) -> str:
    onnx = require_framework("onnx", "onnx")
    number = onnx.TensorProto.DataType.Value(code.upper()) if isinstance(code, str) else code
    return str(onnx.helper.tensor_dtype_to_np_dtype(number).name)


@converts("Cast CastLike")
def _cast(call: Call, x: Value, like: Value | None = None) -> Value:
    return elementwise.cast(x, like.dtype if like else type_name(call.attrs["to"]))


@converts("ReduceMax ReduceMin ReduceSum ReduceMean ReduceProd")
@converts("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp")
def _reduce(call: Call, x: Value, *_: Value | None) -> Value:
    axes = call.numbers("axes", 1) or call.numbers("axis", 1) or []
    kind = call.operator.removeprefix("Reduce").lower()

    def reduced(name: str, value: Value, keepdims: bool = call.attrs.get("keepdims", 1)) -> Value:
        if not axes and call.attrs.get("noop_with_empty_axes"):
            return value
        return elementwise.reduce(name, value, axes, bool(keepdims))

    if kind == "logsumexp":
        shifted = elementwise.binary("subtract", x, reduced("max", x, keepdims=True))
        logarithm = apply(sym.log, reduced("sum", apply(sym.exp, shifted)))
        return elementwise.binary("add", logarithm, reduced("max", x))
    if kind in ("l1", "l2", "sumsquare"):
        x = apply(sym.abs, x) if kind == "l1" else elementwise.binary("multiply", x, x)
    out = reduced(kind if kind in ("max", "min", "mean", "prod") else "sum", x)
    return apply(sym.sqrt if kind == "l2" else sym.log, out) if kind in ("l2", "logsum") else out


@converts("ArgMax ArgMin")
def _arg_reduce(call: Call, x: Value) -> Value:
    """The result is int32, as it was in NNVM."""
    call.refuse(select_last_index=0)
    axis, keepdims = call.attrs.get("axis", 0), bool(call.attrs.get("keepdims", 1))
    return elementwise.reduce(call.operator.lower(), x, [axis], keepdims)


@converts("Shape")
def _shape(call: Call, x: Value) -> Any:
    return np.array(x.shape[call.attrs.get("start") : call.attrs.get("end")], "int64")


@converts("Size")
def _size(call: Call, x: Value) -> Any:
    return np.array(math.prod(x.shape), "int64")


@converts("ConstantFill")
def _constant_fill(call: Call, like: Value | None = None) -> Symbol:
    filler, dtype = call.attrs.get("value", 0), call.attrs.get("dtype", "float32")
    dtype = dtype if dtype in dtypes.NAMES else type_name(dtype)
    extra = call.attrs.get("extra_shape", [])
    if like is None or call.attrs.get("input_as_shape"):
        shape = call.numbers("shape", 0) or []
    elif extra:
        shape = list(like.shape)
    else:
        return sym.cast(sym.full_like(like.symbol, fill_value=filler), dtype=dtype)
    return sym.full(shape=(*shape, *extra), fill_value=filler, dtype=dtype)


@converts("Reshape")
def _reshape(call: Call, x: Value, like: Value | None = None) -> Symbol | Value:
    if like is not None and dtypes.is_float(like.dtype):  # NNVM took a tensor for its shape
        return sym.reshape_like(x.symbol, like.symbol)
    shape = call.numbers("shape", 1) or []
    if 0 in shape:
        call.refuse(allowzero=0)
    return Value(call.network, sym.reshape(x.symbol, shape=tuple(shape) or (1,)), not shape)


def as_matrix(x: Value, axis: int) -> Symbol:
    """The axes before `axis` merged, and those from it on."""
    if axis == 1:
        return sym.flatten(x.symbol)
    return sym.reshape(x.symbol, shape=(-1, math.prod(x.shape[axis:])))


@converts("Flatten")
def _flatten(call: Call, x: Value) -> Symbol:
    return as_matrix(x, call.attrs.get("axis", 1))


@converts("Squeeze")
def _squeeze(call: Call, x: Value, *_: Value | None) -> Value:
    axes = call.numbers("axes", 1) or [axis for axis, extent in enumerate(x.shape) if extent == 1]
    out = sym.squeeze(x.symbol, axis=tuple(axes)) if axes else x.symbol
    return Value(call.network, out, len(axes) == x.known_rank)


@converts("Unsqueeze")
def _unsqueeze(call: Call, x: Value, *_: Value) -> Symbol:
    axes, out = call.numbers("axes", 1) or [], x.symbol
    axes = sorted(axis if axis >= 0 else axis + x.rank + len(axes) for axis in axes)
    for axis in axes[x.is_scalar :]:
        out = sym.expand_dims(out, axis=axis)
    return out


@converts("Transpose")
def _transpose(call: Call, x: Value) -> Value:
    return apply(lambda symbol: sym.transpose(symbol, axes=tuple(call.attrs.get("perm", ()))), x)


@converts("Concat")
def _concat(call: Call, *parts: Value) -> Symbol:
    filled = (part.symbol for part in parts if part.array is None or part.array.size)
    return sym.concatenate(*filled, axis=call.attrs.get("axis", 1))


@converts("Split")
def _split(call: Call, x: Value, *_: Value | None) -> Symbol:
    axis, sizes, count = call.attrs.get("axis", 0), call.numbers("split", 1), call.num_outputs
    if not sizes and "num_outputs" in call.attrs:  # the last part may be smaller
        sizes = [-(-x.shape[axis] // count)] * count
    cuts = list(itertools.accumulate(sizes[:-1])) if sizes else None
    return sym.split(x.symbol, indices_or_sections=cuts or count, axis=axis)


@converts("Slice")
def _slice(call: Call, x: Value, *_: Value | None) -> Symbol:
    starts, ends = call.numbers("starts", 1) or [], call.numbers("ends", 2) or []
    axes = call.numbers("axes", 3) or range(len(starts))
    steps = call.numbers("steps", 4) or [1] * len(starts)
    resolved = (axis if axis >= 0 else axis + x.rank for axis in axes)
    ranges = zip(starts, ends, steps, strict=True)
    return relay_operators.sliced(x.symbol, dict(zip(resolved, ranges, strict=True)))


@converts("Gather")
def _gather(call: Call, x: Value, indices: Value) -> Value:
    axis = call.attrs.get("axis", 0)
    if indices.array is None:
        # A negative index counts from the end. The extent is summed up, so no shape is fixed.
        ones = sym.cast(sym.ones_like(x.symbol), dtype=indices.dtype)
        extent = (
            x.shape[axis] if x.array is not None else sym.max(sym.sum(ones, axis=axis), axis=())
        )
        is_negative = sym.broadcast_less(indices.symbol, sym.zeros_like(indices.symbol))
        indices = apply(lambda symbol: symbol + is_negative * extent, indices)
    elif (indices.array < 0).any():
        indices = call.network.constant(indices.array % x.shape[axis])
    out = relay_operators.take(x, indices, axis)
    return Value(call.network, out, indices.is_scalar and x.known_rank == 1)


@converts("Pad")
def _pad(call: Call, x: Value, *_: Value | None) -> Symbol | Value:
    amounts = call.numbers("paddings" if "paddings" in call.attrs else "pads", 1) or []
    half = len(amounts) // 2
    widths = list(zip(amounts[:half], amounts[half:], strict=True))
    if axes := call.numbers("axes", 3):
        by_axis = {axis % x.rank: sides for axis, sides in zip(axes, widths, strict=True)}
        widths = [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
    if (mode := call.attrs.get("mode", "constant")) != "constant":
        return images.pad_by_copying(x, widths, mode)
    (filler,) = call.numbers("value", 2) or [0]
    return sym.pad(x.symbol, pad_width=tuple(widths), pad_value=float(filler))
