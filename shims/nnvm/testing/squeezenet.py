"""SqueezeNet, of Iandola et al., 2016."""

from nnvm_compat.testing.squeezenet import get_symbol, get_workload

__all__ = ["get_symbol", "get_workload"]
