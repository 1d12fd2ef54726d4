"""Conversion of a network to a PyTorch module."""
