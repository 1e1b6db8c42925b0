"""Offers the kernels to Relay, for targets that carry `KEY`. Other Relay code never sees them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import autotvm, relay, te

from nnvm_compat.compiler.kernels import dense
from nnvm_compat.compiler.kernels.convolution import (
    WORTH_THREADS,
    Convolution,
    Forward,
    MaxPooling,
    Transposed,
    pick,
)
from nnvm_compat.compiler.kernels.tiles import vectors_of
from nnvm_compat.compiler.targets import OWN_KERNELS, without_own_kernels

_PRIORITY = 30  # above all of Relay's own; a tuning record outranks any priority
_WIDEST_VECTOR = 64

Compute = Callable[[], Any]


def _schedule(_attrs: Any, outs: Sequence[Any], _target: Any) -> Any:
    """The loops that matter are written out already. This is for what follows them."""
    schedule = te.create_schedule([out.op for out in outs])
    for stage in schedule.stages:
        if not isinstance(stage.op, te.ComputeOp):
            continue
        if not stage.is_output:
            stage.compute_inline()
            continue
        *outer, row = stage.op.axis
        # Left to itself, LLVM unrolls short rows, which doubles the time to compile.
        widths = range(min(_WIDEST_VECTOR, int(row.dom.extent)), 0, -1)
        width = next(width for width in widths if int(row.dom.extent) % width == 0)
        part, lane = stage.split(row, width)
        stage.vectorize(lane)
        if math.prod(map(int, stage.op.output(0).shape)) >= WORTH_THREADS:
            stage.parallel(stage.fuse(*outer) if outer else part)
    return schedule


def _offer(operator: str, plan: Callable[..., Compute | None]) -> None:
    generic = relay.op.get(operator).get_attr("FTVMStrategy")

    def choose(attrs: Any, inputs: Sequence[Any], out_type: Any, target: Any) -> Any:
        is_float32 = all(tensor.dtype == "float32" for tensor in (*inputs, out_type))
        compute = plan(attrs, inputs, out_type, vectors_of(target)) if is_float32 else None
        choices = relay.op.OpStrategy()
        if compute is None or not isinstance(
            autotvm.DispatchContext.current, autotvm.FallbackContext
        ):
            with without_own_kernels(target) as plain:
                choices = generic(attrs, inputs, out_type, plain)
        if compute is not None:
            choices.add_implementation(lambda *_: [compute()], _schedule, "nnvm.cpu", _PRIORITY)
        return choices

    generic.register(choose, [OWN_KERNELS])


def _extents(layout: str, tensor: Any) -> dict[str, int]:
    return dict(zip(layout, map(int, tensor.shape), strict=True))


def _axes(axis: type[Forward], attrs: Any, layout: str, tensors: Any, size: Any) -> Any:
    data, result = (_extents(layout, tensor) for tensor in tensors)
    rows = zip("HW", size, attrs.strides, attrs.dilation, attrs.padding, strict=False)
    return [axis(data[letter], result[letter], *map(int, numbers)) for letter, *numbers in rows]


def _convolution(axis: type[Forward]) -> Callable[..., Compute | None]:
    def plan(attrs: Any, inputs: Sequence[Any], out_type: Any, cpu: Any) -> Compute | None:
        layouts = (str(attrs.data_layout), str(attrs.kernel_layout))
        if layouts[0] not in ("NCHW", "NHWC") or len(layouts[1]) != 4:
            return None
        size = pick("HW", **_extents(layouts[1], inputs[1]))
        axes = _axes(axis, attrs, layouts[0], (inputs[0], out_type), size)
        channels = _extents(layouts[0], out_type)["C"]
        return Convolution(inputs, layouts, axes, channels, int(attrs.groups), cpu).compute

    return plan


def _max_pool(attrs: Any, inputs: Sequence[Any], out_type: Any, cpu: Any) -> Compute | None:
    if attrs.layout != "NCHW" or len(out_type.shape) != 4:  # Relay vectorises the other layouts
        return None
    axes = _axes(Forward, attrs, "NCHW", (inputs[0], out_type), attrs.pool_size)
    channels = int(out_type.shape[1])
    return MaxPooling(inputs, ("NCHW", "OIHW"), axes, channels, channels, cpu).compute


def _dense(attrs: Any, inputs: Sequence[Any], out_type: Any, cpu: Any) -> Compute | None:
    data, weight = inputs
    suits = len(data.shape) == 2 and data.shape[0] <= dense.MOST_ROWS and data.shape[1] >= cpu.lanes
    return (lambda: dense.dense(data, weight, cpu)) if suits else None


_offer("nn.conv2d", _convolution(Forward))
_offer("nn.conv2d_transpose", _convolution(Transposed))
_offer("nn.dense", _dense)
_offer("nn.max_pool2d", _max_pool)
