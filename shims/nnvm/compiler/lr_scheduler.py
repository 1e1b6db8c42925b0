"""Learning rate schedules."""

from nnvm_compat.api.lr_scheduler import FactorScheduler, LRScheduler

__all__ = ["FactorScheduler", "LRScheduler"]
