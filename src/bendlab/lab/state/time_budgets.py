"""Every time budget of the lab, in seconds.

Limits on the size of a computation are counts instead; see `rendering.cost_model`.
"""

# The session.
SLICE_SECONDS = 0.012
"""The work done for one reply."""
FIRST_FRAME_SECONDS = 0.1
"""How long an edit waits for its first frame, so that a slow network still follows a drag."""
PUSHED_FRAME_SECONDS = 10.0
"""The same for a scene that Python pushes, whose message must be enough to draw it."""
CHANGE_SECONDS = 0.5
"""How long a request's changes run before its reply. They continue in later requests."""
FIRST_METRIC_SECONDS = 0.15
"""How long the reply to an edit waits for a lesson's metrics."""
METRIC_SECONDS = 0.02
"""The same for any other reply."""

# Heatmaps.
COARSE_HEATMAP_SECONDS = 0.014
"""The first raster after an edit."""
REFINEMENT_STEP_SECONDS = 0.4
"""An intermediate raster on a page."""
MAX_HEATMAP_SECONDS = 3.0
"""Refinement stops before a raster that would take longer than this."""
MAX_EXPORT_HEATMAP_SECONDS = 15.0
"""The same limit for a figure whose resolution the user has chosen."""

# The Depth view.
DEPTH_REGION_SECONDS = 0.05
"""How long the first frame after an edit waits for regions."""
DEPTH_DETAIL_SECONDS = 0.016
"""How long it waits for the detail panel."""
DEPTH_HEATMAP_SECONDS = 0.008
"""The first raster of each network."""
REGION_LAG_SECONDS = 0.5
"""How far the regions may lag behind a drag."""
REGION_PROGRESS_SECONDS = 0.2
"""The interval between progress reports of a region search."""
MIN_TIMING_SECONDS = 0.001
"""The shortest measurement of an activation's speed, since a browser's clock is coarse."""

# The Train view.
TRAIN_FRAME_SECONDS = 0.027
"""The target for training and rendering one frame together."""
MIN_TRAINING_SLICE_SECONDS = 0.008
"""The minimum training time between two frames."""
MAX_TRAINING_SLICE_SECONDS = 0.04
"""The maximum training time between two frames, however slow they are to render."""
MAX_PACING_BACKLOG_SECONDS = 0.1
"""The maximum delay that training at a fixed speed compensates for."""
TRAIN_SURFACE_SECONDS = 0.016
"""The first raster of the prediction."""
TRAIN_GRADIENT_SECONDS = 0.01
"""The first raster of the gradient."""
TRAIN_REGION_SECONDS = 0.06
"""How long a frame waits for regions."""
TRAIN_DETAIL_SECONDS = 0.05
"""How long a frame waits for the diagram or the layer snapshots."""
TRAIN_DETAIL_INTERVAL_SECONDS = 0.09
"""During training, the minimum interval between updates of those and of the loss curves."""
COMPARISON_INTERVAL_SECONDS = 0.1
"""The interval between updates of a comparison's results."""
