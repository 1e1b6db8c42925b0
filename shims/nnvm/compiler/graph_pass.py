"""Empty in NNVM too. Passes are applied by name, with `Graph.apply`."""
