"""The Report view: the result of inspecting a PyTorch model."""
