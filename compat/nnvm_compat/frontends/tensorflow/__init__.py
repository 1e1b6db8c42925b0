"""The TensorFlow importer."""

from nnvm_compat.frontends.tensorflow.model import from_tensorflow

__all__ = ["from_tensorflow"]
