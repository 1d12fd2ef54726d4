"""ReDo's dormancy score (Sokar et al., 2023), which the monitor and the repairs share."""

from bendlab.engine.types import Array, Mask

DORMANCY_THRESHOLD = 0.025
"""The score at or below which the monitor counts a unit as dormant."""


def find_dormant_units(magnitudes: Array, threshold: float = DORMANCY_THRESHOLD) -> Mask:
    """Return the units whose mean magnitude is at most `threshold` times that of their layer.

    Args:
        magnitudes: The mean or the sum of each unit's absolute outputs, shape (units,).
        threshold: The largest dormant score.
    """
    is_dormant: Mask = magnitudes <= threshold * magnitudes.mean()
    return is_dormant
