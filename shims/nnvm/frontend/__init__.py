"""Importers from other frameworks."""

from nnvm.frontend.keras import from_keras
from nnvm.frontend.mxnet import from_mxnet

__all__ = ["from_keras", "from_mxnet"]


def __getattr__(name: str) -> object:
    raise AttributeError(
        f"nnvm.frontend has no {name}: this version has only from_keras and from_mxnet. "
        "For other frameworks, load a graph that NNVM saved, or use tvm.relay.frontend"
    )
