"""MXNet's arithmetic, reductions and changes of shape."""

import functools
import itertools
from collections.abc import Sequence

from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.mxnet.calls import CONVERTERS, Call, converts
from nnvm_compat.ir import dtypes
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Group, Symbol

_FAR = 2**31 - 1  # past the end of any axis

# NNVM's operator, and MXNet's names for it. Those that start with a capital are from before 0.9.
_PLAIN = {
    "elemwise_add": "elemwise_add _plus _add _Plus",
    "elemwise_sub": "elemwise_sub _minus _sub _Minus",
    "elemwise_mul": "elemwise_mul _mul _Mul",
    "elemwise_div": "elemwise_div _div _Div",
    "elemwise_pow": "_power _Power",
    "broadcast_add": "broadcast_add broadcast_plus",
    "broadcast_sub": "broadcast_sub broadcast_minus",
    "broadcast_max": "broadcast_maximum _maximum _Maximum",
    "broadcast_min": "broadcast_minimum _minimum _Minimum",
    "broadcast_pow": "broadcast_power",
    "copy": "_copy identity",
    "block_grad": "BlockGrad stop_gradient",
    "flatten": "Flatten flatten",
} | {
    name: name
    for name in (
        "abs", "broadcast_div", "broadcast_mul", "ceil", "exp", "floor", "log", "negative",
        "ones_like", "relu", "round", "sigmoid", "sqrt", "tanh", "trunc", "where", "zeros_like",
    )
}  # fmt: skip
_WITH_SCALAR = {
    "__add_scalar__": "_plus_scalar _PlusScalar",
    "__sub_scalar__": "_minus_scalar _MinusScalar",
    "__rsub_scalar__": "_rminus_scalar _RMinusScalar",
    "__mul_scalar__": "_mul_scalar _MulScalar",
    "__div_scalar__": "_div_scalar _DivScalar",
    "__rdiv_scalar__": "_rdiv_scalar _RDivScalar",
    "__pow_scalar__": "_power_scalar _PowerScalar",
    "__rpow_scalar__": "_rpower_scalar _RPowerScalar",
}
_BOUNDED = {"broadcast_max": "_maximum_scalar", "broadcast_min": "_minimum_scalar"}
_REDUCTIONS = {
    "sum": "sum sum_axis", "max": "max max_axis", "min": "min min_axis",
    "mean": "mean", "prod": "prod",
}  # fmt: skip


def _plain(op: str, call: Call, *inputs: Symbol) -> Symbol:
    return sym[op](*inputs)


def _with_scalar(op: str, call: Call, data: Symbol) -> Symbol:
    return sym[op](data, scalar=call.number("scalar"))


def _bounded(op: str, call: Call, data: Symbol) -> Symbol:
    return sym[op](data, sym.full_like(data, fill_value=call.number("scalar")))


def _reduction(op: str, call: Call, data: Symbol) -> Symbol:
    axis = call.integers("axis", ())
    exclude = bool(axis) and call.flag("exclude")
    return sym[op](data, axis=axis, keepdims=call.flag("keepdims"), exclude=exclude)


def _position(op: str, call: Call, data: Symbol) -> Symbol:
    axis = call.integers("axis", ())
    return sym[op](data, axis=axis, keepdims=call.flag("keepdims"), dtype="float32")


def _filled(op: str, call: Call) -> Symbol:
    dtype = call.choice("dtype", dtypes.NAMES, "float32")
    return sym[op](shape=call.integers("shape"), dtype=dtype)


for _rule, _table in (
    (_plain, _PLAIN),
    (_with_scalar, _WITH_SCALAR),
    (_bounded, _BOUNDED),
    (_reduction, _REDUCTIONS),
    (_position, {"argmax": "argmax", "argmin": "argmin"}),
    (_filled, {"ones": "_ones", "zeros": "_zeros"}),
):
    for _op, _names in _table.items():
        converts(_names)(functools.partial(_rule, _op))

CONVERTERS["square"] = lambda call, data: data * data
CONVERTERS["rsqrt"] = lambda call, data: 1 / sym.sqrt(data)
CONVERTERS["reciprocal"] = lambda call, data: 1 / data


@converts("add_n ElementWiseSum")
def _add_n(call: Call, *inputs: Symbol) -> Symbol:
    return sym.elemwise_sum(*inputs, num_args=len(inputs))


@converts("clip")
def _clip(call: Call, data: Symbol) -> Symbol:
    return sym.clip(data, a_min=call.number("a_min"), a_max=call.number("a_max"))


@converts("Cast cast")
def _cast(call: Call, data: Symbol) -> Symbol:
    return sym.cast(data, dtype=call.choice("dtype", dtypes.NAMES))


@converts("Concat concat")
def _concat(call: Call, *inputs: Symbol) -> Symbol:
    return sym.concatenate(*inputs, axis=call.integer("dim", 1))


@converts("stack")
def _stack(call: Call, *inputs: Symbol) -> Symbol:
    axis = call.integer("axis", 0)
    return sym.concatenate(*(sym.expand_dims(part, axis=axis) for part in inputs), axis=axis)


@converts("SliceChannel split")
def _split(call: Call, data: Symbol) -> Symbol:
    axis = call.integer("axis", 1)
    parts: Symbol = sym.split(data, indices_or_sections=call.integer("num_outputs"), axis=axis)
    if call.flag("squeeze_axis"):
        return Group(sym.squeeze(part, axis=axis) for part in parts)
    return parts


@converts("Reshape reshape")
def _reshape(call: Call, data: Symbol) -> Symbol:
    call.refuse("reverse")
    if "shape" in call:
        return sym.reshape(data, shape=call.integers("shape"))
    # The older spelling, in which 0 is the extent to infer.
    shape = [extent or -1 for extent in call.integers("target_shape")]
    return sym.reshape(data, shape=[0, *shape[1:]] if call.flag("keep_highest") else shape)


@converts("reshape_like")
def _reshape_like(call: Call, data: Symbol, like: Symbol) -> Symbol:
    if any(key in call for key in ("lhs_begin", "lhs_end", "rhs_begin", "rhs_end")):
        raise UnsupportedError("a range of axes")
    return sym.reshape_like(data, like)


@converts("transpose")
def _transpose(call: Call, data: Symbol) -> Symbol:
    return sym.transpose(data, axes=call.integers("axes", ()))


@converts("expand_dims")
def _expand_dims(call: Call, data: Symbol) -> Symbol:
    return sym.expand_dims(data, axis=call.integer("axis"))


@converts("squeeze")
def _squeeze(call: Call, data: Symbol) -> Symbol:
    return sym.squeeze(data, axis=call.integers("axis", ()))


@converts("broadcast_to")
def _broadcast_to(call: Call, data: Symbol) -> Symbol:
    return sym.broadcast_to(data, shape=call.integers("shape"))


@converts("reverse flip")
def _reverse(call: Call, data: Symbol) -> Symbol:
    for axis in call.integers("axis"):
        data = sym.flip(data, axis=axis)
    return data


@converts("Pad pad")
def _pad(call: Call, data: Symbol) -> Symbol:
    call.choice("mode", ("constant",))
    widths = call.integers("pad_width")
    pairs = tuple(zip(widths[::2], widths[1::2], strict=False))
    return sym.pad(data, pad_width=pairs, pad_value=call.number("constant_value", 0))


def sliced(
    data: Symbol,
    begin: Sequence[int | None],
    end: Sequence[int | None],
    step: Sequence[int | None] = (),
) -> Symbol:
    """`data[begin:end:step]` on each leading axis, where None means what it does in Python."""
    rows = []
    for start, stop, stride in itertools.zip_longest(begin, end, step):
        first, beyond = (0, _FAR) if (stride or 1) > 0 else (-1, -_FAR)
        rows.append(
            (first if start is None else start, beyond if stop is None else stop, stride or 1)
        )
    starts, stops, strides = zip(*rows, strict=True)
    return sym.strided_slice(data, begin=starts, end=stops, stride=strides)


@converts("slice crop")
def _slice(call: Call, data: Symbol) -> Symbol:
    return sliced(data, call.bounds("begin"), call.bounds("end"), call.bounds("step"))


@converts("slice_axis")
def _slice_axis(call: Call, data: Symbol) -> Symbol:
    axis, begin, end = call.integer("axis"), call.integer("begin"), call.bounds("end")
    if axis < 0:  # the rank is not known yet, so count from the front of the reversed axes
        whole = [None] * (-axis - 1)
        return sym.transpose(sliced(sym.transpose(data), [*whole, begin], [*whole, *end]))
    return sliced(data, [*[None] * axis, begin], [*[None] * axis, *end])


@converts("slice_like")
def _slice_like(call: Call, data: Symbol, like: Symbol) -> Symbol:
    return sym.slice_like(data, like, axis=call.integers("axes", ()))


@converts("take")
def _take(call: Call, data: Symbol, indices: Symbol) -> Symbol:
    call.choice("mode", ("clip",), "clip")
    return sym.take(data, sym.cast(indices, dtype="int32"), axis=call.integer("axis", 0))


@converts("gather_nd")
def _gather_nd(call: Call, data: Symbol, indices: Symbol) -> Symbol:
    return sym.gather_nd(data, sym.cast(indices, dtype="int32"))
