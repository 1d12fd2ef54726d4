"""The jobs that analyze the Depth view's networks, and the state that the view keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bendlab.engine.deadline import Deadline
from bendlab.engine.network import Network, remove_final_softmax
from bendlab.engine.regions import SearchProgress, explain_missing_regions
from bendlab.engine.tasks import Task
from bendlab.engine.types import Window
from bendlab.engine.units import (
    LayerHealth,
    LayerResponse,
    SignalProfile,
    classify_units,
    compute_signal_profile,
)
from bendlab.lab.model.depth_settings import StackConfig
from bendlab.lab.model.network_cost import estimate_point_cost
from bendlab.lab.rendering.cost_model import get_region_limit
from bendlab.lab.rendering.layer_snapshots import LayerSnapshot, compute_layer_snapshots
from bendlab.lab.rendering.region_overlay import RegionOverlay, RegionResult, compute_region_overlay
from bendlab.lab.rendering.unit_thumbnails import (
    UnitRow,
    build_unit_rows,
    compute_point_responses,
    compute_thumbnails,
    generate_sample_points,
)
from bendlab.lab.state.jobs import Job, get_or_start_job
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.state.time_budgets import REGION_LAG_SECONDS

MAX_PROOF_REGIONS = 200_000
"""The most regions searched to prove a unit dead. Past this limit its verdict stays "silent"."""

_COARSE_CONTOUR_RESOLUTION = 40
_CONTOUR_RESOLUTION = 192
# The signal profile subsamples its input, with a stride that grows with the cost of a point.
_POINT_COST_PER_STRIDE = 1_000_000
_MAX_SAMPLE_STRIDE = 64


@dataclass
class _TrailingSearch:
    """The region search that is in progress during a drag, and the last finished overlay."""

    job: Job[RegionResult] | None = None
    job_expiry: Deadline = field(default_factory=lambda: Deadline(0))
    overlay: RegionOverlay | None = None
    overlay_expiry: Deadline = field(default_factory=lambda: Deadline(0))


class DepthViewState:
    """The results that the Depth view shows while newer ones are computed.

    Attributes:
        searches: The trailing search of the scene's network, and of its rival.
        overlays: The overlays of the last frame, one for each network.
        details: The last complete content of the detail panel, one entry for each network.
    """

    def __init__(self) -> None:
        self.searches = (_TrailingSearch(), _TrailingSearch())
        self.overlays: list[RegionOverlay | None] = []
        self.details: list[Any] = []
        self._layout: tuple[int, str] | None = None

    def set_layout(self, network_count: int, detail: str) -> None:
        """Discard `overlays` and `details` if the number of networks or the panel has changed."""
        if self._layout != (network_count, detail):
            self._layout = (network_count, detail)
            self.overlays = [None] * network_count
            self.details = []


class RegionSearch(Job[RegionResult]):
    """The computation of a region overlay.

    Attributes:
        progress: The latest progress of the search.
    """

    def __init__(self, network: Network, window: Window, resolution: int) -> None:
        self.progress = SearchProgress(1, 0.0)
        super().__init__(
            compute_region_overlay(
                network, window, resolution=resolution, on_progress=self._record_progress
            )
        )

    def _record_progress(self, progress: SearchProgress) -> None:
        self.progress = progress


class NetworkAnalysis:
    """Access to the cached jobs and results for one network of the Depth view.

    Args:
        state: The session state, whose cache holds the jobs.
        rival: The configuration of stack B, or None for the scene's own network.

    Attributes:
        state: The session state.
        window: The input window.
        is_rival: Whether the network is stack B.
        config: The configuration that the network was last built from.
        network: The analyzed network.
        region_network: The same without a final softmax, which has no linear regions.
        sample: The input points for unit and signal statistics, shape (2, N).
    """

    def __init__(self, state: SessionState, rival: StackConfig | None = None) -> None:
        scene = state.scene
        self.state = state
        self.window = scene.window
        self.is_rival = rival is not None
        self.config = rival or scene.depth.stack
        self.network = scene.random_draws.get_stack(rival) if rival else scene.network
        self.region_network = remove_final_softmax(self.network)
        self.sample = generate_sample_points(scene.window)

    def get_region_search(self, coarse: bool = False) -> RegionSearch:
        """Return the search for the network's regions, or for its contours if it is not affine.

        Args:
            coarse: Whether to trace contours at a low resolution. Regions are always exact.
        """
        resolution = _CONTOUR_RESOLUTION
        if coarse and not self._has_exact_regions():
            resolution = _COARSE_CONTOUR_RESOLUTION
        return self.state.cache.get_or_compute(
            ("region search", resolution, self.is_rival),
            (self.network, self.window),
            lambda: RegionSearch(self.region_network, self.window, resolution),
        )

    def search_recent_overlay(self, deadline: Deadline) -> Task[RegionOverlay | None]:
        """Search for regions until `deadline`.

        A recent search for an earlier step of a drag runs to completion. If every step restarted
        it, a machine too slow to finish within one step would never show an overlay.

        Args:
            deadline: When to stop searching.

        Returns:
            The latest overlay, or None if it lags by more than `REGION_LAG_SECONDS`.
        """
        search = self.state.view_states.get(DepthViewState).searches[self.is_rival]
        current = self.get_region_search(coarse=True)
        expiry = Deadline(REGION_LAG_SECONDS)
        if search.job is None or current.result or search.job_expiry.expired:
            search.job = current
            search.job_expiry = expiry
        result = yield from search.job.resume(deadline)
        if result is None:
            return None if search.overlay_expiry.expired else search.overlay
        search.job = None
        search.overlay = result.overlay
        search.overlay_expiry = expiry
        return result.overlay

    def get_snapshots_job(self) -> Job[list[LayerSnapshot]]:
        """Return the job that maps the grid through each layer."""
        return self._get_job(
            "layer snapshots", lambda: compute_layer_snapshots(self.network, self.window)
        )

    def get_health_job(self) -> Job[list[LayerHealth]]:
        """Return the job that classifies each layer's units."""

        def classify() -> Task[list[LayerHealth]]:
            result = self.get_region_search().result
            return (
                yield from classify_units(
                    self.region_network,
                    self.sample.T,
                    self.window,
                    limit=get_region_limit(self.network, MAX_PROOF_REGIONS),
                    known_regions=result.regions if result else None,
                )
            )

        return self._get_job("health", classify)

    def get_unit_rows_job(self) -> Job[list[UnitRow]]:
        """Return the job that computes each layer's verdicts, statistics and thumbnails."""

        def compute_rows() -> Task[list[UnitRow]]:
            health = yield from self.get_health_job().resume()
            thumbnails = yield from compute_thumbnails(self.network, self.window)
            return build_unit_rows(health or [], thumbnails)

        return self._get_job("unit rows", compute_rows)

    def get_signal_job(self) -> Job[SignalProfile]:
        """Return the job that measures values and gradients at each depth."""

        def compute_profile() -> Task[SignalProfile]:
            yield
            stride = estimate_point_cost(self.network) // _POINT_COST_PER_STRIDE
            stride = int(np.clip(stride, 1, _MAX_SAMPLE_STRIDE))
            return compute_signal_profile(self.network, self.sample[:, ::stride])

        return self._get_job("signal profile", compute_profile)

    def get_responses_at_v(self) -> list[LayerResponse]:
        """Return each layer's response to the scene's point v."""
        v = self.state.scene.v
        return self.state.cache.get_or_compute(
            ("responses at v", self.is_rival),
            (self.network, v),
            lambda: compute_point_responses(self.network, v),
        )

    def _get_job[T](self, name: str, create_task: Callable[[], Task[T]]) -> Job[T]:
        key = (name, self.is_rival)
        return get_or_start_job(self.state, key, (self.network, self.window), create_task)

    def _has_exact_regions(self) -> bool:
        reason = self.state.cache.get_or_compute(
            ("missing regions", self.is_rival),
            (self.network,),
            lambda: explain_missing_regions(self.region_network),
        )
        return reason is None


def get_analyses(state: SessionState) -> list[NetworkAnalysis]:
    """Return the analysis of the scene's network, followed by that of its rival if it has one."""
    analyses = [NetworkAnalysis(state)]
    if state.scene.depth.rival is not None:
        analyses.append(NetworkAnalysis(state, state.scene.depth.rival))
    return analyses
