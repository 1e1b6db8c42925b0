"""Attributes for every node made in a `with` block."""

from nnvm_compat.symbols.scopes import AttrScope

__all__ = ["AttrScope"]
