"""The DCGAN generator of Radford et al., 2015."""

from nnvm_compat.testing.dcgan import deconv2d, deconv2d_bn_relu, get_symbol, get_workload

__all__ = ["deconv2d", "deconv2d_bn_relu", "get_symbol", "get_workload"]
