"""The rewrite into the blocked layout."""

from nnvm_compat.vta.packing import graph_pack, run_opt_pass

__all__ = ["graph_pack", "run_opt_pass"]
