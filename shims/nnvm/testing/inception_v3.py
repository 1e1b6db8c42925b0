"""Inception v3, of Szegedy et al., 2015."""

from nnvm_compat.testing.inception_v3 import (
    Conv,
    Inception7A,
    Inception7B,
    Inception7C,
    Inception7D,
    Inception7E,
    Pooling,
    get_symbol,
    get_workload,
)

__all__ = [
    "Conv",
    "Inception7A",
    "Inception7B",
    "Inception7C",
    "Inception7D",
    "Inception7E",
    "Pooling",
    "get_symbol",
    "get_workload",
]
