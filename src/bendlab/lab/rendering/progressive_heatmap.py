"""Heatmaps that start at a low resolution and are refined in slices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bendlab.engine.deadline import Deadline
from bendlab.engine.numerics import get_pixel_centers, iter_blocks
from bendlab.engine.tasks import Task
from bendlab.engine.types import Window
from bendlab.lab.model.network_cost import estimate_point_cost
from bendlab.lab.rendering.raster import FieldSampler, PixelCodes, PixelFlag, Raster
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.state.time_budgets import (
    COARSE_HEATMAP_SECONDS,
    MAX_EXPORT_HEATMAP_SECONDS,
    MAX_HEATMAP_SECONDS,
    REFINEMENT_STEP_SECONDS,
)

_MIN_RESOLUTION = 4
_MAX_CALIBRATION_RESOLUTION = 64
_MAX_COARSE_RESOLUTION = 256
_MIN_BUDGETED_RESOLUTION = 128
"""`SessionState.max_multiplications` never lowers the resolution below this; the time limit can."""
_MIN_REFINEMENT_FACTOR = 1.3
"""A refinement that stops short of the full resolution must gain at least this factor."""
_MIN_MEASURED_SECONDS = 1e-5
_MAX_SLOWDOWN_FACTOR = 1.15
_LEVEL_MASK = 0xFF


@dataclass
class _HeatmapProgress:
    """The finest raster so far."""

    raster: Raster | None = None


@dataclass
class _SpeedEstimate:
    """The measured sampling speed of networks of one shape."""

    seconds_per_point: float = math.inf

    def get_max_resolution(self, seconds: float) -> int:
        return int(math.sqrt(seconds / self.seconds_per_point))

    def update(self, seconds: float, point_count: int) -> None:
        # One slow frame more likely means a busy machine than a slow network, so the estimate
        # rises gradually.
        measured = max(seconds, _MIN_MEASURED_SECONDS) / point_count
        self.seconds_per_point = min(measured, _MAX_SLOWDOWN_FACTOR * self.seconds_per_point)


class ProgressiveHeatmap:
    """A heatmap whose successive resolutions are chosen from this machine's measured speed.

    Progress is cached, so an edit that does not affect the heatmap does not restart it.

    Args:
        state: The session's state, for its screen, budget and cache.
        cache_key: Identifies this heatmap in the cache.
        sampler: Computes the pixels' codes.
        window: The input window to cover.
    """

    def __init__(
        self, state: SessionState, cache_key: str, sampler: FieldSampler, window: Window
    ) -> None:
        network = sampler.network
        self._sampler = sampler
        self._window = window
        self._is_live = state.is_interactive

        has_explicit_dpi = not state.is_interactive and math.isinf(state.max_multiplications)
        self._max_seconds = MAX_EXPORT_HEATMAP_SECONDS if has_explicit_dpi else MAX_HEATMAP_SECONDS
        if state.scene.view == "depth" and state.scene.depth.rival is not None:
            self._max_seconds /= 2  # The two networks' heatmaps share the time limit.

        budgeted_resolution = max(
            _MIN_BUDGETED_RESOLUTION,
            math.sqrt(state.max_multiplications / estimate_point_cost(network)),
        )
        self._requested_resolution = state.screen.pixel_size
        self._full_resolution = int(min(state.screen.pixel_size, budgeted_resolution))
        self._progress = state.cache.get_or_compute(
            cache_key, (network, window, *sampler.dependencies), _HeatmapProgress
        )
        workload = (network.parameter_count, network.max_width, sampler.scale.title)
        self._speed = state.cache.get_or_compute((cache_key, "speed"), workload, _SpeedEstimate)

    def render_coarse(
        self, seconds: float = COARSE_HEATMAP_SECONDS, max_resolution: int = _MAX_COARSE_RESOLUTION
    ) -> Task[Raster]:
        """Render the first raster, unless one is cached.

        Args:
            seconds: The approximate time to spend.
            max_resolution: The maximum resolution.

        Returns:
            The finest raster so far.
        """
        if self._progress.raster is not None:
            return self._progress.raster

        def get_timed_resolution() -> int:
            return max(_MIN_RESOLUTION, self._speed.get_max_resolution(seconds))

        if math.isinf(self._speed.seconds_per_point):
            # Calibrate twice, because call overhead dominates the smallest raster's time.
            yield from self._render(_MIN_RESOLUTION)
            yield from self._render(min(_MAX_CALIBRATION_RESOLUTION, get_timed_resolution()))
        raster = yield from self._render(
            min(max_resolution, self._full_resolution, get_timed_resolution())
        )
        self._progress.raster = raster
        return raster

    def iter_refinements(self) -> Iterator[Raster | None]:
        """Refine the result of `render_coarse`.

        Yields:
            Finer rasters, up to the screen's resolution, with None between slices of work.
        """
        while self._progress.raster is not None:
            resolution = self._choose_next_resolution(self._progress.raster.resolution)
            if resolution is None:
                return
            self._progress.raster = yield from self._render(resolution)
            yield self._progress.raster

    def _choose_next_resolution(self, current: int) -> int | None:
        """Return the resolution that follows `current`, or None if refinement is finished."""
        if current >= self._full_resolution:
            return None
        final = min(self._full_resolution, self._speed.get_max_resolution(self._max_seconds))
        if final < self._full_resolution and final < _MIN_REFINEMENT_FACTOR * current:
            return None
        intermediate = self._speed.get_max_resolution(REFINEMENT_STEP_SECONDS)
        if not self._is_live or intermediate >= final or 3 * current >= final:
            return final
        return max(intermediate, 2 * current)

    def _render(self, resolution: int) -> Task[Raster]:
        sampler = self._sampler
        pixel_count = resolution * resolution
        codes = np.empty(pixel_count, np.uint16)
        elapsed = 0.0
        for block in iter_blocks(pixel_count, sampler.network.max_width):
            stopwatch = Deadline()
            points = get_pixel_centers(self._window, resolution, resolution, block)
            codes[block] = sampler.sample_codes(points)
            elapsed += stopwatch.elapsed
            yield
        self._speed.update(elapsed, pixel_count)
        labels = None
        if sampler.find_labels is not None:
            labels = sampler.find_labels(codes.reshape(resolution, resolution), self._window)
        return Raster(
            window=self._window,
            resolution=resolution,
            codes=codes,
            scale=sampler.scale,
            flags=self._collect_flags(codes),
            requested_resolution=self._requested_resolution,
            labels=labels,
        )

    def _collect_flags(self, codes: PixelCodes) -> int:
        if self._sampler.scale.palette == "classes":
            # The high bits of a class code are not flags.
            return PixelFlag.UNDEFINED.value if (codes == PixelFlag.UNDEFINED).any() else 0
        return int(np.bitwise_or.reduce(codes)) & ~_LEVEL_MASK
