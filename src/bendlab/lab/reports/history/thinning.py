"""The choice of observations that keeps a history's size bounded."""

from collections.abc import Sequence

from bendlab.lab.model.history import Observation
from bendlab.lab.reports.history.dating import find_onsets

MAX_SPACED_COUNT = 256
"""The most evenly spaced observations that are kept."""

MIN_SPACED_COUNT = 16
VALUE_BUDGET = 2_000_000
"""The numbers that the evenly spaced reports may hold in total, which limits a large model's."""

_VALUES_PER_SITE = 200
_VALUES_PER_PARAMETER = 20
_RECENT_DIVISOR = 8


def thin_observations(observations: Sequence[Observation]) -> tuple[Observation, ...]:
    """Drop old observations, evenly.

    Args:
        observations: In order of step. They may have been thinned before.

    Returns:
        Those whose index is a multiple of a power of two, the most recent ones, and the two on
        either side of each finding's onset. Dated findings are therefore unchanged.
    """
    if not observations:
        return ()
    latest_index = observations[-1].index
    capacity = _compute_capacity(observations[0])
    stride = 1 << (latest_index // capacity).bit_length()
    if stride == 1:
        return tuple(observations)
    onsets = find_onsets(observations)
    pinned_steps = {step for onset in onsets for step in (onset.step, onset.previous_step)}
    return tuple(
        observation
        for observation in observations
        if observation.index % stride == 0
        or observation.index > latest_index - capacity // _RECENT_DIVISOR
        or observation.step in pinned_steps
    )


def _compute_capacity(observation: Observation) -> int:
    report = observation.report
    value_count = sum(site.units + _VALUES_PER_SITE for site in report.sites)
    value_count += _VALUES_PER_PARAMETER * len(report.parameters)
    return max(MIN_SPACED_COUNT, min(MAX_SPACED_COUNT, VALUE_BUDGET // max(1, value_count)))
