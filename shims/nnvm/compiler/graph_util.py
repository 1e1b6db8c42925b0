"""Inference, comparison and gradients of whole graphs."""

from nnvm_compat.api.graph_util import (
    check_graph_equal,
    get_gradient_graph,
    gradients,
    infer_dtype,
    infer_shape,
)

__all__ = ["check_graph_equal", "get_gradient_graph", "gradients", "infer_dtype", "infer_shape"]
