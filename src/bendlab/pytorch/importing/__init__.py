"""Conversion of a PyTorch module to a network."""
