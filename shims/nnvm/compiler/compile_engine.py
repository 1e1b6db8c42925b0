"""The fused groups that builds compiled."""

from nnvm_compat.api.engine import Engine, GraphKey, engine, graph_key
from nnvm_compat.compiler.kernel_cache import GraphCacheEntry, GraphFunc

__all__ = ["Engine", "GraphCacheEntry", "GraphFunc", "GraphKey", "engine", "graph_key"]
