"""Walks over Relay expressions that have no types yet."""

import collections
from typing import Any

import tvm
from tvm import relay

Expr = Any

_name_counts: collections.Counter[str] = collections.Counter()


def next_name(operator: str) -> str:
    """The name of the next unnamed layer: dense0, dense1, ..."""
    _name_counts[operator] += 1
    return last_name(operator)


def last_name(operator: str) -> str:
    return f"{operator}{_name_counts[operator] - 1}"


def _operands(expr: Expr) -> list[Expr]:
    if isinstance(expr, relay.Call):
        return list(expr.args)
    if isinstance(expr, relay.Tuple):
        return list(expr.fields)
    return [expr.tuple_value] if isinstance(expr, relay.TupleGetItem) else []


def _post_order(roots: list[Expr]) -> list[Expr]:
    order, seen, stack = [], set(), [(root, False) for root in reversed(roots)]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            order.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack += [(expr, True), *((part, False) for part in reversed(_operands(expr)))]
    return order


def _op_name(expr: Expr) -> str:
    if not isinstance(expr, relay.Call):
        return ""
    return str(expr.op.name if isinstance(expr.op, tvm.ir.Op) else expr.op.name_hint)


def _outputs(net: Any) -> list[Expr]:
    if isinstance(net, relay.Tuple | relay.TupleWrapper | list | tuple):
        return [output for part in net for output in _outputs(part)]
    return [net]


def _type(expr: Expr) -> Any:
    return relay.transform.InferTypeLocal(expr)


def _shape(expr: Expr) -> tuple[int, ...]:
    return tuple(map(int, _type(expr).shape))


def input_variables(net: Any) -> list[Expr]:
    """The variables that the outputs depend on, weights included, in order of first use."""
    if isinstance(net, tvm.IRModule):
        return list(net["main"].params)
    return [expr for expr in _post_order(_outputs(net)) if isinstance(expr, relay.Var)]


def input_names(net: Any) -> list[str]:
    return [str(variable.name_hint) for variable in input_variables(net)]
