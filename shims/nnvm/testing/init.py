"""First values for a network's params, chosen by the ending of each name."""

from nnvm_compat.testing.init import Initializer, Xavier

__all__ = ["Initializer", "Xavier"]
