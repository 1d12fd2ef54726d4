"""`bendlab render`: a scene as a figure or an animation. It needs no display."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
lazy from rich.console import Console
lazy from rich.progress import Progress

from bendlab.api.scene_io import load
from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.engine.validation import as_count
from bendlab.figures.drawing.panel import PlotOptions
from bendlab.figures.drawing.theme import ThemeName, get_theme
from bendlab.figures.plot import FIGURE_SPECS, draw_figure, require_dpi
from bendlab.lab.model.scene import MEASUREMENT_VIEWS, Scene
from bendlab.lab.storage.atomic_write import write_atomically
from bendlab.lab.storage.output_files import check_output_path
lazy from bendlab.figures.animation import encoders, sequences

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
ANIMATION_SUFFIXES = (".gif", ".mp4")
ANIMATION_DPI = {".gif": 130, ".mp4": 200}
MAX_FRAMES = 2_000
MAX_FPS = 50

# Without dates, the same scene gives the same file.
_REPRODUCIBLE_METADATA = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def render(
    file: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    kind: Annotated[list[str] | None, Parameter(negative=())] = None,
    theme: ThemeName = "light",
    dpi: float | None = None,
    legend: bool = True,
    markers: bool = True,
    animate: Literal["scrubber", "beta", "training"] | None = None,
    frames: int = 60,
    fps: float = 20,
    epochs: int | None = None,
) -> None:
    """Draw a scene as a figure or an animation.

    Args:
        file: A scene or a report (.json), a history (.jsonl), or a lesson (.toml).
        output: The file to write: .png, .svg or .pdf for a figure; .gif or .mp4 for an animation.
        kind: A panel to draw, such as heatmap, warp, regions, profile or training. Repeat it for
            more. By default, those of the scene's own view.
        theme: The colours.
        dpi: Dots an inch. By default 300 for a figure, 130 for a GIF and 200 for an MP4. Unless it
            is given, a large network gets a coarser heatmap, to be quick.
        legend: Draw colour bars and keys.
        markers: Draw the vector v, its image, and the matrix’s columns and eigenvectors.
        animate: What moves. By default the scrubber, or the training of a Train scene.
        frames: How many pictures an animation has.
        fps: Pictures a second.
        epochs: The epoch at which an animation of training ends. By default the scene's own, or 200
            more.
    """
    suffix = output.suffix.lower()
    options = PlotOptions(get_theme(theme), legend, markers)
    check_output_path(
        output,
        FIGURE_SUFFIXES + ANIMATION_SUFFIXES,
        is_suffix_required=True,
        name="--output",
        input_paths=[file],
    )
    dpi = None if dpi is None else require_dpi(dpi)
    if suffix in FIGURE_SUFFIXES and (animate is not None or epochs is not None):
        raise InputError(f"Expected a .gif or .mp4 for --animate and --epochs, got {output}.")
    limits.require_at_most(as_count(frames, "--frames", 2), MAX_FRAMES, "frames")
    if not 1 <= fps <= MAX_FPS:
        raise InputError(f"Expected --fps from 1 to {MAX_FPS}, got {fps:g}.")
    scene = load(file)
    # Matplotlib warns of each glyph that no installed font has, again in every frame.
    with warnings.catch_warnings(record=True) as caught:
        if suffix in FIGURE_SUFFIXES:
            figure = draw_figure(scene, kind, options, dpi)
            content = figure.to_bytes(
                suffix[1:], dpi=figure.dpi, metadata=_REPRODUCIBLE_METADATA[suffix]
            )
        else:
            animation = _select_animation(scene, animate, kind, epochs)
            content = _render_animation(
                scene,
                animation,
                suffix=suffix,
                kind=kind,
                options=options,
                dpi=dpi,
                frame_count=frames,
                fps=fps,
                epochs=epochs,
            )
    write_atomically(output, content)
    for warning in dict.fromkeys(str(record.message) for record in caught):
        print(f"bendlab: {warning}", file=sys.stderr)
    print(f"Wrote {output}")


def _select_animation(
    scene: Scene, requested: str | None, kind: list[str] | None, epochs: int | None
) -> str:
    """Return the name of the animation, after checking that the other options suit it."""
    if scene.view in MEASUREMENT_VIEWS:
        raise InputError(
            f"A {scene.view} cannot be animated. Expected --output to end in "
            f"{', '.join(FIGURE_SUFFIXES)}."
        )
    animation = requested or ("training" if scene.view == "train" else "scrubber")
    if epochs is not None and animation != "training":
        raise InputError(
            f"--epochs is for an animation of training, and this is of the {animation}."
        )
    scrubber_panels = FIGURE_SPECS["plane"].panels
    if animation == "scrubber" and not set(kind or ()) <= scrubber_panels.keys():
        raise InputError(
            f"Expected each --kind of a scrubber animation to be one of "
            f"{', '.join(scrubber_panels)}, got {', '.join(kind or ())}."
        )
    return animation


def _render_animation(
    scene: Scene,
    animation: str,
    *,
    suffix: str,
    kind: list[str] | None,
    options: PlotOptions,
    dpi: float | None,
    frame_count: int,
    fps: float,
    epochs: int | None,
) -> bytes:
    if suffix == ".mp4":
        encoders.find_ffmpeg()  # Fails before any frame is drawn.
    with Progress(console=Console(stderr=True)) as bar:
        if animation == "training":
            task = bar.add_task("Training", total=None)

            def update_progress(completed: int, total: int) -> None:
                bar.update(task, completed=completed, total=total)

            frames = sequences.build_training_frames(scene, frame_count, epochs, update_progress)
        elif animation == "scrubber":
            frames = sequences.build_scrubber_frames(scene, frame_count)
        else:
            frames = sequences.build_beta_sweep_frames(scene, frame_count)
        tracked_frames = bar.track(frames, description="Drawing")
        images = encoders.render_frames(tracked_frames, kind, options, dpi, ANIMATION_DPI[suffix])
        if suffix == ".gif":
            return encoders.encode_gif(images, len(frames), fps)
        return encoders.encode_mp4(images, fps)
