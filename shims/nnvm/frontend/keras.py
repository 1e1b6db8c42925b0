"""The Keras importer."""

from nnvm_compat.frontends.keras import from_keras

__all__ = ["from_keras"]
