"""SHIM: the whole file."""
