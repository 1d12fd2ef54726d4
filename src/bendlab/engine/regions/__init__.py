"""The exact linear regions of a piecewise-linear network.

A ReLU network is affine wherever no unit changes its linear piece. The first layer's units change
piece along lines, which split the window into convex polygons. On each polygon the second layer's
preactivations are affine, so its units split that polygon along lines again, and so on.

Suggested reading order: `search`, `operations`, `affine_maps`, `splitting`, `polygons`,
`cut_tree`, `collector`, `result`. `exact_search` repeats the algorithm in integer arithmetic.
"""

from bendlab.engine.regions.operations import explain_missing_regions
from bendlab.engine.regions.result import Regions
from bendlab.engine.regions.search import (
    RegionsTooFineError,
    SearchProgress,
    TooManyRegionsError,
    regions,
    search_regions,
)

__all__ = [
    "Regions",
    "RegionsTooFineError",
    "SearchProgress",
    "TooManyRegionsError",
    "explain_missing_regions",
    "regions",
    "search_regions",
]
