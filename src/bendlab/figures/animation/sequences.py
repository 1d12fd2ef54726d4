"""The frames of each kind of animation: the scrubber, a sweep of β, and a training run."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from bendlab.engine.errors import InputError
from bendlab.engine.layers import BaseLayer, Layer, Residual
from bendlab.engine.layers.interpolation import InterpolatedLayer
from bendlab.engine.network import Network, require_dense_layers
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.training import Run
from bendlab.engine.types import Window
from bendlab.figures.plot import FrameRenderer
from bendlab.figures.runs import render_run_frame
from bendlab.figures.views.plane import format_remarks, format_scrubber_position
from bendlab.lab.formatting.numbers import format_number, format_percent
from bendlab.lab.formatting.tex import typeset_network
from bendlab.lab.model.prepared_dataset import get_prepared_dataset
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.grid_warp import fit_output_window
from bendlab.lab.rendering.single_layer import match_single_layer
from bendlab.lab.state.session_state import Screen
from bendlab.lab.views.registry import render_final_frame
from bendlab.lab.views.train.cost_limits import estimate_training_seconds, require_training_budget
from bendlab.lab.views.train.replay import estimate_replay_seconds, replay_run
from bendlab.lab.views.train.run_storage import start_run

BETA_RANGE = (0.1, 20.0)
"""The range of the page's β slider."""
DEFAULT_EPOCHS = 200

type ProgressCallback = Callable[[int, int], object]
"""Receives the number of completed epochs, and the total."""


class AnimationFrame(NamedTuple):
    """One frame of an animation, before it is drawn.

    Attributes:
        scene: The scene to draw.
        caption: Replaces the view's own caption.
        is_held: Whether the animation pauses on this frame.
        render_frame: Computes the view's frame for `scene`.
    """

    scene: Scene
    caption: str | None = None
    is_held: bool = False
    render_frame: FrameRenderer = render_final_frame


def _sample_smoothstep(count: int) -> list[float]:
    """Return `count` values from 0 to 1, closer together at both ends."""
    t = np.linspace(0, 1, count)
    return list(map(float, t * t * (3 - 2 * t)))


def _fit_shared_output_window(scenes: list[Scene]) -> Window | None:
    """Return the first scene's output window if it has one, or else one around all the outputs."""
    if scenes[0].output_window is not None or scenes[0].network.outputs < 2:
        return scenes[0].output_window
    plane_scenes = (scene.replace(view="plane", overlay=False) for scene in scenes)
    # One row (left, right, bottom, top) for each scene.
    windows = np.array(
        [render_final_frame(scene, Screen(16)).warp.window for scene in plane_scenes]
    )
    corners = np.stack([windows[:, :2].ravel(), windows[:, 2:].ravel()])
    left, right, bottom, top = fit_output_window(corners)
    # Each window already had a margin, so the one that this fit added is removed.
    margin = (right - left) / 22
    return left + margin, right - margin, bottom + margin, top - margin


def build_scrubber_frames(scene: Scene, frame_count: int) -> list[AnimationFrame]:
    """Animate the plane from the identity to the network's map.

    Args:
        scene: The scene. A single layer pauses at its linear map on the way.
        frame_count: The number of frames, at least 2.

    Returns:
        Frames of the Plane view, which share one output window.

    Raises:
        InputError: If the network is not a single layer and does not have 2 outputs.
    """
    scene = scene.replace(view="plane")
    if match_single_layer(scene.network):
        return _build_layer_scrubber_frames(scene, frame_count)
    return _build_interpolation_frames(scene, frame_count)


def _build_layer_scrubber_frames(scene: Scene, frame_count: int) -> list[AnimationFrame]:
    """Move `progress` from 0 (the identity) through 1 (the linear map) to 2 (the whole map)."""
    window = _fit_shared_output_window([scene.replace(progress=0), scene.replace(progress=2)])
    scene = scene.replace(output_window=window)
    positions = _sample_smoothstep((frame_count + 1) // 2) if frame_count > 2 else [0.0]
    second_stage = _sample_smoothstep(frame_count - len(positions) + 1)[1:]
    positions += [1 + fraction for fraction in second_stage]
    return [
        AnimationFrame(
            scene.replace(progress=position),
            caption=format_remarks(scene, format_scrubber_position(position)),
            is_held=position in (0, 1, 2),
        )
        for position in positions
    ]


def _build_interpolation_frames(scene: Scene, frame_count: int) -> list[AnimationFrame]:
    network = scene.network
    if network.outputs != 2:
        raise InputError(
            f"The scrubber moves the plane onto its image, which needs 2 outputs, and this "
            f"network has {network.outputs:,}. Save a still picture, or animate beta or training."
        )
    identity = Network([Layer(np.eye(2))])
    window = _fit_shared_output_window([scene, scene.replace(network=identity)])
    scene = scene.replace(output_window=window)
    formula = typeset_network(network)

    def interpolate_network(fraction: float) -> Network:
        if fraction >= 1:
            return network
        return Network([InterpolatedLayer(identity, network, fraction)])

    def render_frame(scene: Scene, screen: Screen, budget: float) -> Any:
        """Render an interpolated map under the formula of the whole network."""
        return replace(render_final_frame(scene, screen, budget), formula=formula)

    return [
        AnimationFrame(
            scene.replace(network=interpolate_network(fraction)),
            caption=f"Identity → whole map: {format_percent(fraction, 0)}",
            is_held=fraction in (0, 1),
            render_frame=render_frame,
        )
        for fraction in _sample_smoothstep(frame_count)
    ]


def _replace_beta(layers: Iterable[BaseLayer], beta: float) -> Iterator[BaseLayer]:
    for layer in layers:
        if isinstance(layer, Residual):
            yield Residual(_replace_beta(layer.layers, beta))
        elif _uses_beta(layer):
            arguments: dict[str, Any] = {**vars(layer), "beta": beta}
            yield Layer(**arguments)
        else:
            yield layer


def _uses_beta(layer: BaseLayer) -> bool:
    return isinstance(layer, Layer) and layer.activation == "silu"


def build_beta_sweep_frames(scene: Scene, frame_count: int) -> list[AnimationFrame]:
    """Animate β geometrically over `BETA_RANGE`, in every SiLU or SwiGLU layer.

    Args:
        scene: The scene. Views other than Backprop and Depth are drawn as the Plane view.
        frame_count: The number of frames, at least 2.

    Returns:
        The frames, which share one output window.

    Raises:
        InputError: If no layer uses β.
    """
    network = scene.network
    if not any(map(_uses_beta, network.iter_leaves())):
        raise InputError("Only SwiGLU and SiLU read β, and this network has neither.")
    require_dense_layers(network, "Animating β")
    betas = np.geomspace(*BETA_RANGE, frame_count).tolist()
    view = scene.view if scene.view in ("backprop", "depth") else "plane"
    scene = scene.replace(view=view, progress=2, depth=replace(scene.depth, rival=None))
    scenes = [scene.replace(network=Network(_replace_beta(network.layers, beta))) for beta in betas]
    window = _fit_shared_output_window([scenes[0], scenes[frame_count // 2], scenes[-1]])
    return [
        AnimationFrame(
            frame_scene.replace(output_window=window),
            caption=f"β = {format_number(beta, 2)}",
            is_held=beta in BETA_RANGE,
        )
        for frame_scene, beta in zip(scenes, betas, strict=True)
    ]


def _choose_last_epoch(scene: Scene) -> int:
    """Return the default end of a training animation, or raise if it exceeds the time budget."""
    last_epoch = max(scene.epoch, scene.training.until) or DEFAULT_EPOCHS
    dataset = get_prepared_dataset(scene)
    seconds = estimate_replay_seconds(scene, scene.epoch)
    seconds += estimate_training_seconds(
        dataset, scene.network, scene.training.batch_size, last_epoch - scene.epoch
    )
    advice = f"Pass --epochs {last_epoch} to wait for it."
    require_training_budget(seconds, f"Training to epoch {last_epoch:,}", advice)
    return last_epoch


def _train_to_epoch(scene: Scene, last_epoch: int, on_progress: ProgressCallback) -> Run:
    """Replay the scene's run if possible, and truncate or extend it to `last_epoch`."""

    def report_progress(run: Run) -> None:
        on_progress(run.epochs, max(last_epoch, scene.epoch))

    run = None
    if scene.epoch:
        run = run_to_completion(replay_run(scene, scene.epoch, report_progress))
    if run is None:
        if scene.epoch and last_epoch <= scene.epoch:
            raise InputError(
                f"The weights before epoch {scene.epoch:,} cannot be reproduced here: the run was "
                "edited, or trained on another machine. To animate further training from there, "
                f"pass --epochs above {scene.epoch:,}."
            )
        run = run_to_completion(start_run(scene))
    if last_epoch <= 0:
        raise InputError(f"Expected --epochs above 0, got {last_epoch:,}.")
    if last_epoch < run.epochs:
        return run.branch(last_epoch)
    settings = scene.training.get_hyperparameters()
    if last_epoch > run.epochs and settings != run.settings and not run.diverged:
        run = run.branch(**vars(settings))
    return run.advance(last_epoch - run.epochs, report_progress)


def build_training_frames(
    scene: Scene, frame_count: int, last_epoch: int | None, on_progress: ProgressCallback
) -> list[AnimationFrame]:
    """Animate the run that produced the scene's network, or the one that Play would start.

    Args:
        scene: A Train scene.
        frame_count: The maximum number of frames. No epoch is shown twice.
        last_epoch: The epoch to stop at. By default, the later of `scene.epoch` and
            `training.until`, or `DEFAULT_EPOCHS` if both are 0.
        on_progress: Called after each epoch of training.

    Returns:
        The frames. If the run cannot be reproduced, they start at `scene.epoch`.

    Raises:
        InputError: If `scene` is of another view, if the run cannot be reproduced and no later
            epoch is requested, or if `last_epoch` is None and training exceeds the time budget.
    """
    if scene.view != "train":
        raise InputError(
            f"Expected a scene of the Train view, got one of the {scene.view} view. "
            "Save one there, or make one with `bendlab train`."
        )
    if last_epoch is None:
        last_epoch = _choose_last_epoch(scene)
    run = _train_to_epoch(scene, last_epoch, on_progress)
    # Most of the change comes early, so the epochs are spaced quadratically.
    fractions = np.linspace(0, 1, frame_count) ** 2
    epochs = np.unique((run.first_epoch + fractions * (run.epochs - run.first_epoch)).round())
    detail = "network" if scene.training.detail == "race" else scene.training.detail
    settings = replace(scene.training, until=0, detail=detail)
    base_scene = scene.replace(training_history=None, training=settings)
    return [
        AnimationFrame(
            base_scene.replace(network=run.at(epoch), epoch=epoch),
            is_held=epoch in (run.first_epoch, run.epochs),
            render_frame=partial(render_run_frame, run, epoch),
        )
        for epoch in map(int, epochs)
    ]
