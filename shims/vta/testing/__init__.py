"""Running a function as if on the simulator."""

from nnvm_compat.vta.environment import run_locally as run
from vta.testing import simulator

__all__ = ["run", "simulator"]
