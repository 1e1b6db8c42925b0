"""The MXNet importer."""

from nnvm_compat.frontends.mxnet import from_mxnet

__all__ = ["from_mxnet"]
