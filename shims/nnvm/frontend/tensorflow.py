"""The TensorFlow importer."""

from nnvm_compat.frontends.tensorflow import from_tensorflow

__all__ = ["from_tensorflow"]
