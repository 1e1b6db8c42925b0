"""A node's attributes, as registered functions see them."""

from nnvm_compat.lowering.registrations import AttrDict

__all__ = ["AttrDict"]
