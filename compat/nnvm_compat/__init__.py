"""The NNVM API on TVM 0.19 Relay. Scripts import `nnvm`; this package implements it."""

# The start-up hook imports this package in every Python process, so it must stay this light.
from nnvm_compat.errors import NNVMError

__all__ = ["NNVMError", "__version__", "set_era"]

__version__ = "0.1.0"


def set_era(era: int) -> None:
    """Select an operator set: 2016, or 2019 for NNVM 0.4 to 0.6, which is the default."""
    from nnvm_compat.ops import OPERATORS

    OPERATORS.set_era(era)
