"""Leaving NNVM: finding its uses, and turning source code and saved models into plain Relay."""
