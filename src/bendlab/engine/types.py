"""Aliases for the array types that the engine uses."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Window = tuple[float, float, float, float]
"""A rectangle in the plane: (xmin, xmax, ymin, ymax)."""
