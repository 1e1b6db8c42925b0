"""Composing graphs: Symbol, the operator functions, and the scopes that name and tag nodes."""
