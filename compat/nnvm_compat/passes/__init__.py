"""NNVM's graph passes. Each takes a graph and returns another, leaving its argument as it was."""
