"""Importers from other frameworks. Each returns a Symbol and its params."""
