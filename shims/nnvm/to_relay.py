"""Conversion to a Relay function."""

from nnvm_compat.api.to_relay import to_relay

__all__ = ["to_relay"]
