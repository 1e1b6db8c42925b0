"""Packing a Relay function for VTA."""

from vta.top import graphpack, util
from vta.top.graphpack import graph_pack

__all__ = ["graph_pack", "graphpack", "util"]
