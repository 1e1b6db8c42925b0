"""Bitstreams, of which the model has none."""

from nnvm_compat.vta.limits import refusing

get_bitstream_path = refusing("name a bitstream")
download_bitstream = refusing("download a bitstream")
