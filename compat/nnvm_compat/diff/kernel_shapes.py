"""What the shapes around a kernel say about it: which inputs are weights, and a layer's size."""

import math
from typing import Any, NamedTuple

from nnvm_compat.diff import kernel_names, vocabulary
from nnvm_compat.diff.model import VARIABLE, Step
from nnvm_compat.ir.shapes import Shape

_ARITHMETIC = vocabulary.NORMALISING | {"prelu"}
_MOST_INPUTS_TRIED = 32


class Layer(NamedTuple):
    """The convolution or dense layer in a kernel: the positions of its inputs, and its size."""

    data: int
    weight: int
    attrs: dict[str, Any]


def spelt_operators(kernel: Step) -> list[str]:
    return [token.op for token in kernel_names.parse(kernel.node.op).tokens]


def operators(kernel: Step) -> list[str]:
    return list(map(vocabulary.as_compiled, spelt_operators(kernel)))


def unblocked(shape: Shape) -> Shape:
    """NCHWc as NCHW."""
    return (shape[0], shape[1] * shape[4], *shape[2:4]) if len(shape) == 5 else shape


def layer_of(kernel: Step) -> Layer | None:
    op = next((op for op in operators(kernel) if op in vocabulary.WEIGHTED), None)
    shapes = kernel.attrs["input_shapes"][:_MOST_INPUTS_TRIED]
    if op is None or len(shapes) < 2:
        return None
    # A weight follows its data, but other operands of the kernel may come before both.
    positions = sorted(range(1, len(shapes)), key=lambda i: kernel.inputs[i].step.op != VARIABLE)
    for position in positions:
        for data in (position - 1, 0):
            attrs = _size(op, kernel.node.op, shapes[data], shapes[position], kernel.shape or ())
            if attrs:
                return Layer(data, position, attrs)
    return Layer(positions[0] - 1, positions[0], {})


def _size(op: str, func_name: str, data: Shape, weight: Shape, out: Shape) -> dict[str, Any]:
    """Nothing where the shapes cannot be this operator's."""
    if not (data and weight and out and all(weight)):
        return {}
    if op == "dense":
        # A matmul's weight may be either way round.
        fits = len(weight) in (2, 3) and weight[1] == data[-1] and "matmul" not in func_name
        return {"units": out[-1]} if fits and math.prod(weight) // weight[1] == out[-1] else {}
    if "2d" not in op or not len(data) == len(out) in (4, 5) or len(weight) < 4:
        return {}
    blocked, data, out = len(out) == 5, unblocked(data), unblocked(out)
    if "winograd" in func_name or "gemm" in func_name:  # the weight no longer shows the kernel
        plain = weight[0] == weight[1] and weight[2:] in ((out[1], data[1]), (data[1], out[1]))
        return {"channels": out[1]} if blocked or plain else {}
    if len(weight) == 6:
        weight = (weight[0] * weight[5], weight[1] * weight[4], *weight[2:4])
    elif len(weight) == 5:  # as for Arm, with only the output channels in blocks
        weight = (weight[0] * weight[4], *weight[1:4])
    if len(weight) != 4:
        return {}
    if op == "conv2d_transpose":
        fits = weight[0] == data[1] and out[1] % weight[1] == 0
        return _convolution(out[1], weight[2:], out[1] // weight[1]) if fits else {}
    if weight[0] == out[1] and data[1] % weight[1] == 0:
        found = _convolution(out[1], weight[2:], data[1] // weight[1])
        # A square image with as many channels as rows can also be read as NHWC.
        return {} if weight[2:] == (data[3], out[3]) and weight[3] > 3 else found
    if weight[2:] == (data[3], out[3]):
        return _convolution(out[3], weight[:2], 1)
    return {}


def _convolution(channels: int, kernel_size: Shape, groups: int) -> dict[str, Any]:
    return {"channels": channels, "kernel_size": kernel_size, "groups": groups}


def weight_positions(kernel: Step) -> set[int]:
    """The inputs that are a layer's weight, or one number for each channel."""
    ops, out, shapes = operators(kernel), kernel.shape or (), kernel.attrs["input_shapes"]
    layer, found = layer_of(kernel), set[int]()
    if layer or not _ARITHMETIC.isdisjoint(ops) or kernel_names.parse(kernel.node.op).cut_short:
        widest = max(map(len, shapes), default=0)
        largest = max((math.prod(shape) for shape in shapes if len(shape) == widest), default=0)
        if layer:
            widest, largest = len(out), math.prod(out)
        for position, shape in enumerate(shapes):
            extents = sum(extent != 1 for extent in shape)
            per_channel = extents <= 1 + (widest == 5) and math.prod(shape) < largest
            if len(shape) < widest or (per_channel and "concatenate" not in ops):
                found.add(position)
    return (found | {layer.weight}) - {layer.data} if layer else found
