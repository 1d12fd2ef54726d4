"""Rendering of an animation's frames, and their encoding as GIF or MP4."""

import io
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.backends.backend_agg import FigureCanvasAgg
from numpy.typing import NDArray
from PIL import Image, ImageChops

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.figures.animation.sequences import AnimationFrame
from bendlab.figures.drawing.panel import PlotOptions
from bendlab.figures.layout import compose_figure
from bendlab.figures.plot import bind_panels

HOLD_SECONDS = 0.8
"""How much longer a frame with `is_held` is shown."""
MAX_GIF_PIXELS = 1_000_000_000
"""In all frames together. A GIF is assembled in memory, at one or two bytes a pixel."""

_GIF_COLOR_COUNT = 255
_MEDIAN_CUT_COLOR_COUNT = 170
_CHANNEL_SUM_MATRIX = (1.0, 1.0, 1.0, 0.0)
"""Makes Pillow's conversion to grayscale return R + G + B."""
_H264_OPTIONS = (
    "-vf scale=out_color_matrix=bt709 -colorspace bt709 -color_primaries bt709 "
    "-color_trc iec61966-2-1 -c:v h264 -crf 16 -preset fast -pix_fmt yuv420p -movflags faststart"
)
"""A format that phones, browsers and slide programs all play, with its color space tagged."""
_MAX_LOG_BYTES = 500


class RenderedFrame(NamedTuple):
    """One frame's RGB image, and whether the animation pauses on it."""

    image: Image.Image
    is_held: bool


def render_frames(
    frames: Iterable[AnimationFrame],
    kinds: Sequence[str] | None,
    options: PlotOptions,
    dpi: float | None,
    default_dpi: float,
) -> Iterator[RenderedFrame]:
    """Draw each frame as a figure.

    Args:
        frames: The scenes to draw.
        kinds: The panels to draw. None selects those that the page shows.
        options: The theme and annotations.
        dpi: The resolution that the user chose. If None, each frame's heatmaps have the cost
            budget of a still figure.
        default_dpi: The resolution if `dpi` is None.

    Yields:
        The images. All have the size of the first, rounded up to even numbers for H.264.
    """
    output_size = None
    for frame in frames:
        panels, heading = bind_panels(frame.scene, kinds, dpi, frame.render_frame, default_dpi)
        heading = heading._replace(caption=frame.caption or heading.caption)
        figure = compose_figure(panels, heading, options, dpi or default_dpi, max_caption_lines=1)
        pixels, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
        if output_size is None:
            output_size = (width + width % 2, height + height % 2)
        image = Image.new("RGB", output_size, options.theme.surface)
        image.paste(Image.frombytes("RGBA", (width, height), pixels))
        yield RenderedFrame(image, frame.is_held)


def _quantize_image(image: Image.Image) -> Image.Image:
    """Reduce an RGB image to 255 colors, taking for each pixel the closer of two quantizations.

    Alone, median cut turns a rare blue into teal, and maximum coverage puts bands in a heatmap.
    """
    median_cut = image.quantize(_MEDIAN_CUT_COLOR_COUNT, Image.Quantize.MEDIANCUT)
    max_coverage = image.quantize(
        _GIF_COLOR_COUNT - _MEDIAN_CUT_COLOR_COUNT, Image.Quantize.MAXCOVERAGE
    )
    # (height, width) indices into the two palettes, concatenated.
    indices = np.where(
        _compute_color_errors(median_cut, image) <= _compute_color_errors(max_coverage, image),
        np.asarray(median_cut),
        np.asarray(max_coverage) + _MEDIAN_CUT_COLOR_COUNT,
    )
    palette = bytes(median_cut.getpalette() or []).ljust(3 * _MEDIAN_CUT_COLOR_COUNT, b"\0")
    palette += bytes(max_coverage.getpalette() or [])
    quantized = Image.fromarray(indices)
    quantized.putpalette(palette)
    return quantized


def _compute_color_errors(quantized: Image.Image, original: Image.Image) -> NDArray[np.uint8]:
    difference = ImageChops.difference(quantized.convert("RGB"), original)
    return np.asarray(difference.convert("L", _CHANNEL_SUM_MATRIX))


def encode_gif(frames: Iterable[RenderedFrame], frame_count: int, fps: float) -> bytes:
    """Encode a looping GIF.

    Args:
        frames: The images, all of one size.
        frame_count: The length of `frames`, so that the size limit is checked at the first.
        fps: The frame rate.

    Returns:
        The file's content.

    Raises:
        InputError: If the frames have more than `MAX_GIF_PIXELS` in total.
    """
    images = []
    durations_ms = []
    for image, is_held in frames:
        pixel_count = frame_count * image.width * image.height
        limits.require_at_most(
            pixel_count, MAX_GIF_PIXELS, "pixels in a GIF's frames (an MP4 takes more)"
        )
        images.append(_quantize_image(image))
        seconds = 1 / fps + (HOLD_SECONDS if is_held else 0)
        durations_ms.append(10 * round(100 * seconds))  # A GIF stores hundredths of a second.
    buffer = io.BytesIO()
    images[0].save(buffer, "GIF", append_images=images[1:], duration=durations_ms, loop=0)
    return buffer.getvalue()


def find_ffmpeg() -> str:
    """Return the path of the executable that Matplotlib's `animation.ffmpeg_path` names.

    Raises:
        InputError: If it is not installed.
    """
    executable = shutil.which(str(rcParams["animation.ffmpeg_path"]))
    if executable is None:
        raise InputError("An MP4 needs ffmpeg, which is not on PATH. Install it, or write a .gif.")
    return executable


def encode_mp4(frames: Iterator[RenderedFrame], fps: float) -> bytes:
    """Encode an H.264 video with ffmpeg.

    Args:
        frames: At least one image. All have the same, even width and height.
        fps: The frame rate.

    Returns:
        The file's content.

    Raises:
        InputError: If ffmpeg is missing or fails.
    """
    executable = find_ffmpeg()
    first_frame = next(frames)
    width, height = first_frame.image.size
    input_options = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    held_repeat_count = 1 + round(HOLD_SECONDS * fps)
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as log:
        output_path = Path(directory, "animation.mp4")
        command = [executable, *input_options.split(), *_H264_OPTIONS.split(), str(output_path)]
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as process,
        ):
            assert process.stdin is not None
            for image, is_held in chain([first_frame], frames):
                repeat_count = held_repeat_count if is_held else 1
                process.stdin.writelines([image.tobytes()] * repeat_count)
        if process.wait():
            log.seek(0)
            message = log.read(_MAX_LOG_BYTES).decode(errors="replace").strip()
            raise InputError(f"ffmpeg failed: {message}")
        return output_path.read_bytes()
