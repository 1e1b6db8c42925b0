"""The deep Q-network of Mnih et al., 2015."""

from nnvm_compat.testing.dqn import get_symbol, get_workload

__all__ = ["get_symbol", "get_workload"]
