"""ResNet with pre-activation, of He et al., 2016."""

from nnvm_compat.testing.resnet import get_symbol, get_workload, residual_unit, resnet

__all__ = ["get_symbol", "get_workload", "residual_unit", "resnet"]
