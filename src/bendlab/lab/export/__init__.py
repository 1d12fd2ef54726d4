"""Export of a network as PyTorch source code."""
