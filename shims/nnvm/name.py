"""Automatic node names."""

from nnvm_compat.symbols.scopes import NameManager, Prefix

__all__ = ["NameManager", "Prefix"]
