"""Setting up a board, which the model cannot do."""

from nnvm_compat.vta.limits import refusing

program_fpga = refusing("program an FPGA")
reconfig_runtime = refusing("reconfigure a board's runtime")
