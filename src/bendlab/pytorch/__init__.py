"""Bridges to PyTorch, which is an optional extra."""
