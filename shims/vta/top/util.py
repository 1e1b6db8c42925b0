"""Telling the blocked layout from others."""

from nnvm_compat.vta.blocks import is_packed_layout

__all__ = ["is_packed_layout"]
