"""Prepares a Relay function for our kernels.

It takes out the transpositions that operators lower to for the sake of Relay's own kernels, and
keeps other work out of upsamplings and transpositions, whose kernels read memory.
"""

import math
from collections.abc import Sequence

from nnvm_compat.backends.relay import relay_walk
from nnvm_compat.backends.relay.relay_walk import Expr, op_name, pattern, shape_of
from nnvm_compat.ops.registrations import OpPattern
from nnvm_compat.toolchain import relay

MOST_ELEMENTS = 2**30  # the kernels' tables hold 32-bit offsets

_WORTH_STORING = 2**15  # elements
_ON_PAIRS = ("nn.conv2d", "nn.dense", "nn.matmul", "nn.batch_matmul")
_IN_PAIRS = ("int8", "uint8", "int16")
_SUMS_OF_PAIRS = (*_IN_PAIRS, "uint16", "int32", "uint32")
_WINDOW = ("strides", "padding", "dilation", "groups", "channels", "kernel_size", "out_dtype")


def for_own_kernels(function: Expr) -> Expr:
    """A typed function with those changes. The result may be untyped."""
    changed = []

    def visit(expr: Expr, parts: list[Expr]) -> Expr | None:
        name = op_name(expr)
        rule = _RULES.get(name or "")
        replacement = rule(expr, parts) if rule else None
        if replacement is not None:
            changed.append(name)
        return replacement

    body = relay_walk.rewrite(function.body, visit)
    return relay.Function(function.params, body) if changed else function


def has_kernel_for(operator: str, inputs: Sequence[str], result: str) -> bool:
    """Whether the operator's kernel takes these element types."""
    if operator in _ON_PAIRS and result in _SUMS_OF_PAIRS:
        return set(inputs) <= set(_IN_PAIRS)
    return {*inputs, result} == {"float32"}


def has_kernel(call: Expr) -> bool:
    result, *inputs = types = [expr.checked_type for expr in (call, *call.args)]
    fits = all(0 < math.prod(shape_of(each)) <= MOST_ELEMENTS for each in types)
    return fits and has_kernel_for(call.op.name, [each.dtype for each in inputs], result.dtype)


def _layouts(expr: Expr) -> tuple[str, str] | None:
    is_change = op_name(expr) == "layout_transform"
    return (str(expr.attrs.src_layout), str(expr.attrs.dst_layout)) if is_change else None


def _product(dense: Expr, parts: list[Expr]) -> Expr | None:
    """A `matmul` in place of a `dense` on transposed weights, or None."""
    data, weight = parts
    is_turned = op_name(weight) == "transpose" and [*(weight.attrs.axes or (1, 0))] == [1, 0]
    is_matrix = len(dense.checked_type.shape) == 2
    return (
        relay.nn.matmul(data, weight.args[0], out_dtype=dense.attrs.out_dtype)
        if is_turned and is_matrix and has_kernel(dense)
        else None
    )


def _convolution(change: Expr, parts: list[Expr]) -> Expr | None:
    """An NHWC convolution in place of an NCHW one between changes of layout, or None."""
    typed = change.args[0]
    conv = parts[0]
    bias = None
    if op_name(conv) == "nn.bias_add" and conv.attrs.axis == 1:
        typed = typed.args[0]
        conv, bias = conv.args
    if _layouts(change) != ("NCHW", "NHWC") or not op_name(conv) == op_name(typed) == "nn.conv2d":
        return None
    data, weight = conv.args
    is_planar = (conv.attrs.data_layout, conv.attrs.kernel_layout) == ("NCHW", "OIHW")
    if _layouts(data) != ("NHWC", "NCHW") or not is_planar or not has_kernel(typed):
        return None
    outputs, inputs, _, columns = shape_of(typed.args[1].checked_type)
    if shape_of(typed.checked_type)[1] != outputs:  # Relay's form of a depthwise multiplier
        return None
    # A deploy graph records no layouts, so the weight's shape must not pass for HWIO by chance.
    order = "OIHW"
    if _layouts(weight) == ("HWIO", order) or (_layouts(weight) == ("HWOI", order) and inputs == 1):
        order = str(weight.attrs.src_layout)
        weight = weight.args[0]
    elif columns == outputs:
        return None
    window = {key: conv.attrs[key] for key in _WINDOW}
    out = relay.nn.conv2d(data.args[0], weight, data_layout="NHWC", kernel_layout=order, **window)
    return out if bias is None else relay.nn.bias_add(out, bias, axis=3)


def _from_memory(call: Expr, parts: list[Expr]) -> Expr | None:
    """The call on an image that is first stored, or None where that is so already."""
    image = parts[0]
    is_large = math.prod(shape_of(call.checked_type)) >= _WORTH_STORING
    most = OpPattern.BROADCAST if op_name(call) == "transpose" else OpPattern.INJECTIVE
    is_fusible = op_name(image) not in (None, "repeat") and pattern(image) <= most
    if not (is_large and is_fusible and call.checked_type.dtype == "float32"):
        return None
    return relay_walk.with_operands(call, [relay.annotation.stop_fusion(image), *parts[1:]])


_RULES = {
    "image.resize2d": _from_memory,
    "layout_transform": _convolution,
    "nn.dense": _product,
    "repeat": _from_memory,
    "transpose": _from_memory,
}
