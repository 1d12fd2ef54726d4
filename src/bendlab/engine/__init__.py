"""The mathematics of small neural networks, in NumPy.

Inside the engine, points are columns: a batch of N points has the shape (width, N).

A suggested reading order:

1. `layers`: each layer's forward pass and its two modes of differentiation.
2. `network` and `initialization`: layers composed into a map of the plane, with random weights.
3. `formulas`: how an activation's text becomes its value and its derivative.
4. `jacobian_fields`: gradient magnitudes and determinants. `enclosures` and `kinks` handle the
   inputs at which rounding would give a wrong answer.
5. `regions` and `units`: the linear regions of a network, and which of its units are dead.
6. `data` and `training`: datasets and gradient descent.
"""
