"""MobileNetV2, of Sandler et al., 2018."""

from nnvm_compat.testing.mobilenet_v2 import get_workload

__all__ = ["get_workload"]
