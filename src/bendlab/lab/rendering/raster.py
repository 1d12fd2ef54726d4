"""Heatmap pixels: each encodes a level on a color scale, and flags."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntFlag
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from bendlab.engine.jacobian_fields import FieldSamples, Quantity, sample_field
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array, Window
from bendlab.lab.formatting.numbers import format_number
from bendlab.lab.model.scene import Point, Scene

PixelCodes = NDArray[np.uint16]
Palette = Literal["size", "area", "value", "classes"]

_QUANTITY_TITLES: dict[Quantity, str] = {
    "gradient": "Gradient magnitude ‖J‖",
    "determinant": "Area change det J",
    "weights": "Weight gradient ‖∂y/∂θ‖",
}
_SLICE_WEIGHTS_TITLE = "‖∂y/∂θ‖ of the slice, not of the model"
_DIFFERENCE_STEPS_PER_WINDOW = 500
_ROUNDING_TOLERANCE = 1e-9
_MIN_SIGNED_TICK_FRACTION = 0.2
"""On a signed scale, ticks nearer to the center than this would overlap its label."""


class PixelFlag(IntFlag):
    """The high bits of a pixel's code. The low byte is the level.

    Attributes:
        VOID: The value is exactly zero.
        UNDEFINED: The value is NaN.
        FLATTENED: The Jacobian has rank 1.
        FOLDED: The determinant is negative.
        DISAGREES: Finite differences disagree with the exact value.
        BELOW: The value is below the color scale.
        ABOVE: The value is above the color scale.
    """

    VOID = 1 << 8
    UNDEFINED = 1 << 9
    FLATTENED = 1 << 10
    FOLDED = 1 << 11
    DISAGREES = 1 << 12
    BELOW = 1 << 13
    ABOVE = 1 << 14


class ColorScale(Struct, frozen=True):
    """A color bar.

    Attributes:
        palette: The name of its colors.
        title: The quantity that it shows.
        ticks: Pairs of a fraction of the bar's length and the label there.
        below: The legend's text for `PixelFlag.BELOW`.
        above: The legend's text for `PixelFlag.ABOVE`.
    """

    palette: Palette
    title: str
    ticks: tuple[tuple[float, str], ...]
    below: str = ""
    above: str = ""


class RegionLabel(Struct, frozen=True):
    """A class name, at a point inside the region where that class is predicted."""

    text: str
    point: Point


class Raster(Struct, frozen=True, eq=False):
    """A square heatmap.

    Attributes:
        window: The input window that it covers.
        resolution: The number of pixels along each axis.
        codes: The pixels (side²,), row by row from the top left.
        scale: The color scale of the pixels' levels.
        flags: The union of the pixels' `PixelFlag`s.
        requested_resolution: The resolution of the screen or figure. A slow network's `resolution`
            is lower.
        labels: The class labels, for a class map whose regions are outlined.
    """

    window: Window
    resolution: int
    codes: PixelCodes
    scale: ColorScale
    flags: int
    requested_resolution: int
    labels: list[RegionLabel] | None = None


@dataclass(frozen=True)
class FieldSampler:
    """Computes a heatmap's pixels.

    Attributes:
        network: The network that is evaluated.
        sample_codes: Maps input points (2, N) to codes (N,).
        scale: The color scale of the codes.
        dependencies: Everything else that the codes depend on, for the cache.
        find_labels: Computes `Raster.labels` from a raster's square array of codes and its window.
    """

    network: Network
    sample_codes: Callable[[Array], PixelCodes]
    scale: ColorScale
    dependencies: tuple[object, ...]
    find_labels: Callable[[PixelCodes, Window], list[RegionLabel]] | None = None


def get_difference_step(scene: Scene) -> float | None:
    """Return the finite-difference step of `scene`, or None if its method is exact.

    The step is about one pixel at any zoom, so that its errors are visible.
    """
    if scene.method != "differences":
        return None
    left, right, bottom, top = scene.window
    return min(right - left, top - bottom) / _DIFFERENCE_STEPS_PER_WINDOW


def get_quantity(scene: Scene, network: Network) -> Quantity:
    """Return `scene.field`, or "gradient" if it is a determinant that `network` does not have."""
    return "gradient" if scene.field == "determinant" and network.outputs != 2 else scene.field


def make_field_sampler(scene: Scene, network: Network) -> FieldSampler:
    """Create the sampler of a scene's field.

    Args:
        scene: Gives the field, the differentiation method and the color scale's limits.
        network: The network to differentiate.

    Returns:
        A sampler on a logarithmic scale.
    """
    quantity = get_quantity(scene, network)
    step = get_difference_step(scene)
    low, high = scene.scale
    log_low = math.log10(low)
    log_high = math.log10(high)
    is_signed = quantity == "determinant"
    prefix = "size " if is_signed else ""
    # A slice's parameters include the plane's embedding, so θ is not the model's own.
    is_slice_weights = quantity == "weights" and bool(scene.samples)
    scale = ColorScale(
        palette="area" if is_signed else "size",
        title=_SLICE_WEIGHTS_TITLE if is_slice_weights else _QUANTITY_TITLES[quantity],
        ticks=_compute_log_ticks(log_low, log_high, is_signed),
        below=f"off scale: {prefix}< {format_number(low)}",
        above=f"off scale: {prefix}> {format_number(high)}",
    )

    def sample_codes(points: Array) -> PixelCodes:
        samples = sample_field(network, points, quantity, step)
        return _encode_samples(samples, log_low, log_high, is_signed)

    return FieldSampler(network, sample_codes, scale, dependencies=(quantity, step, scale))


def _compute_log_ticks(
    log_low: float, log_high: float, is_signed: bool
) -> tuple[tuple[float, str], ...]:
    """Return ticks at powers of ten, or at the scale's limits if it has fewer than two."""
    log_range = log_high - log_low
    max_interval_count = 3 if is_signed else 5
    stride = math.ceil(log_range / max_interval_count)
    highest_decade = math.floor(log_high + _ROUNDING_TOLERANCE)
    lowest_decade = math.ceil(log_low - _ROUNDING_TOLERANCE)
    exponents = sorted(map(float, range(highest_decade, lowest_decade - 1, -stride)))
    if len(exponents) < 2:
        exponents = [log_low, log_high]
    ticks = [
        ((exponent - log_low) / log_range, format_number(10**exponent, 3)) for exponent in exponents
    ]
    if not is_signed:
        return tuple(ticks)
    ticks = [(fraction, label) for fraction, label in ticks if fraction > _MIN_SIGNED_TICK_FRACTION]
    negative_ticks = [(0.5 - fraction / 2, f"−{label}") for fraction, label in reversed(ticks)]
    positive_ticks = [(0.5 + fraction / 2, label) for fraction, label in ticks]
    return (*negative_ticks, (0.5, "≈0"), *positive_ticks)


def make_value_sampler(
    network: Network, low: float, high: float, title: str = "Output y"
) -> FieldSampler:
    """Create the sampler of a network's first output.

    Args:
        network: The network to evaluate.
        low: The value at the lower end of the color scale.
        high: The value at its upper end.
        title: The color bar's title.

    Returns:
        A sampler on a linear scale.
    """

    @ignore_float_errors
    def sample_codes(points: Array) -> PixelCodes:
        fractions = (network.forward(points)[0] - low) / (high - low)
        return quantize_fractions(fractions) | _flag_out_of_range(fractions)

    scale = ColorScale(
        palette="value",
        title=title,
        ticks=tuple(
            (fraction, format_number(low + fraction * (high - low), 3))
            for fraction in (0.0, 0.25, 0.5, 0.75, 1.0)
        ),
        below=f"off scale: < {format_number(low)}",
        above=f"off scale: > {format_number(high)}",
    )
    return FieldSampler(network, sample_codes, scale, dependencies=(low, high, title))


def _flag_out_of_range(fractions: Array) -> PixelCodes:
    """Return `BELOW` or `ABOVE` where `fractions` is outside [0, 1] by more than rounding."""
    below = (fractions < -_ROUNDING_TOLERANCE) * np.uint16(PixelFlag.BELOW)
    above = (fractions > 1 + _ROUNDING_TOLERANCE) * np.uint16(PixelFlag.ABOVE)
    return np.asarray(below | above, np.uint16)


@ignore_float_errors
def quantize_fractions(fractions: Array) -> PixelCodes:
    """Convert positions on a color scale to pixel codes.

    Args:
        fractions: Positions (N,), where 0 and 1 are the ends of the scale.

    Returns:
        Levels (N,) from 1 to 255, with 0 below the scale, and `PixelFlag.UNDEFINED` for NaN.
    """
    codes = (fractions * 254 + 1).clip(0, 255).astype(np.uint16)
    codes[np.isnan(fractions)] = PixelFlag.UNDEFINED
    return codes


@ignore_float_errors
def _encode_samples(
    samples: FieldSamples, log_low: float, log_high: float, is_signed: bool
) -> PixelCodes:
    # The lower bound avoids the slow path that log10 takes for 0, and is below any scale.
    magnitudes = np.maximum(np.abs(samples.values), 1e-300)
    fractions = (np.log10(magnitudes) - log_low) / (log_high - log_low)
    range_flags = _flag_out_of_range(fractions) * ~samples.void
    if is_signed:
        fractions = 0.5 + np.sign(samples.values) * np.maximum(fractions, 0) / 2
    codes: PixelCodes = quantize_fractions(fractions) | range_flags
    for flag, mask in (
        (PixelFlag.VOID, samples.void),
        (PixelFlag.FLATTENED, samples.flattened),
        (PixelFlag.DISAGREES, samples.disagrees),
        (PixelFlag.FOLDED, samples.values < 0),
    ):
        if mask.any():
            codes += mask * np.uint16(flag)
    return codes
