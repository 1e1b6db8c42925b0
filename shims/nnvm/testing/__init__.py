"""The model zoo and test helpers."""

from nnvm.testing.config import ctx_list
from nnvm.testing.utils import create_workload
from nnvm_compat.restore.forwarding import submodules_on_demand

__all__ = ["create_workload", "ctx_list"]

__getattr__ = submodules_on_demand(__name__)
