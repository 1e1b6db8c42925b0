"""MXNet symbols, Gluon blocks and saved files as NNVM symbols. MXNet itself is never imported."""

from nnvm_compat.frontends.mxnet.model import from_mxnet

__all__ = ["from_mxnet"]
