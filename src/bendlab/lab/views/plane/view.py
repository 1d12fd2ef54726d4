"""The Plane view: a heatmap over the input, and the warped grid in the output."""

from bendlab.lab.rendering.displayed_map import fit_sample_window
from bendlab.lab.rendering.plane_frame import PlaneFrame, probe_displayed_map, render_plane_frames
from bendlab.lab.views.base import View
from bendlab.lab.views.map_metrics import MAP_METRICS
from bendlab.lab.views.plane.actions import ACTIONS
from bendlab.lab.views.plane.fields import FIELDS
from bendlab.lab.views.workspaces import initialize_plane_workspace

VIEW = View(
    name="plane",
    frame_type=PlaneFrame,
    render=render_plane_frames,
    workspace="plane",
    initialize_workspace=initialize_plane_workspace,
    get_default_window=fit_sample_window,
    fields=FIELDS,
    actions=ACTIONS,
    metrics=MAP_METRICS,
    probe=probe_displayed_map,
)
