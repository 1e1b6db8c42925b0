"""The Darknet importer."""

from nnvm_compat.frontends.darknet import from_darknet

__all__ = ["from_darknet"]
