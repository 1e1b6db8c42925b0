"""The operators that Relay's importer gets wrong, or would needlessly fix to one batch size."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nnvm_compat.frontends import activations, elementwise, images, relay_operators
from nnvm_compat.frontends.calls import Call, Converters
from nnvm_compat.frontends.common import UnsupportedError
from nnvm_compat.frontends.elementwise import apply
from nnvm_compat.frontends.images import Window
from nnvm_compat.frontends.network import Value
from nnvm_compat.ir.shapes import MAX_EXTENT
from nnvm_compat.symbols.functions import sym
from nnvm_compat.symbols.symbol import Symbol
from nnvm_compat.toolchain import np

CONVERTERS = Converters()
converts = CONVERTERS.converts

WORKING_LAYOUT = "_working_layout"  # an attribute that the importer adds: its `layout` argument

_UNARY: dict[str, Callable[[Symbol], Symbol]] = {
    "Elu": activations.elu,
    "Selu": activations.selu,
    "Softplus": activations.softplus,
    "Reciprocal": elementwise.UNARY["reciprocal"],
    "Round": elementwise.round_half_even,
    "Rint": elementwise.round_half_even,
    "Erfc": lambda x: 1 - elementwise.erf(x),
    "OnesLike": sym.ones_like,
    "Softmax": sym.softmax,
    "LogSoftmax": sym.log_softmax,
}
_REDUCTIONS = "Sum Mean Max Min Prod All Any"


@converts(" ".join(_UNARY))
def _unary(call: Call, x: Value) -> Value:
    return apply(_UNARY[call.operator], x)


@converts("Identity IdentityN StopGradient PreventGradient CheckNumerics EnsureShape Snapshot")
def _identity(call: Call, *tensors: Value) -> list[Value]:
    return list(tensors)


@converts("DecodeJpeg")
def _decode(call: Call, x: Value) -> Value:
    warnings.warn("DecodeJpeg passes its input on: give it the decoded image", stacklevel=2)
    return x


@converts("Cast")
def _cast(call: Call, x: Value) -> Value:
    call.refuse(Truncate=False)
    return elementwise.cast(x, call.attrs["DstT"].name)


@converts("Shape ShapeN")
def _shape(call: Call, *tensors: Value) -> list[Any]:
    return [np.array(x.shape, call.attrs["out_type"].name) for x in tensors]


@converts("Size Rank")
def _size(call: Call, x: Value) -> Any:
    if call.operator == "Rank":
        return np.array(x.rank, "int32")
    return np.array(math.prod(x.shape), call.attrs["out_type"].name)


@converts(_REDUCTIONS)
def _reduce(call: Call, x: Value, axes: Value) -> Value:
    named = axes.numbers("axes")
    if not named:
        return x
    return elementwise.reduce(call.operator.lower(), x, named, call.attrs["keep_dims"])


@converts("MatMul")
def _matmul(call: Call, lhs: Value, rhs: Value) -> Value:
    return relay_operators.matmul(lhs, rhs, call.attrs["transpose_a"], call.attrs["transpose_b"])


@converts("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_matmul(call: Call, lhs: Value, rhs: Value) -> Value:
    return relay_operators.matmul(lhs, rhs, call.attrs["adj_x"], call.attrs["adj_y"])


@converts("BiasAdd")
def _bias_add(call: Call, x: Value, bias: Value) -> Symbol:
    if call.attrs["data_format"] == "NHWC" or x.rank == 2:
        return x.symbol + bias.symbol
    return x.symbol + sym.expand_dims(bias.symbol, axis=1, num_newaxis=x.rank - 2)


@converts("Select")
def _select(call: Call, condition: Value, x: Value, y: Value) -> Value | None:
    if condition.is_scalar:
        return None
    return Value(call.network, sym.where(condition.symbol, x.symbol, y.symbol))


@converts("StridedSlice")
def _strided_slice(call: Call, x: Value, *bounds: Value) -> Value:
    def marked(mask: str, position: int) -> bool:
        return bool(call.attrs[f"{mask}_mask"] >> position & 1)

    specs = list(zip(*(bound.numbers("bounds") for bound in bounds), strict=True))
    reading = sum(
        not marked("new_axis", i) and not marked("ellipsis", i) for i in range(len(specs))
    )
    ranges, dropped, added, axis = {}, list[int](), list[int](), 0
    for position, (start, stop, step) in enumerate(specs):
        if marked("ellipsis", position):
            axis += x.rank - reading
        elif marked("new_axis", position):
            added.append(axis - len(dropped) + len(added))
        else:
            first, last = (0, MAX_EXTENT) if step > 0 else (-1, -MAX_EXTENT)
            if marked("shrink_axis", position):
                ranges[axis] = (start, start + 1 or MAX_EXTENT, 1)
                dropped.append(axis)
            else:
                start = first if marked("begin", position) else start
                ranges[axis] = (start, last if marked("end", position) else stop, step)
            axis += 1
    out, emptied = relay_operators.sliced(x.symbol, ranges), len(dropped) == x.rank
    out = sym.squeeze(out, axis=dropped) if dropped else out
    for axis in added[emptied:]:
        out = sym.expand_dims(out, axis=axis)
    return Value(call.network, out, emptied and not added)


def _window(call: Call, size: Any, x: Value | None) -> Window:
    """Without `x`, SAME padding is left to the caller."""
    window = Window(size, layout=call.attrs["data_format"])
    if window.layout not in ("NHWC", "NCHW"):
        raise UnsupportedError(f"data_format={window.layout}")

    def spatial(key: str) -> list[int]:
        numbers = call.attrs.get(key) or [1] * 4
        if any(n != 1 for axis, n in enumerate(numbers) if axis not in window.axes):
            raise UnsupportedError(f"{key} across the batch or the channels")
        return [numbers[axis] for axis in window.axes]

    size = size or spatial("ksize")
    window = replace(window, size=size, strides=spatial("strides"), dilation=spatial("dilations"))
    if call.attrs["padding"] == "EXPLICIT":
        amounts = call.attrs["explicit_paddings"]
        return replace(window, padding=[amounts[2 * axis : 2 * axis + 2] for axis in window.axes])
    return window.padded_same(x) if x and call.attrs["padding"] == "SAME" else window


def _in_working_layout(
    call: Call, window: Window, x: Value, work: Callable[[Window, Symbol], Symbol]
) -> Symbol:
    if window.layout == "NCHW" or call.attrs[WORKING_LAYOUT] != "NCHW":
        return work(window, x.symbol)
    out = work(replace(window, layout="NCHW"), sym.transpose(x.symbol, axes=(0, 3, 1, 2)))
    return sym.transpose(out, axes=(0, 2, 3, 1))


@converts("Conv2D DepthwiseConv2dNative")
def _conv(call: Call, x: Value, weight: Value) -> Symbol:
    *size, inner, outer = weight.extents(0, 1, 2, 3)
    window, kernel = _window(call, size, x), weight.symbol
    if call.operator == "Conv2D":
        depth = call.network.inference.shape(x.symbol.handle[0])[window.layout.index("C")]
        attrs = {"channels": outer, "groups": max(1, depth // inner)}
    else:
        attrs = {"channels": inner * outer, "groups": inner}
        kernel = sym.reshape(kernel, shape=(*size, 1, -1))

    def work(arranged: Window, data: Symbol) -> Symbol:
        if arranged.layout == "NHWC":
            return images.convolve(arranged, data, kernel, kernel_layout="HWIO", **attrs)
        return images.convolve(arranged, data, sym.transpose(kernel, axes=(3, 2, 0, 1)), **attrs)

    return _in_working_layout(call, window, x, work)


@converts("Conv2DBackpropInput")
def _conv_transpose(call: Call, sizes: Value, weight: Value, x: Value) -> Symbol:
    *size, channels, _ = weight.extents(0, 1, 2, 3)
    window, wanted, sides = _window(call, size, None), sizes.numbers("an output shape"), []
    for position, axis in enumerate(window.axes):
        full = (x.extents(axis)[0] - 1) * window.strides[position] + window.reach[position]
        surplus = full - wanted[axis if len(wanted) == 4 else position]
        same = call.attrs["padding"] == "SAME"
        before = max(0, surplus) // 2 if same else window.padding[position][0]
        sides.append((before, surplus - before))
    kernel = sym.transpose(weight.symbol, axes=(3, 2, 0, 1))
    return images.convolve_transposed(
        replace(window, padding=sides), x.symbol, kernel, channels=channels
    )


@converts("MaxPool AvgPool")
def _pool(call: Call, x: Value) -> Symbol:
    kind = call.operator[:3].lower()
    return _in_working_layout(
        call, _window(call, None, x), x, lambda window, data: images.pool(kind, window, data)
    )


@converts("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _fused_batch_norm(call: Call, x: Value, *weights: Value) -> Value:
    axis, inner = call.attrs["data_format"].index("C"), weights[0].dtype
    wide = x if x.dtype == inner else elementwise.cast(x, inner)
    data = wide.symbol
    if call.attrs["is_training"]:  # the batch's own statistics
        mean = sym.mean(data, axis=axis, exclude=True, keepdims=True)
        variance = sym.mean((data - mean) ** 2, axis=axis, exclude=True)
        statistics = [sym.reshape(mean, shape=(-1,)), variance]
    else:
        statistics = [weight.symbol for weight in weights[2:]]
    inputs = [weights[0].symbol, weights[1].symbol, *statistics]
    out = Value(call.network, images.batch_norm(wide, inputs, axis, call.attrs["epsilon"]))
    return out if x.dtype == inner else elementwise.cast(out, x.dtype)


@converts("BatchNormWithGlobalNormalization")
def _old_batch_norm(
    call: Call, x: Value, mean: Value, variance: Value, beta: Value, gamma: Value
) -> Symbol:
    scale = gamma.symbol if call.attrs["scale_after_normalization"] else sym.ones_like(beta.symbol)
    weights = [scale, beta.symbol, mean.symbol, variance.symbol]
    return images.batch_norm(x, weights, 3, call.attrs["variance_epsilon"])


@converts("ResizeBilinear ResizeNearestNeighbor")
def _resize(call: Call, x: Value, size: Value) -> Symbol | Value:
    corners, centres = call.attrs["align_corners"], call.attrs["half_pixel_centers"]
    sizes, is_linear = size.numbers("a size"), call.operator == "ResizeBilinear"
    x = elementwise.cast(x, "float32") if is_linear and x.dtype != "float32" else x
    if not centres and (is_linear or not corners):
        method = "BILINEAR" if is_linear else "NEAREST_NEIGHBOR"
        return sym.resize(x.symbol, size=sizes, layout="NHWC", method=method, align_corners=corners)
    if is_linear:
        convention, method = "half_pixel", "linear"
    elif corners:
        convention, method = "align_corners", "round_prefer_ceil"
    else:
        convention, method = "tf_half_pixel_for_nn", "floor"
    for axis, old, new in zip((1, 2), x.extents(1, 2), sizes, strict=True):
        x = images.resample(x, axis, images.source_positions(old, new, convention), method)
    return x


@converts("SpaceToBatchND")
def _space_to_batch(call: Call, x: Value, block: Value, padding: Value) -> Symbol:
    steps, amounts = block.numbers("a block shape"), padding.numbers("padding")
    count = len(steps)
    sides = [(0, 0), *zip(amounts[::2], amounts[1::2], strict=True)]
    padded = sym.pad(x.symbol, pad_width=sides + [(0, 0)] * (x.rank - len(sides)))
    split = sym.reshape(padded, shape=(0, *(n for step in steps for n in (-4, -1, step)), -2))
    within, across = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    out = sym.transpose(split, axes=(*within, 0, *across, *range(2 * count + 1, x.rank + count)))
    for _ in steps:
        out = sym.reshape(out, shape=(-3, -2))
    return out


@converts("BatchToSpaceND")
def _batch_to_space(call: Call, x: Value, block: Value, crops: Value) -> Symbol:
    steps, amounts, out = block.numbers("a block shape"), crops.numbers("crops"), x.symbol
    count = len(steps)
    for position, step in enumerate(steps):
        out = sym.reshape(out, shape=(*[0] * position, -4, step, -1, -2))
    paired = (axis for position in range(count) for axis in (count + 1 + position, position))
    out = sym.transpose(out, axes=(count, *paired, *range(2 * count + 1, x.rank + count)))
    out = sym.reshape(out, shape=(0, *[-3] * count, -2))
    cuts = zip(amounts[::2], amounts[1::2], strict=True)
    ranges = {axis: (start, -end or MAX_EXTENT, 1) for axis, (start, end) in enumerate(cuts, 1)}
    return relay_operators.sliced(out, ranges)


@converts("LSTMBlockCell")
def _lstm_cell(call: Call, x: Value, cell: Value, hidden: Value, *weights: Value) -> list[Symbol]:
    kernel, *peepholes, bias = weights
    joined = Value(call.network, sym.concatenate(x.symbol, hidden.symbol, axis=1))
    mixed = relay_operators.matmul(joined, kernel).symbol + bias.symbol
    admit, update, forget, emit = sym.split(mixed, indices_or_sections=4, axis=1)

    def gate(total: Symbol, position: int, state: Symbol) -> Symbol:
        peeking = call.attrs["use_peephole"]
        return sym.sigmoid(total + state * peepholes[position].symbol if peeking else total)

    admit, update = gate(admit, 0, cell.symbol), sym.tanh(update)
    forget = gate(forget + call.attrs["forget_bias"], 1, cell.symbol)
    state, limit = update * admit + cell.symbol * forget, call.attrs["cell_clip"]
    state = sym.clip(state, a_min=-limit, a_max=limit) if limit > 0 else state
    emit, squashed = gate(emit, 2, state), sym.tanh(state)
    return [admit, state, forget, emit, update, squashed, squashed * emit]
