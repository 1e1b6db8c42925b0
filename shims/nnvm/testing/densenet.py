"""DenseNet, of Huang et al., 2016."""

from nnvm_compat.testing.densenet import get_workload

__all__ = ["get_workload"]
