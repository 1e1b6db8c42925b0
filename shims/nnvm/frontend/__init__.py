"""Importers from other frameworks."""

from nnvm.frontend.keras import from_keras

__all__ = ["from_keras"]


def __getattr__(name: str) -> object:
    raise AttributeError(
        f"nnvm.frontend has no {name}: this version has only from_keras. For other frameworks, "
        "load a graph that NNVM saved, or use tvm.relay.frontend"
    )
