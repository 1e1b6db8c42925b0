"""Registers the Relay operator that stands for the 1x1 convolution of a pair of layers."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import relay

from nnvm_compat.ir.graph import POINTWISE
from nnvm_compat.kernels.layers.kernel import WeightSteps
from nnvm_compat.kernels.layers.planar import PlanarConvolution
from nnvm_compat.kernels.link.formulas import extents
from nnvm_compat.kernels.link.schedules import schedule, stand_in
from nnvm_compat.kernels.routines.formula import FLOAT
from nnvm_compat.kernels.routines.window_axes import WindowAxis
from nnvm_compat.ops.registrations import OpPattern


def _result_type(types: Any, _attrs: object) -> Any:
    image, weight = types
    batch, _, rows, columns = image.shape
    return relay.TensorType([batch, weight.shape[0], rows, columns], FLOAT)


def _choose(_attrs: object, inputs: Sequence[Any], out_type: Any, _target: object) -> Any:
    batch, outputs, *image = extents(out_type)
    depth = extents(inputs[0])[1]
    y, x = (WindowAxis(extent, extent) for extent in image)
    steps = WeightSteps(outputs * depth, depth, 1, 1, 1)
    kernel = PlanarConvolution(batch, 1, outputs, depth, y, x, False, steps)
    choices = relay.op.OpStrategy()
    choices.add_implementation(lambda *_: [stand_in(kernel, inputs)], schedule, "nnvm.cpu")
    return choices


relay.op.op.register(POINTWISE)
OPERATOR = relay.op.get(POINTWISE)
OPERATOR.set_num_inputs(2)
OPERATOR.add_type_rel(POINTWISE, _result_type)
relay.op.register_pattern(POINTWISE, OpPattern.INJECTIVE)
_strategy = tvm.target.get_native_generic_func(f"{POINTWISE}_strategy")
_strategy.set_default(_choose)
relay.op.op.register_strategy(POINTWISE, _strategy)
