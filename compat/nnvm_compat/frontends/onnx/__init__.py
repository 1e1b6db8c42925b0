"""The ONNX importer."""

from nnvm_compat.frontends.onnx.model import from_onnx

__all__ = ["from_onnx"]
