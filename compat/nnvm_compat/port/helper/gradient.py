"""Reverse-mode differentiation with Relay's own rules."""

import collections
import functools
import itertools
from typing import Any

from tvm import relay

from nnvm_compat.port.helper.binding import _deferred
from nnvm_compat.port.helper.walk import (
    Expr,
    _op_name,
    _operands,
    _outputs,
    _post_order,
    _shape,
    _type,
)

_GRADIENT = "deferred_gradient"


def gradients(ys: Any, xs: Any, grad_ys: Any = None) -> list[Expr]:
    """The gradient of `ys` for each of `xs`. Relay needs types, so `bind` works them out."""
    ys = _outputs(ys)
    heads = [relay.ones_like(y) for y in ys] if grad_ys is None else _outputs(grad_ys)
    if len(heads) != len(ys):
        raise ValueError(f"expected {len(ys)} head gradients, got {len(heads)}")
    _deferred[_GRADIENT] = lambda _, *typed: _differentiate(*typed)
    operands = [relay.Tuple(ys), relay.Tuple(heads), relay.Tuple(_outputs(xs))]
    result = relay.Call(relay.GlobalVar(_GRADIENT), operands)
    return [relay.TupleGetItem(result, i) for i in range(len(operands[2]))]


def _differentiate(ys: Expr, heads: Expr, xs: Expr) -> Expr:
    parts = collections.defaultdict(list)
    for y, head in zip(ys, heads, strict=True):
        parts[y].append(head)
    wanted = set(xs)
    for expr in (order := _post_order(list(ys))):
        if not wanted.isdisjoint(_operands(expr)):
            wanted.add(expr)
    for expr in reversed(order):
        if parts[expr] and _op_name(expr) and "float" in _type(expr).dtype:
            flat = expr.args[0] if _op_name(expr) == "concatenate" else expr.args
            if not wanted.isdisjoint(flat):
                slopes = _slopes(expr, functools.reduce(relay.add, parts[expr]))
                for operand, slope in zip(flat, slopes, strict=False):
                    parts[operand].append(slope)
    return relay.Tuple([functools.reduce(relay.add, parts[x] or [relay.zeros_like(x)]) for x in xs])


def _slopes(call: Expr, head: Expr) -> list[Expr]:
    """The gradients of a call's leading operands."""
    name, x, dtype = _op_name(call), call.args[0], _type(head).dtype
    zero, one = relay.const(0, dtype), relay.const(1, dtype)
    if name in ("nn.relu", "nn.leaky_relu"):  # Relay has no rule for one, and passes on at 0
        leak = relay.const(call.attrs.alpha if call.attrs else 0, dtype)
        return [relay.where(relay.greater(x, zero), head, head * leak)]
    if name == "power":
        y = call.args[1]
        by_x = y * relay.power(x, relay.where(relay.equal(y, zero), one, y - one))
        by_y = call * relay.log(relay.where(relay.equal(x, zero), one, x))
        return [relay.collapse_sum_like(head * by_x, x), relay.collapse_sum_like(head * by_y, y)]
    if name in ("max", "min"):  # every tie gets the whole gradient
        extreme = getattr(relay, name)(x, call.attrs.axis, True, bool(call.attrs.exclude))
        return [relay.reshape_like(head, extreme) * relay.cast(relay.equal(x, extreme), dtype)]
    if name == "concatenate":
        ends = itertools.accumulate(_shape(part)[call.attrs.axis] for part in x)
        cuts = list(ends)[:-1]
        return list(relay.split(head, cuts, call.attrs.axis)) if cuts else [head]
    if name in ("floor", "ceil", "trunc", "round", "full_like", "zeros_like", "ones_like"):
        return []
    rule = call.op.get_attr("FPrimalGradient")
    if rule is None:
        raise NotImplementedError(f"Relay's {name} has no gradient")
    for operand in (call, *call.args):
        _type(operand)  # Relay's rules read their types
    return list(rule(call, head))
