"""Initializes a PyTorch model's weights, and reinitializes or prunes its silent units.

`inspect` decides which units are silent. `UnitTracer` runs in the same forward pass, and builds a
`UnitGraph` of the weights that produce and consume each unit. `ModelRunner` measures layers for
calibration, and compares the outputs before and after a repair.
"""

from bendlab.pytorch.repair.initialization import initialize_weights
from bendlab.pytorch.repair.pruning import prune_units
from bendlab.pytorch.repair.reinitialization import reinitialize_units

__all__ = ["initialize_weights", "prune_units", "reinitialize_units"]
