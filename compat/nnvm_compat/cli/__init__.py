"""The `nnvm-compat` command."""
