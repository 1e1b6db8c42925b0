"""Optimisers."""

from nnvm_compat.api.optimizer import SGD, Adam, Optimizer

__all__ = ["SGD", "Adam", "Optimizer"]
