"""Settles what only types can: a number's own type, and ranks that Relay has no kernel for."""

import math
from typing import Any

import numpy as np
from tvm import relay

from nnvm_compat.port.helper.walk import Expr, _op_name, _shape, _type

_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "argmax", "argmin")


def _typed_call(call: Expr, args: list[Expr]) -> Expr:
    """The call on typed operands, in a form that Relay has a kernel for."""
    name, attrs = _op_name(call), call.attrs
    if tensors := [arg for arg in args if not isinstance(arg, relay.Constant)]:
        args = [_like(arg, tensors[0]) if isinstance(arg, relay.Constant) else arg for arg in args]
    # A product of any rank; transposing reverses every axis. Relay spells one kind as dense.
    if name == "nn.matmul" or (name == "nn.dense" and attrs.units is None):
        a, b = (x if _shape(x)[1:] else relay.expand_dims(x, 0) for x in args)
        a = relay.transpose(a) if getattr(attrs, "transpose_a", False) else a
        b = relay.transpose(b) if getattr(attrs, "transpose_b", True) else b
        inner, *outer = _shape(b)
        result = _product(a, relay.transpose(relay.reshape(b, (inner, -1))), outer)
    elif name == "nn.dense" and len(_shape(args[0])) != 2:
        result = _product(args[0], args[1], _shape(args[1])[:1])
    elif name == "nn.conv2d" and not _has_schedule(attrs):
        fields = (
            "strides",
            "padding",
            "dilation",
            "groups",
            "channels",
            "kernel_size",
            "out_dtype",
        )
        options = {key: attrs[key] for key in fields}
        data = relay.layout_transform(args[0], attrs.data_layout, "NCHW")
        weight = relay.layout_transform(args[1], attrs.kernel_layout, "OIHW")
        result = relay.layout_transform(
            relay.nn.conv2d(data, weight, **options), "NCHW", attrs.data_layout
        )
    elif name == "where" and (missing := len(_shape(args[1])) - len(_shape(args[0]))):
        result = relay.where(relay.expand_dims(args[0], 1, missing), *args[1:])
    elif name == "negative" and _type(args[0]).dtype.startswith("uint"):
        result = args[0] * _like(relay.const(-1), args[0])
    elif name == "power" and "int" in (dtype := _type(args[0]).dtype):
        result = relay.cast(relay.power(*(relay.cast(arg, "float64") for arg in args)), dtype)
    elif name in _REDUCTIONS:  # no axes means all of them
        axes = [int(axis) for axis in attrs.axis or ()] or None
        exclude = bool(axes and attrs.exclude)
        result = getattr(relay, name)(args[0], axes, bool(attrs.keepdims), exclude)
    else:
        result = relay.Call(call.op, args, attrs)
    scalar = isinstance(_type(result), relay.TensorType) and not _shape(result)
    return relay.reshape(result, (1,)) if scalar else result  # scripts expect no rank 0


def _has_schedule(conv: Any) -> bool:
    layouts = (conv.data_layout, conv.kernel_layout)
    return layouts == ("NCHW", "OIHW") or (layouts == ("NHWC", "HWIO") and conv.groups == 1)


def _product(data: Expr, weight: Expr, units: Any) -> Expr:
    *outer, inner = _shape(data)
    rows = relay.reshape(data, (math.prod(outer), inner))
    return relay.reshape(relay.nn.dense(rows, weight), (*outer, *units))


def _like(constant: Expr, tensor: Expr) -> Expr:
    """A number takes the type of the tensor beside it."""
    value, dtype = constant.data.numpy(), _type(tensor).dtype
    if value.ndim or value.dtype == dtype:
        return constant
    number = float(str(value))  # the digits that were written, not their float32 rounding
    stored = dtype if dtype == "uint8" else dtype.removeprefix("u")  # kernels hold no others
    typed = relay.const(np.array(int(number) if "int" in dtype else number).astype(stored), stored)
    return typed if stored == dtype else relay.reinterpret(typed, dtype)
