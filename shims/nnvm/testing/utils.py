"""A network together with random params for it."""

from nnvm_compat.testing.utils import create_workload

__all__ = ["create_workload"]
