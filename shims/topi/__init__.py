"""TOPI under its old top-level name. The import hook serves its submodules."""

from nnvm_compat.restore.forwarding import forward
from nnvm_compat.toolchain import require

forward(__name__, require("tvm.topi"))
