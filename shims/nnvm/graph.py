"""Graphs, and their JSON."""

from nnvm_compat.api.graph import Graph, GraphIndex, create, load_json
from nnvm_compat.symbols.symbol import Symbol, Variable

__all__ = ["Graph", "GraphIndex", "Symbol", "Variable", "create", "load_json"]
