"""The result of `bl.monitor_training`, with its findings, metrics and file."""

import math
import secrets
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import asdict
lazy from matplotlib.figure import Figure

from bendlab.api.report import Report
from bendlab.engine.errors import InputError
from bendlab.lab.model.history import (
    HistoryData,
    Observation,
    find_observation_index,
    require_order,
)
from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.history.dating import DatedFinding, date_findings, mark_sound_start
from bendlab.lab.reports.history.metrics import compute_observation_metrics
from bendlab.lab.reports.history.text import format_history_text
from bendlab.lab.reports.history.thinning import thin_observations
from bendlab.lab.storage.history_files import HistoryWriter
lazy from bendlab.api.history_html import build_history_html
lazy from bendlab.figures.plot import plot


class _HistoryMethods:
    """The methods that a growing history and a frozen one share."""

    __slots__ = ()
    observations: tuple[Observation, ...]
    run_id: str

    @property
    def findings(self) -> list[DatedFinding]:
        """Each kind of fault or warning once, at its most severe level, in order of `step`."""
        return date_findings(self.observations)

    @property
    def steps(self) -> list[int]:
        """The step of each of `observations`."""
        return [observation.step for observation in self.observations]

    def get_report(self, step: int | None = None) -> Report:
        """Return the report of the last observation at or before `step`; by default the latest.

        Raises:
            InputError: If there is no such observation.
        """
        return Report(**asdict(self._get_observation(step).report))

    def to_metrics(self, step: int | None = None) -> dict[str, float]:
        """Return the finite numbers of one observation, for an experiment tracker.

        Args:
            step: Selects the observation, as in `get_report`.

        Returns:
            The keys of `Report.to_metrics`, "dormant_fraction", "sites/NAME/dormant_fraction" and
            "parameters/NAME/update_ratio".

        Raises:
            InputError: If there is no such observation.
        """
        return compute_observation_metrics(self._get_observation(step))

    def freeze(self) -> FrozenHistory:
        """Return the history as it is now, which later observations do not change."""
        return FrozenHistory(self.observations, self.run_id)

    def plot(self, kind: str | Sequence[str] | None = None, **options: Any) -> Figure:
        """Return the figure of `bl.plot(history, kind, **options)`."""
        return plot(self.freeze(), kind, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the history to `path`, a new `.jsonl` file.

        Raises:
            InputError: If `path` exists, has another suffix or cannot be written.
        """
        HistoryWriter(path, self.freeze())

    def __repr__(self) -> str:
        return format_history_text(self.observations)

    def _repr_html_(self) -> str:
        return build_history_html(self.freeze())

    def _get_observation(self, step: int | None) -> Observation:
        if not self.observations:
            raise InputError("This history has no observations yet.")
        first_step = self.observations[0].step
        if step is not None and step < first_step:
            raise InputError(f"Expected step to be at least {first_step:,}, got {step:,}.")
        return self.observations[find_observation_index(self.observations, step)]


class FrozenHistory(_HistoryMethods, HistoryData, frozen=True):
    """The history that a `Scene` holds. It has the methods of `History`, except `append`."""


class History(_HistoryMethods):
    """The observations of a monitored run. Old ones are thinned, so that its size is bounded.

    Args:
        path: A new `.jsonl` file, to which each observation is written as it is appended.

    Attributes:
        observations: The observations that thinning has kept, in order of step.
        run_id: A random identifier of the run.

    Raises:
        InputError: If `path` exists, has another suffix or cannot be written.
    """

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.observations = ()
        self.run_id = secrets.token_hex(8)
        self._writer = None if path is None else HistoryWriter(path, self.freeze())
        self._has_write_failed = False

    @property
    def path(self) -> Path | None:
        """The absolute path of its file; None if it has none."""
        return self._writer.path if self._writer else None

    def append(
        self,
        step: int,
        report: ReportData,
        *,
        dormant_fractions: Mapping[str, float] | None = None,
        update_ratios: Mapping[str, float | None] | None = None,
    ) -> list[DatedFinding]:
        """Add an observation. If the file cannot be written, warn and retry with the next one.

        Args:
            step: The optimizer step, which is greater than that of the last observation.
            report: The measurements of that step.
            dormant_fractions: The fraction of dormant units, by site name.
            update_ratios: The norm of the update over that of the weights, by parameter name.

        Returns:
            The faults and warnings that begin at `step`, including a warning that becomes a fault.

        Raises:
            InputError: If `step` is negative or does not increase, or a value is out of range.
        """
        previous = self.observations[-1] if self.observations else None
        observation = _create_observation(
            previous.index + 1 if previous else 0,
            step,
            mark_sound_start(report, previous) if previous else report,
            dormant_fractions or {},
            update_ratios or {},
        )
        if previous:
            require_order(previous, observation)
        self.observations = thin_observations([*self.observations, observation])
        self._write_file()
        return [finding for finding in self.findings if finding.step == step]

    def _write_file(self) -> None:
        if self._writer is None:
            return
        try:
            self._writer.write(self.freeze())
        except (OSError, InputError) as error:
            if not self._has_write_failed:
                message = f"Cannot write {self.path}, so the history is only in memory: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            self._has_write_failed = True
        else:
            self._has_write_failed = False


def _create_observation(
    index: int,
    step: int,
    report: ReportData,
    dormant_fractions: Mapping[str, float],
    update_ratios: Mapping[str, float | None],
) -> Observation:
    """Return an observation that a file can hold. A non-finite fraction is left out."""
    if int(step) != step or step < 0:
        raise InputError(f"Expected step to be an integer of at least 0, got {step!r}.")
    fractions = {
        name: float(value) for name, value in dormant_fractions.items() if math.isfinite(value)
    }
    ratios = {
        name: float(value) if value is not None and math.isfinite(value) else None
        for name, value in update_ratios.items()
    }
    if not all(0 <= value <= 1 for value in fractions.values()):
        raise InputError("Expected each of dormant_fractions to be from 0 to 1.")
    if any(value is not None and value < 0 for value in ratios.values()):
        raise InputError("Expected each of update_ratios to be at least 0.")
    return Observation(
        index=index,
        step=int(step),
        report=report,
        dormant_fractions=fractions,
        update_ratios=ratios,
    )
