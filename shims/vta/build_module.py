"""The context for `relay.build`. Schedules written for the accelerator itself are refused."""

from nnvm_compat.vta.environment import build_config
from nnvm_compat.vta.limits import refusing

__all__ = ["build", "build_config", "lower"]

build = refusing("build a schedule into VTA instructions")
lower = refusing("lower a schedule to VTA instructions")
