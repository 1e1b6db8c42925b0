"""The source of `relay_helpers.py`. `bundle` copies what a port needs; nothing imports it."""
