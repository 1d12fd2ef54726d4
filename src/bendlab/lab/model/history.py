"""The stored observations of a monitored PyTorch run. They need no PyTorch."""

from bisect import bisect_right
from itertools import pairwise
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import astuple

from bendlab.engine.errors import InputError
from bendlab.lab.model.measurements import Count, Fraction, Magnitude
from bendlab.lab.model.report import ReportData

MAX_STORED_OBSERVATIONS = 1_024
"""The limit for one file. Thinning keeps a history well under it."""

RunId = Annotated[str, Meta(max_length=64)]


class Observation(Struct, frozen=True, kw_only=True, weakref=True):
    """The measurements of one optimizer step.

    Attributes:
        index: Its position among all observations of the run, from 0, before any thinning.
        step: The optimizer step.
        report: What `bl.inspect` measures.
        dormant_fractions: The fraction of units that ReDo's score calls dormant, by site name.
        update_ratios: The norm of the step's update over that of the weights, by parameter name.
            None if it is not finite.
    """

    index: Count
    step: Count
    report: ReportData
    dormant_fractions: dict[str, Fraction] = {}
    update_ratios: dict[str, Magnitude | None] = {}

    def __repr__(self) -> str:
        return f"<Observation of {self.report.model} at step {self.step:,}>"


class HistoryData(Struct, frozen=True):
    """The stored part of a `bendlab.History`.

    Attributes:
        observations: The observations that thinning has kept, in order of step.
        run_id: A random identifier, which tells a grown history from that of another run.
    """

    observations: Annotated[tuple[Observation, ...], Meta(max_length=MAX_STORED_OBSERVATIONS)] = ()
    run_id: RunId = ""

    def __post_init__(self) -> None:
        for previous, observation in pairwise(self.observations):
            require_order(previous, observation)

    def __eq__(self, other: object) -> bool:
        # Unlike the default comparison, this one ignores the subclass.
        return isinstance(other, HistoryData) and astuple(self) == astuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def require_order(previous: Observation, observation: Observation) -> None:
    """Raise `InputError` unless the step and index of `observation` exceed those of `previous`."""
    for name in ("step", "index"):
        low = getattr(previous, name)
        value = getattr(observation, name)
        if value <= low:
            raise InputError(f"Expected an observation's {name} to exceed {low:,}, got {value:,}.")


def find_observation_index(observations: tuple[Observation, ...], step: int | None) -> int:
    """Return the position of the last observation at or before `step`.

    That is the latest one if `step` is None, and the first one if `step` precedes them all.
    """
    if step is None:
        return len(observations) - 1
    return max(0, bisect_right(observations, step, key=lambda item: item.step) - 1)
