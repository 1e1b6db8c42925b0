"""MobileNet, of Howard et al., 2017."""

from nnvm_compat.testing.mobilenet import conv_block, get_workload, mobile_net, separable_conv_block

__all__ = ["conv_block", "get_workload", "mobile_net", "separable_conv_block"]
