"""The "Matrices & ANNs" view: one layer's forward and backward pass."""
