"""Relay's operators in terms of NNVM's. Each takes the call's attributes, then its arguments."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from nnvm_compat.frontends import elementwise, images
from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.network import Value
from nnvm_compat.ir.shapes import MAX_EXTENT
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import np

Raiser = Callable[..., Any]
RAISERS: dict[str, Raiser] = {}


def raises(names: str) -> Callable[[Raiser], Raiser]:
    def register(raiser: Raiser) -> Raiser:
        RAISERS.update(dict.fromkeys(names.split(), raiser))
        return raiser

    return register


def _one_to_one(name: str, **renamed: str) -> Raiser:
    return lambda attrs, *args: sym[name](
        *(arg.symbol for arg in args), **{new: getattr(attrs, old) for new, old in renamed.items()}
    )


def _reduction(name: str) -> Raiser:
    def convert(attrs: Any, x: Value) -> Value:
        if name.startswith("arg") and attrs.select_last_index:
            raise UnsupportedError("select_last_index")
        axes = _reduced_axes(attrs, x)
        return elementwise.reduce(name, x, axes, bool(attrs.keepdims)) if axes else x

    return convert


def _reduced_axes(attrs: Any, x: Value) -> list[int]:
    named = range(x.rank) if attrs.axis is None else [axis % x.rank for axis in attrs.axis]
    return [axis for axis in range(x.rank) if (axis in named) != bool(attrs.exclude)]


for _name, _function in elementwise.UNARY.items():
    RAISERS[_name] = lambda _, x, function=_function: elementwise.apply(function, x)
for _name in elementwise.BINARY:
    RAISERS[_name] = lambda _, lhs, rhs, name=_name: elementwise.binary(name, lhs, rhs)
for _name in ("sum", "mean", "max", "min", "prod", "all", "any", "argmax", "argmin"):
    RAISERS[_name] = _reduction(_name)
RAISERS |= {
    "clip": _one_to_one("clip", a_min="a_min", a_max="a_max"),
    "gather_nd": lambda attrs, x, indices: _gather_nd(attrs, x, indices),
    "nn.batch_flatten": _one_to_one("flatten"),
    "nn.leaky_relu": _one_to_one("leaky_relu", alpha="alpha"),
    "nn.log_softmax": _one_to_one("log_softmax", axis="axis"),
    "nn.prelu": _one_to_one("prelu", axis="axis"),
    "nn.softmax": _one_to_one("softmax", axis="axis"),
    "nn.l2_normalize": _one_to_one("l2_normalize", eps="eps", axis="axis"),
    "nn.lrn": _one_to_one("lrn", size="size", axis="axis", bias="bias", alpha="alpha", beta="beta"),
    "reverse": _one_to_one("flip", axis="axis"),
    "cast": lambda _, x: x,  # every result is given Relay's type afterwards
    "cast_like": lambda _, x, like: x,
}


def _gather_nd(attrs: Any, x: Value, indices: Value) -> Symbol:
    if attrs.batch_dims:
        raise UnsupportedError("batch_dims")
    rows = indices.symbol if indices.rank > 1 else sym.expand_dims(indices.symbol, axis=1)
    return sym.gather_nd(x.symbol, rows)


@raises("variance")
def _variance(attrs: Any, x: Value, mean: Value) -> Symbol:
    axes = _reduced_axes(attrs, x)
    deviation = x.symbol - mean.symbol
    out = sym.mean(deviation * deviation, axis=axes, keepdims=attrs.keepdims)
    if not attrs.unbiased:
        return out
    count = math.prod(x.shape[axis] for axis in axes)
    return out * (count / (count - 1))


def _broadcast(x: Value, shape: Sequence[int]) -> Symbol:
    missing = len(shape) - max(1, x.rank)
    out = sym.expand_dims(x.symbol, axis=0, num_newaxis=missing) if missing else x.symbol
    return out if x.shape == tuple(shape) else sym.broadcast_to(out, shape=tuple(shape))


@raises("broadcast_to broadcast_to_like full")
def _broadcast_to(attrs: Any, x: Value, *_: Value) -> Symbol:
    return _broadcast(x, attrs.result_shape)


@raises("full_like")
def _full_like(attrs: Any, like: Value, filler: Value) -> Symbol:
    return sym.zeros_like(like.symbol) + sym.cast(filler.symbol, dtype=like.dtype)


for _name in ("zeros", "ones"):
    RAISERS[_name] = lambda attrs, name=_name: sym[name](
        shape=attrs.result_shape, dtype=str(attrs.dtype)
    )


@raises("where")
def _where(attrs: Any, *operands: Value) -> Symbol:
    return sym.where(*(_broadcast(operand, attrs.result_shape) for operand in operands))


@raises("reshape")
def _reshape(attrs: Any, x: Value) -> Symbol:
    return sym.reshape(x.symbol, shape=tuple(attrs.newshape) or (1,))


@raises("reshape_like contrib_reverse_reshape")
def _reshape_like(attrs: Any, x: Value, *_: Value) -> Symbol:
    return sym.reshape(x.symbol, shape=attrs.result_shape)


@raises("squeeze")
def _squeeze(attrs: Any, x: Value) -> Symbol:
    if attrs.axis == [] or x.rank <= 1:
        return x.symbol
    return sym.squeeze(x.symbol, axis=attrs.axis or ())


@raises("expand_dims")
def _expand_dims(attrs: Any, x: Value) -> Symbol:
    if x.is_scalar or not attrs.num_newaxis:
        return x.symbol
    return sym.expand_dims(x.symbol, axis=attrs.axis, num_newaxis=attrs.num_newaxis)


@raises("transpose")
def _transpose(attrs: Any, x: Value) -> Symbol:
    return sym.transpose(x.symbol, axes=[axis % x.rank for axis in attrs.axes or ()])


@raises("concatenate")
def _concatenate(attrs: Any, parts: list[Value]) -> Symbol:
    filled = (part for part in parts if part.array is None or part.array.size)
    return sym.concatenate(*(part.symbol for part in filled), axis=attrs.axis)


@raises("stack")
def _stack(attrs: Any, parts: list[Value]) -> Symbol:
    slices = (
        x.symbol if x.is_scalar else sym.expand_dims(x.symbol, axis=attrs.axis) for x in parts
    )
    return sym.concatenate(*slices, axis=attrs.axis)


@raises("split")
def _split(attrs: Any, x: Value) -> Symbol:
    cuts = attrs.indices_or_sections
    return sym.split(x.symbol, indices_or_sections=cuts or 1, axis=attrs.axis)


def sliced(x: Symbol, by_axis: dict[int, tuple[int, int, int]]) -> Symbol:
    """Python's start, stop and step for some axes."""
    rows = [by_axis.get(axis, (0, MAX_EXTENT, 1)) for axis in range(max(by_axis, default=0) + 1)]
    begin, end, stride = (
        [max(-MAX_EXTENT, min(number, MAX_EXTENT)) for number in column]
        for column in zip(*rows, strict=True)
    )
    return sym.strided_slice(x, begin=begin, end=end, stride=stride)


@raises("strided_slice")
def _strided_slice(attrs: Any, x: Value) -> Symbol:
    by_axis, axes = {}, attrs.axes or range(x.rank)
    steps = itertools.chain(attrs.strides or (), itertools.repeat(1))
    for axis, start, stop, step in zip(axes, attrs.begin, attrs.end, steps, strict=False):
        if attrs.slice_mode == "size":
            stop, step = MAX_EXTENT if stop < 0 else start + stop, 1
        by_axis[axis % x.rank] = (start, stop, step)
    return sliced(x.symbol, by_axis)


@raises("take")
def _take(attrs: Any, x: Value, indices: Value) -> Symbol:
    if attrs.batch_dims or attrs.mode == "wrap":
        raise UnsupportedError("batch_dims" if attrs.batch_dims else "indices that wrap round")
    return take(x, indices, attrs.axis)


def take(x: Value, indices: Value, axis: int | None) -> Symbol:
    out = sym.take(x.symbol, indices.symbol, axis=axis)
    if not indices.is_scalar or axis is None or x.known_rank == 1:
        return out
    return sym.squeeze(out, axis=axis)


@raises("gather")
def _gather_elements(attrs: Any, x: Value, indices: Value) -> Symbol:
    axis = attrs.axis % x.rank
    grid = np.indices(indices.shape)
    grid[axis] = 0
    starts = x.network.constant(np.ravel_multi_index(tuple(grid), x.shape).astype(indices.dtype))
    return sym.take(x.symbol, indices.symbol * math.prod(x.shape[axis + 1 :]) + starts.symbol)


@raises("tile")
def _tile(attrs: Any, x: Value) -> Symbol:
    result = attrs.result_shape
    source = (1,) * (len(result) - x.rank) + x.shape
    pairs = [(whole // part, part) for whole, part in zip(result, source, strict=True)]
    spaced = sym.reshape(x.symbol, shape=[extent for _, part in pairs for extent in (1, part)])
    repeated = sym.broadcast_to(spaced, shape=[extent for pair in pairs for extent in pair])
    return sym.reshape(repeated, shape=result)


@raises("repeat")
def _repeat(attrs: Any, x: Value) -> Symbol:
    return images.gather(x, attrs.axis, np.arange(x.shape[attrs.axis]).repeat(attrs.repeats))


@raises("one_hot")
def _one_hot(attrs: Any, indices: Value, on: Value, off: Value) -> Symbol:
    shape = attrs.result_shape
    axis = attrs.axis % len(shape)
    classes = np.arange(attrs.depth, dtype=indices.dtype).reshape(-1, *[1] * len(shape[axis + 1 :]))
    column = indices.symbol if indices.is_scalar else sym.expand_dims(indices.symbol, axis=axis)
    chosen = sym.broadcast_equal(column, indices.network.constant(classes).symbol)
    return sym.where(chosen, _broadcast(on, shape), _broadcast(off, shape))


@raises("nn.pad")
def _pad(attrs: Any, x: Value, filler: Value) -> Symbol | Value:
    if attrs.pad_mode != "constant":
        return images.pad_by_copying(x, attrs.pad_width, attrs.pad_mode)
    (number,) = filler.numbers("a padding value")
    return sym.pad(x.symbol, pad_width=attrs.pad_width, pad_value=float(number))


@raises("nn.mirror_pad")
def _mirror_pad(attrs: Any, x: Value) -> Value:
    return images.pad_by_copying(x, attrs.pad_width, attrs.mode.lower())


def _rearranged(x: Value, extents: dict[str, int], old: str, new: str, result: Any) -> Symbol:
    split = sym.reshape(x.symbol, shape=[extents[letter] for letter in old])
    moved = sym.transpose(split, axes=[old.index(letter) for letter in new])
    return sym.reshape(moved, shape=result)


@raises("nn.depth_to_space")
def _depth_to_space(attrs: Any, x: Value) -> Symbol:
    layout, block = attrs.layout, attrs.block_size
    extents = dict(zip(layout, x.shape, strict=True)) | {"h": block, "w": block}
    extents["C"] //= block * block
    deep = layout.replace("C", "Chw" if attrs.mode == "CRD" else "hwC")
    return _rearranged(x, extents, deep, layout.replace("HW", "HhWw"), attrs.result_shape)


@raises("nn.space_to_depth")
def _space_to_depth(attrs: Any, x: Value) -> Symbol:
    layout, block = attrs.layout, attrs.block_size
    extents = dict(zip(layout, attrs.result_shape, strict=True)) | {"h": block, "w": block}
    extents["C"] //= block * block
    wide, deep = layout.replace("HW", "HhWw"), layout.replace("C", "hwC")
    return _rearranged(x, extents, wide, deep, attrs.result_shape)


@raises("nn.bias_add")
def _bias_add(attrs: Any, x: Value, bias: Value) -> Symbol:
    after = x.rank - 1 - attrs.axis % x.rank
    spread = sym.expand_dims(bias.symbol, axis=1, num_newaxis=after) if after else bias.symbol
    return x.symbol + spread


@raises("nn.dense")
def _dense(attrs: Any, x: Value, weight: Value) -> Symbol:
    return sym.dense(x.symbol, weight.symbol, units=weight.shape[0], use_bias=False)


@raises("nn.matmul nn.batch_matmul")
def _matmul(attrs: Any, lhs: Value, rhs: Value) -> Value:
    return matmul(lhs, rhs, bool(attrs.transpose_a), bool(attrs.transpose_b))


def matmul(lhs: Value, rhs: Value, flip_lhs: bool = False, flip_rhs: bool = False) -> Value:
    """NumPy's, after swapping the last two axes of each operand that is to be flipped."""

    def swapped(x: Value, wanted: bool) -> Symbol:
        if not wanted:
            return x.symbol
        return sym.transpose(x.symbol, axes=(*range(x.rank - 2), x.rank - 1, x.rank - 2))

    a, ranks = swapped(lhs, flip_lhs), (lhs.known_rank, rhs.known_rank)
    if ranks[1] == 2 and rhs.array is not None:
        units = rhs.shape[0 if flip_rhs else 1]
        out = sym.dense(a, swapped(rhs, not flip_rhs), units=units, use_bias=False)
    elif ranks[1] in (2, None) and ranks[0] != 1:
        out = sym.matmul(a, rhs.symbol, transpose_b=flip_rhs)
    elif 1 in ranks:
        out = sym.sum(a * swapped(rhs, ranks[1] != 1 and not flip_rhs), axis=-1)
    else:  # NNVM has no batched product. These fuse, so the terms are never stored
        rows, columns = sym.expand_dims(a, axis=-2), swapped(rhs, not flip_rhs)
        out = sym.sum(rows * sym.expand_dims(columns, axis=-3), axis=-1)
    return Value(lhs.network, out, ranks == (1, 1))
