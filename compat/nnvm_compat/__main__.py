"""`python -m nnvm_compat` is the `nnvm-compat` command."""

from nnvm_compat.cli.main import main

main(prog_name="nnvm-compat")
