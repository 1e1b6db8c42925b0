"""The VTA design in use."""

from nnvm_compat.vta.environment import Environment, get_env

__all__ = ["Environment", "get_env"]
