"""The Caffe2 importer."""

from nnvm_compat.frontends.caffe2 import from_caffe2

__all__ = ["from_caffe2"]
