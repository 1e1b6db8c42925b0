"""Reads the tensor expressions around a kernel as a formula for its epilogue."""

import functools
import math
from typing import Any, NamedTuple

from tvm import te, tir

from nnvm_compat.backends.relay.relay_walk import key
from nnvm_compat.kernels.routines.formula import ELEMENTS, FLOAT, Formula, is_known, sums_of

Axes = tuple[int | None, ...]  # for each axis of a tensor, the result's that it runs along

_FIXED_POINT = ("tir.q_multiply_shift", "tir.q_multiply_shift_per_axis")
_BOUNDS = {"Min": "AtMost", "Max": "AtLeast"}


class FusedOperators(NamedTuple):
    """The operators that Relay fused after a kernel."""

    formula: Formula
    tensors: list[Any]  # those that it reads, besides the kernel's


class _UnreadableError(Exception):
    pass


def is_inlinable(op: Any) -> bool:
    return isinstance(op, te.ComputeOp) and not op.reduce_axis and len(op.body) == 1


def extents(tensor: Any) -> tuple[int, ...]:
    return _integers(tensor.shape)


@functools.lru_cache(maxsize=256)  # reading an Array costs two calls into TVM for each item
def _integers(array: Any) -> tuple[int, ...]:
    return tuple(map(int, array))


def read(result: Any, sums: Any, channels_last: bool) -> FusedOperators | None:
    """The operators from `sums` to `result`, or None unless they work element by element."""
    shape, own = extents(result), extents(sums)
    is_alike = shape == own + (1,) * (len(shape) - len(own))
    if not is_alike or result.dtype == "bool":  # LLVM would pack its lanes
        return None
    reader = _Reader(sums, shape, len(own) - 1 if channels_last else 1)
    try:
        return FusedOperators(reader.tensor(result, reader.in_place), reader.tensors)
    except _UnreadableError:
        return None


def squared_input(tensor: Any) -> Any | None:
    """The tensor of which this is the square, element by element, if there is one."""
    sources = [*tensor.op.input_tensors]
    if len(sources) != 1 or not is_inlinable(tensor.op) or len(extents(tensor)) < 2:
        return None
    found = read(tensor, sources[0], channels_last=False)
    square = Formula("Mul", (sums_of(FLOAT), sums_of(FLOAT)))
    return sources[0] if found and found.formula == square else None


class _Reader:
    def __init__(self, sums: Any, shape: tuple[int, ...], channel_axis: int) -> None:
        self._sums = sums
        self._shape = shape
        self._channel_axis = channel_axis
        self.in_place: Axes = tuple(n if extent > 1 else None for n, extent in enumerate(shape))
        self.tensors: list[Any] = []

    def tensor(self, tensor: Any, axes: Axes) -> Formula:
        op, dtype = tensor.op, tensor.dtype
        if dtype not in ELEMENTS:
            raise _UnreadableError
        running = [axis for axis in axes if axis is not None]
        if [self._shape[axis] for axis in running] != [n for n in extents(tensor) if n != 1]:
            raise _UnreadableError
        is_whole = running == [axis for axis in self.in_place if axis is not None]
        if tensor == self._sums and is_whole:
            return sums_of(dtype)
        if isinstance(op, te.PlaceholderOp | te.ExternOp):
            kinds = {(): "all", (self._channel_axis,): "channel"}
            kind = "element" if is_whole else kinds.get(tuple(running))
            if kind is None or dtype == "bool":
                raise _UnreadableError
            if tensor not in self.tensors:
                self.tensors.append(tensor)
            return Formula(kind, detail=self.tensors.index(tensor), dtype=dtype)
        if not is_inlinable(op):
            raise _UnreadableError
        variables = {key(loop.var): axis for loop, axis in zip(op.axis, axes, strict=True)}
        return self._expression(op.body[0], variables)

    def _expression(self, node: Any, variables: dict[int, int | None]) -> Formula:
        if isinstance(node, tir.ProducerLoad):
            tensor = node.producer
            places = list(zip(node.indices, extents(tensor), strict=True))
            if any(extent > 1 and not isinstance(place, tir.Var) for place, extent in places):
                raise _UnreadableError
            axes = tuple(variables[key(place)] if extent > 1 else None for place, extent in places)
            return self.tensor(tensor, axes)
        dtype = str(node.dtype)
        if dtype not in ELEMENTS:
            raise _UnreadableError
        if isinstance(node, tir.IntImm):
            return Formula("constant", detail=int(node.value), dtype=dtype)
        if isinstance(node, tir.FloatImm) and not math.isnan(node.value):
            return Formula("constant", detail=float(node.value).hex())
        name = str(node.op.name) if isinstance(node, tir.Call) else type(node).__name__
        if name in _FIXED_POINT:
            return self._expression(node.op.get_attr("default.FLegalize")(node), variables)
        operands = _operands(node)
        if not operands or not is_known(name, str(operands[-1].dtype)):
            raise _UnreadableError
        parts = tuple(self._expression(operand, variables) for operand in operands)
        if name in _BOUNDS:
            bound, value = sorted(parts, key=lambda part: part.function != "constant")
            if bound.function == "constant":
                return Formula(_BOUNDS[name], (bound, value), dtype=dtype)
        return Formula(name, parts, dtype=dtype)


def _operands(node: Any) -> list[Any]:
    if isinstance(node, tir.Select):
        return [node.condition, node.true_value, node.false_value]
    if isinstance(node, tir.Cast):
        return [node.value]
    if isinstance(node, tir.Call):
        return list(node.args)
    return [node.a, node.b] if isinstance(node, tir.expr.BinaryOpExpr | tir.expr.CmpExpr) else []
