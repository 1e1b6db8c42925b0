"""Old names in other packages. All patching is here, in memory, and driven by `table.CHANGES`."""
