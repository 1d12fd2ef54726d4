"""Sends observations to the user's logger and to the history, and announces new findings."""

import logging
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import asdict

from bendlab.api.history import History
from bendlab.api.report import Report
from bendlab.lab.model.history import Observation
from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.history.dating import DatedFinding
from bendlab.lab.reports.history.metrics import compute_observation_metrics
from bendlab.pytorch.monitoring.measurement import Measurement
from bendlab.pytorch.monitoring.silence import SilenceTracker

type LogFunction = Callable[[dict[str, float], int], object]

_MAX_CONFIRMATION_STEPS = 64
_logger = logging.getLogger("bendlab")


class _PendingObservation(NamedTuple):
    """An observation whose silent units may still need confirmation."""

    step: int
    report: ReportData
    totals: Any
    dormant_fractions: dict[str, float]
    update_ratios: dict[str, float | None]


class Publisher:
    """Logs each observation at once, and stores it when its silent units are settled.

    Trackers reject a step that is older than their latest, so logging cannot wait.

    Args:
        history: Receives the observations.
        log: As in `monitor_training`.
        is_main_process: Whether this process logs and announces.
    """

    def __init__(self, history: History, log: LogFunction | None, is_main_process: bool) -> None:
        self._history = history
        self._log = log if is_main_process else None
        self._is_main_process = is_main_process
        self._silence = SilenceTracker()
        self._pending: deque[_PendingObservation] = deque()
        self._has_log_failed = False
        self._last_step = -1

    @property
    def needs_more_steps(self) -> bool:
        """Whether an observation waits for the samples of the next step."""
        return bool(self._pending)

    def add_observation(
        self, step: int, measurement: Measurement, update_ratios: dict[str, float | None]
    ) -> None:
        """Publish the `measurement` of `step`, unless that step is already published."""
        if step <= self._last_step:
            return
        self._last_step = step
        self._silence.add_report(measurement.report)
        observation = _PendingObservation(
            step=step,
            report=measurement.report,
            totals=self._silence.get_totals(),
            dormant_fractions=measurement.compute_dormant_fractions(),
            update_ratios=update_ratios,
        )
        self._pending.append(observation)
        self._store_settled(step)
        if self._log is not None:
            self._log_observation(self._log, observation)

    def add_confirmation(self, step: int, measurement: Measurement) -> None:
        """Use the `measurement` of `step` only to confirm or refute silent units."""
        self._silence.add_report(measurement.report)
        self._store_settled(step)

    def add_stall(self, step: int, measurement: Measurement) -> None:
        """Publish at once a `measurement` of this rank alone."""
        self.add_observation(step, measurement, {})
        self.flush()
        # The streaks decide which steps are observed, so they must be equal on all ranks.
        self._silence = SilenceTracker()

    def flush(self) -> None:
        """Store every waiting observation, with the units that are confirmed so far."""
        while self._pending:
            self._store_observation(self._pending.popleft())

    def _store_settled(self, step: int) -> None:
        while self._pending:
            oldest = self._pending[0]
            can_wait = step - oldest.step < _MAX_CONFIRMATION_STEPS
            if can_wait and self._silence.needs_more_steps(oldest.report, oldest.totals):
                return
            self._store_observation(self._pending.popleft())

    def _store_observation(self, observation: _PendingObservation) -> None:
        findings = self._history.append(
            observation.step,
            self._silence.confirm_units(observation.report, observation.totals),
            dormant_fractions=observation.dormant_fractions,
            update_ratios=observation.update_ratios,
        )
        if self._is_main_process:
            for finding in findings:
                _logger.warning("%s", _format_announcement(finding))

    def _log_observation(self, log: LogFunction, observation: _PendingObservation) -> None:
        report = self._silence.confirm_units(observation.report, observation.totals)
        metrics = compute_observation_metrics(
            Observation(
                index=0,
                step=observation.step,
                report=report,
                dormant_fractions=observation.dormant_fractions,
                update_ratios=observation.update_ratios,
            )
        )
        try:
            log(metrics, observation.step)
            if hasattr(log, "log_report"):
                log.log_report(Report(**asdict(report)), observation.step)
        except Exception as error:
            if not self._has_log_failed:
                self._has_log_failed = True
                message = f"log raised {error!r} at step {observation.step:,}. Training continues."
                warnings.warn(message, RuntimeWarning, stacklevel=2)


def _format_announcement(finding: DatedFinding) -> str:
    details = " ".join(filter(None, (finding.text, finding.cause, finding.advice)))
    lines = [f"Bendlab: {finding.format_headline()}", f"  {details}"]
    if finding.code:
        lines.append(f"    {finding.code}")
    return "\n".join(lines)
