"""What old code imported from NNVM's foundations."""

from nnvm_compat.errors import NNVMError

__all__ = ["NNVMError", "__version__", "string_types"]

__version__ = "0.8.0"  # as the NNVM in TVM 0.6.1 reported
string_types = str
