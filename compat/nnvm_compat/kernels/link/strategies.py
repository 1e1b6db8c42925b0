"""Offers the kernels to Relay, for targets with `OWN_KERNELS`. Other Relay code never sees them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import autotvm, relay, te, topi

from nnvm_compat.backends.relay.target_keys import OWN_KERNELS, without_own_kernels
from nnvm_compat.kernels.layers import interpolation, moves, normalising
from nnvm_compat.kernels.layers.channels_last import MatrixProduct
from nnvm_compat.kernels.layers.dense import BatchedProduct, DenseProduct
from nnvm_compat.kernels.layers.kernel import (
    ConvolutionLayer,
    CpuKernel,
    WeightSteps,
)
from nnvm_compat.kernels.layers.pairs import Pairs
from nnvm_compat.kernels.link import folds
from nnvm_compat.kernels.link.convolutions import convolved, transposed, transposition
from nnvm_compat.kernels.link.formulas import extents
from nnvm_compat.kernels.link.planning import (
    WORTH_A_KERNEL,
    Compute,
    Planner,
    by_letter,
    window_axes,
)
from nnvm_compat.kernels.link.rewrites import MOST_ELEMENTS, has_kernel_for
from nnvm_compat.kernels.link.schedules import external, schedule, stand_in
from nnvm_compat.kernels.routines.arithmetic import Arithmetic
from nnvm_compat.kernels.routines.formula import FLOAT
from nnvm_compat.kernels.routines.window_axes import TransposedAxis, WindowAxis
from nnvm_compat.ops.registrations import OpPattern

_PRIORITY = 30  # above all of Relay's own; a tuning record outranks any priority
_WORTH_A_SOFTMAX = 2**8
_LARGEST_BYTES = {"int8": 128, "uint8": 255}  # in magnitude
_REPEATED = "T_repeat"  # TOPI's name for the result
_RELAYS_LOOPS = "injective.cpu"


def _offer(operator: str, plan: Planner | None) -> None:
    """Register a strategy that uses the planned kernel, or else Relay's own implementation."""
    generic = relay.op.get(operator).get_attr("FTVMStrategy")

    def choose(attrs: Any, inputs: Sequence[Any], out_type: Any, target: Any) -> Any:
        compute: Compute | None = None
        if plan and has_kernel_for(operator, [x.dtype for x in inputs], out_type.dtype):
            sizes = [math.prod(extents(tensor)) for tensor in (*inputs, out_type)]
            if min(extents(out_type), default=1) < 1:  # nothing to compute
                compute = functools.partial(topi.full, out_type.shape, out_type.dtype, 0)
            elif min(sizes) > 0 and max(sizes) <= MOST_ELEMENTS:
                compute = plan(attrs, inputs, extents(out_type))
        choices = relay.op.OpStrategy()
        is_tuned = not isinstance(autotvm.DispatchContext.current, autotvm.FallbackContext)
        if compute is None or is_tuned:
            with without_own_kernels(target) as plain:
                choices = generic(attrs, inputs, out_type, plain)
        if compute is not None:
            result = functools.partial(_as_type, compute, out_type.dtype)
            choices.add_implementation(result, schedule, "nnvm.cpu", _PRIORITY)
            return choices
        ways = [way for group in choices.specializations for way in group.implementations]
        if [way.name for way in ways] == [_RELAYS_LOOPS]:
            choices = relay.op.OpStrategy()
            choices.add_implementation(ways[0].compute, schedule, "nnvm.loops")
        return choices

    latest: list[tuple[Any, Any]] = [(None, None)]

    def choose_once(attrs: Any, inputs: Sequence[Any], out_type: Any, target: Any) -> Any:
        known, choices = latest[0]
        if target != known:  # each build has a target object of its own
            choices = choose(attrs, inputs, out_type, target)
            latest[0] = target, choices
        return choices

    is_uniform = not plan and _is_elementwise(relay.op.get(operator))
    generic.register(choose_once if is_uniform else choose, [OWN_KERNELS])


def _is_elementwise(operator: Any) -> bool:
    """Whether it is one of those that have one implementation, whatever their operands."""
    has_compute = operator.get_attr("FTVMCompute") is not None
    return has_compute and int(operator.get_attr("TOpPattern")) <= OpPattern.BROADCAST


def _as_type(compute: Compute, dtype: str, *_: object) -> list[Any]:
    """A narrower sum than int32 is that sum's low bits."""
    result = compute()
    return [result if result.dtype == dtype else topi.cast(result, dtype)]


def _as_words(tensor: Any, axis: int, groups: int = 1) -> Any:
    """An operand of a product whose reduction is along that axis."""
    if tensor.dtype == FLOAT:
        return tensor
    return stand_in(Pairs(extents(tensor), tensor.dtype, axis, groups), [tensor])


def _arithmetic(inputs: Sequence[Any]) -> Arithmetic:
    return Arithmetic.FLOATS if inputs[0].dtype == FLOAT else Arithmetic.PAIRS


def _convolution(kind: type[WindowAxis]) -> Planner:
    def plan(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
        layout = str(attrs.data_layout)
        order = str(attrs.kernel_layout)
        if (
            layout not in ("NCHW", "NHWC")
            or len(order) != 4
            or attrs.out_layout not in ("", layout)
        ):
            return None
        groups = int(attrs.groups)
        data, weight = inputs
        channels = extents(data)[layout.index("C")]
        if kind is WindowAxis and extents(weight)[order.index("I")] * groups != channels:
            return None  # depthwise, as (channels, multiplier)
        data = _as_words(data, layout.index("C"), groups)
        weight = _as_words(weight, order.index("I"))
        images = [by_letter(layout, each) for each in (extents(data), shape)]
        sizes = by_letter(order, extents(weight))
        depth, rows = (image["C"] // groups for image in images)
        steps = [math.prod(sizes[inner] for inner in order.partition(a)[2]) for a in "OIHW"]
        # A transposed kernel's groups run along its inputs.
        to_group = depth * steps[1] if kind is TransposedAxis else rows * steps[0]
        y, x = window_axes(kind, attrs, images, (sizes["H"], sizes["W"]))
        conv = ConvolutionLayer(
            images[0]["N"],
            groups,
            rows,
            depth,
            y,
            x,
            layout == "NHWC",
            WeightSteps(to_group, *steps),
            arithmetic=_arithmetic(inputs),
            largest_product=math.prod(_LARGEST_BYTES.get(x.dtype, 0) for x in inputs) or None,
        )
        return functools.partial(convolved, conv, data, weight, order)

    return plan


def _along_axis(make: Callable[[Any, tuple[int, ...], int], CpuKernel]) -> Planner:
    def plan(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
        axis = int(attrs.axis) % max(1, len(shape))
        if axis not in (1, len(shape) - 1) or math.prod(shape) < _WORTH_A_SOFTMAX:
            return None
        return lambda: stand_in(make(attrs, shape, axis), inputs)

    return plan


def _response_norm(attrs: Any, shape: tuple[int, ...], axis: int) -> CpuKernel:
    numbers = map(float, (attrs.bias, attrs.alpha, attrs.beta))
    return normalising.ResponseNorm(shape, axis, int(attrs.size), *numbers)


def _product(operator: str) -> Planner:
    """A planner for `dense`, `matmul` or `batch_matmul`."""
    rank = 3 if operator == "nn.batch_matmul" else 2

    def plan(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
        if any(len(tensor.shape) != rank for tensor in inputs):
            return None
        left, right = inputs
        is_dense = operator == "nn.dense" or attrs.transpose_b
        if operator != "nn.dense" and attrs.transpose_a:
            order = *range(rank - 2), rank - 1, rank - 2
            left = (transposed if left.dtype == FLOAT else topi.transpose)(left, order)
        words = [_as_words(left, rank - 1), _as_words(right, rank - (1 if is_dense else 2))]
        arithmetic = _arithmetic(inputs)
        kind = DenseProduct if is_dense else MatrixProduct
        each = kind(shape[-2], extents(words[0])[-1], shape[-1], arithmetic=arithmetic)
        steps = tuple(math.prod(x[1:]) if x[0] > 1 else 0 for x in map(extents, words))
        kernel = each if rank == 2 else BatchedProduct(shape[0], each, steps)
        return lambda: stand_in(kernel, words, arithmetic.value)

    return plan


def _moving(plan: Callable[[Any, tuple[int, ...], tuple[int, ...]], Any]) -> Planner:
    """A planner for an operator of one input, which must be in memory and not fused."""

    def checked(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
        if not _in_memory(inputs) or math.prod(shape) < WORTH_A_KERNEL:
            return None
        kernel = plan(attrs, extents(inputs[0]), shape)
        return None if kernel is None else lambda: external(kernel, inputs)

    return checked


def _in_memory(tensors: Sequence[Any]) -> bool:
    return all(isinstance(tensor.op, te.PlaceholderOp | te.ExternOp) for tensor in tensors)


def _transpose(attrs: Any, source: tuple[int, ...], _: object) -> moves.Transposition | None:
    axes = attrs.axes or range(len(source))[::-1]
    return transposition(source, [int(axis) % len(source) for axis in axes])


def _relayout(attrs: Any, source: tuple[int, ...], _: object) -> moves.Transposition | None:
    before, after = str(attrs.src_layout), str(attrs.dst_layout)
    if not before.isupper() or sorted(before) != sorted(after) or len(before) != len(source):
        return None
    return transposition(source, [*map(before.index, after)])


def _resize(attrs: Any, source: tuple[int, ...], shape: tuple[int, ...]) -> CpuKernel | None:
    layout = str(attrs.layout)
    coordinates = str(attrs.coordinate_transformation_mode)
    if layout not in ("NCHW", "NHWC"):
        return None
    before, after = (by_letter(layout, each) for each in (source, shape))
    if attrs.method == "linear" and coordinates in interpolation.COORDINATES:
        if after["H"] < max(2, before["H"]) or after["W"] < 2:
            return None
        size = before["H"], before["W"]
        return interpolation.Bilinear(shape, size, coordinates, layout == "NHWC")
    way = attrs.method, coordinates, attrs.rounding_method or "floor"
    if way != ("nearest_neighbor", "asymmetric", "floor"):
        return None
    if any(after[letter] % before[letter] for letter in "HW"):
        return None
    down, across = (after[letter] // before[letter] for letter in "HW")
    return moves.Upsampling(shape, down, across, layout == "NHWC")


def _repeat(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
    """A planner for the second of the two repeats that a nearest upsampling lowers to."""
    (tall,) = inputs
    axis = int(attrs.axis) % len(shape)
    if tall.op.name != _REPEATED or len(shape) != 4 or math.prod(shape) < WORTH_A_KERNEL:
        return None
    images = list(tall.op.input_tensors)
    down = shape[axis - 1] // extents(images[0])[axis - 1]
    if axis not in (2, 3) or down == 1 or not _in_memory(images):
        return None
    return lambda: external(moves.Upsampling(shape, down, int(attrs.repeats), axis == 2), images)


def _concatenate(attrs: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> Compute | None:
    if not _in_memory(inputs):
        return None
    widths = tuple(math.prod(extents(tensor)[int(attrs.axis) :]) for tensor in inputs)
    return lambda: external(moves.Concatenation(shape, widths), inputs)


_PLANNERS: dict[str, Planner] = {
    "concatenate": _concatenate,
    "image.resize2d": _moving(_resize),
    "layout_transform": _moving(_relayout),
    "mean": folds.reduction(is_mean=True),
    "nn.avg_pool2d": folds.pooling(is_mean=True),
    "nn.batch_matmul": _product("nn.batch_matmul"),
    "nn.conv2d": _convolution(WindowAxis),
    "nn.conv2d_transpose": _convolution(TransposedAxis),
    "nn.dense": _product("nn.dense"),
    "nn.global_avg_pool2d": folds.global_pooling(is_mean=True),
    "nn.global_max_pool2d": folds.global_pooling(is_mean=False),
    "nn.lrn": _along_axis(_response_norm),
    "nn.matmul": _product("nn.matmul"),
    "nn.max_pool2d": folds.pooling(is_mean=False),
    "nn.max_pool2d_grad": folds.max_pool_gradient,
    "nn.softmax": _along_axis(lambda _, shape, axis: normalising.Softmax(shape, axis)),
    "repeat": _repeat,
    "sum": folds.reduction(is_mean=False),
    "transpose": _moving(_transpose),
    "variance": folds.reduction(is_mean=True),
}


def _has_loops(operator: Any) -> bool:
    pattern = operator.get_attr("TOpPattern")
    has_strategy = operator.get_attr("FTVMStrategy") is not None
    return has_strategy and pattern is not None and int(pattern) <= OpPattern.INJECTIVE


for _name in {
    *_PLANNERS,
    *(n for n in map(str, tvm.ir.Op.list_op_names()) if _has_loops(relay.op.get(n))),
}:
    _offer(_name, _PLANNERS.get(_name))
