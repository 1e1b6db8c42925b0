"""The Core ML importer."""

from nnvm_compat.frontends.coreml import from_coreml

__all__ = ["from_coreml"]
