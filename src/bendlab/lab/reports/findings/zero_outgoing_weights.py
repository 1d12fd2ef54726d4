"""Recognizes a gradient that is small because active units have zero outgoing weights."""

from itertools import pairwise

from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.model.report import Site
from bendlab.lab.reports.findings.causes import Remedy

_MAX_REACHED_FRACTION = 0.2
"""Below the 0.25 of active values that 2×2 max pooling leaves with a nonzero gradient."""
_MIN_ACTIVE_FRACTION = 0.25
_MAX_STEP_RATIO = 0.1
"""A site's gradient norm over the next site's. A gradual loss with depth has larger ratios."""


def explain_zero_outgoing_weights(sites: list[Site], min_ratio: float) -> Remedy | None:
    """Return the remedy if sites with mostly zero gradients account for a vanishing gradient.

    Args:
        sites: The sites with a positive gradient norm, in call order.
        min_ratio: The lower bound on the first gradient norm over the last, without those sites.

    Returns:
        The remedy, which keeps the weights; None if the gradient also vanishes elsewhere.
    """
    remaining_ratio = 1.0
    sparse_sites = []
    for site, next_site in pairwise(sites):
        step_ratio = (site.gradient_norm or 1) / (next_site.gradient_norm or 1)
        if step_ratio < _MAX_STEP_RATIO and _has_sparse_gradient(site):
            sparse_sites.append(site)
        else:
            remaining_ratio *= step_ratio
    if not sparse_sites or remaining_ratio < min_ratio:
        return None
    site = sparse_sites[-1]
    return Remedy(
        cause=f"At site “{site.name}”, {format_percent(site.active)} of the values are active, but "
        f"only {format_percent(_compute_nonzero_fraction(site))} get a nonzero gradient. The usual "
        "cause is zero outgoing weights, as after bl.reinitialize_units.",
        advice="Keep the weights. Train for a few steps, which makes zero weights nonzero, and "
        "inspect again.",
    )


def _has_sparse_gradient(site: Site) -> bool:
    """Return whether most active values of `site` get a gradient of exactly zero."""
    is_active = site.active >= _MIN_ACTIVE_FRACTION
    return is_active and _compute_nonzero_fraction(site) < _MAX_REACHED_FRACTION * site.active


def _compute_nonzero_fraction(site: Site) -> float:
    """Return the fraction of the sampled gradients that are not zero; 1 without a histogram."""
    histogram = site.gradient_histogram
    if histogram is None or not histogram.zero_count:
        return 1.0
    nonzero_count = sum(histogram.counts)
    return nonzero_count / (nonzero_count + histogram.zero_count)
