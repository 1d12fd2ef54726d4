"""Unit statistics: which units are active, which are silent, and which are provably dead."""

from bendlab.engine.units.activity import (
    ACTIVE_SLOPE,
    LayerResponse,
    get_unit_layers,
    iter_responses,
)
from bendlab.engine.units.signal_propagation import SignalProfile, compute_signal_profile
from bendlab.engine.units.statistics import VERDICTS, LayerHealth, classify_units, units

__all__ = [
    "ACTIVE_SLOPE",
    "VERDICTS",
    "LayerHealth",
    "LayerResponse",
    "SignalProfile",
    "classify_units",
    "compute_signal_profile",
    "get_unit_layers",
    "iter_responses",
    "units",
]
