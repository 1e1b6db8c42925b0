"""Puts a 1x1 convolution into the fused group of the depthwise one that reads it.

Relay allows a group one convolution, so the first becomes an operator of our own.
"""

import collections
import math
from collections.abc import Iterator
from typing import NamedTuple

from nnvm_compat.backends.relay import relay_walk
from nnvm_compat.backends.relay.relay_walk import Expr, key, op_name, shape_of
from nnvm_compat.ir.graph import LONGEST_RELAY_NAME, POINTWISE
from nnvm_compat.kernels.layers import channelwise, expansion
from nnvm_compat.kernels.link import rewrites
from nnvm_compat.kernels.link.planning import by_letter, window_axes
from nnvm_compat.kernels.routines.formula import FLOAT
from nnvm_compat.kernels.routines.window_axes import WindowAxis
from nnvm_compat.toolchain import relay

_CONVOLUTION = "nn.conv2d"
# `recover` sees a pair only from outside, where one layer's saturation could hide the other's
# numbers. So a pair has only these operators, with numbers that values of about 1 will show.
_PLAIN = {_CONVOLUTION, "add", "subtract", "multiply", "divide", "nn.bias_add", "expand_dims"}
_PLAIN |= {"clip", "nn.relu", "nn.leaky_relu", "nn.prelu", "sigmoid", "tanh"}
_WIDEST_FACTOR = 8


class _Layer(NamedTuple):
    """A fused group around an NCHW convolution of floats."""

    call: Expr
    operators: list[str]

    @property
    def weight(self) -> tuple[int, ...]:
        return shape_of(self.call.args[1].checked_type)

    @property
    def axes(self) -> list[WindowAxis]:
        images = [
            by_letter("NCHW", shape_of(x.checked_type)) for x in (self.call.args[0], self.call)
        ]
        return window_axes(WindowAxis, self.call.attrs, images, self.weight[2:])


def paired(fused: Expr) -> Expr:
    """A typed function of kernels, in which each pair that gains from it is one kernel."""
    shapes = (x.shape for p in fused.params if isinstance(x := p.checked_type, relay.TensorType))
    if not any(len(shape) == 4 and shape[1].value == 1 for shape in shapes):  # no depthwise weights
        return fused
    order = relay_walk.post_order(fused.body)
    readers = collections.Counter(key(part) for _, parts in order for part in parts)

    def visit(call: Expr, args: list[Expr]) -> Expr | None:
        for n, old in enumerate(call.args if isinstance(call, relay.Call) else ()):
            if readers[key(old)] == 1 and _can_join(old, call, call.op.params[n]):
                return _joined(call.op, args, n)
        return None

    return relay_walk.run_passes(relay_walk.with_body(fused, relay_walk.rewrite(fused.body, visit)))


def _can_join(argument: Expr, reader: Expr, param: Expr) -> bool:
    """Whether a typed call of a kernel is best computed inside the one that takes it as `param`."""
    if not isinstance(argument, relay.Call) or not (second := _depthwise(reader.op, param)):
        return False
    first = _pointwise(argument.op)
    if not first or not all(_shows(x) for call in (argument, reader) for x in _numbers(call.op)):
        return False
    inner = (POINTWISE if name == _CONVOLUTION else name for name in first.operators)
    name = "_".join(["fused", *inner, *second.operators])
    is_legible = len(name) <= LONGEST_RELAY_NAME
    if not is_legible:  # `recover` soon guesses an ending that the name has shown before
        kept = name[:LONGEST_RELAY_NAME]
        is_legible = first.operators == second.operators and f"{_CONVOLUTION}_" in kept
    y, x = second.axes
    return is_legible and x.result > 1 and expansion.result_rows(first.weight[1], y, x) is not None


def _depthwise(kernel: Expr, param: Expr) -> _Layer | None:
    """The kernel, if it is a depthwise layer that reads `param` only as its image."""
    layer = _layer(kernel)
    if layer is None or key(layer.call.args[0]) != key(param):
        return None
    uses = sum(
        key(x) == key(param) for _, parts in relay_walk.post_order(kernel.body) for x in parts
    )
    channels = shape_of(param.checked_type)[1]
    is_depthwise = layer.weight[:2] == (channels, 1) and layer.call.attrs.groups == channels > 1
    can_unroll = layer.weight[2] <= channelwise.MOST_WINDOW_LINES
    return layer if uses == 1 and is_depthwise and can_unroll else None


def _pointwise(kernel: Expr) -> _Layer | None:
    """The kernel, if it is a 1x1 layer whose other inputs have at most a value for each channel."""
    layer = _layer(kernel)
    if layer is None or layer.call.attrs.groups != 1 or not all(x.is_pointwise for x in layer.axes):
        return None
    others = (x for x in kernel.params if key(x) not in map(key, layer.call.args))
    is_narrow = all(math.prod(shape_of(x.checked_type)) <= layer.weight[0] for x in others)
    return layer if is_narrow else None


def _layer(kernel: Expr) -> _Layer | None:
    calls = [expr for expr, _ in relay_walk.post_order(kernel.body) if op_name(expr)]
    names = [str(op_name(call)) for call in calls]
    if _CONVOLUTION not in names or not _PLAIN.issuperset(names):
        return None
    call = calls[names.index(_CONVOLUTION)]
    layouts = call.attrs.data_layout, call.attrs.kernel_layout, call.attrs.out_layout or "NCHW"
    is_ours = call.checked_type.dtype == FLOAT and rewrites.has_kernel(call)
    is_plain = layouts == ("NCHW", "OIHW", "NCHW") and kernel.body.checked_type == call.checked_type
    return _Layer(call, names) if is_ours and is_plain else None


def _numbers(kernel: Expr) -> Iterator[float]:
    """The scalars that a kernel holds, and the bounds of its clips."""
    for expr, _ in relay_walk.post_order(kernel.body):
        if isinstance(expr, relay.Constant) and not expr.data.shape:
            yield expr.data.numpy().item()
        elif op_name(expr) == "clip":
            yield from (expr.attrs.a_min, expr.attrs.a_max)


def _shows(number: float) -> bool:
    return not number or 1 / _WIDEST_FACTOR <= abs(number) <= _WIDEST_FACTOR


def _joined(kernel: Expr, args: list[Expr], position: int) -> Expr:
    """The kernel's call, with the kernel that gives one of its arguments moved inside."""
    from nnvm_compat.kernels.link import pointwise

    params, inner = [*kernel.params], args[position]

    def as_own(expr: Expr, parts: list[Expr]) -> Expr | None:
        return relay.Call(pointwise.OPERATOR, parts) if op_name(expr) == _CONVOLUTION else None

    moved = {key(params[position]): relay_walk.rewrite(inner.op.body, as_own)}
    body = relay_walk.rewrite(kernel.body, lambda expr, _: moved.get(key(expr)))
    params[position : position + 1] = inner.op.params
    args = [*args[:position], *inner.args, *args[position + 1 :]]
    return relay.Call(relay.Function(params, body, attrs=kernel.attrs), args)
