"""NNVM's public classes and functions that sit above the compiler. The shims re-export them."""
