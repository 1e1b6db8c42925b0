"""A perceptron with two hidden layers."""

from nnvm_compat.testing.mlp import get_symbol, get_workload

__all__ = ["get_symbol", "get_workload"]
