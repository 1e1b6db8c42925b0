"""Keras 2 and 3 models, read through `get_config` and `get_weights` only."""

from nnvm_compat.frontends.keras.model import from_keras

__all__ = ["from_keras"]
