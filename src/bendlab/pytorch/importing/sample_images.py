"""Thumbnails of the samples that are images."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.types import Array
from bendlab.lab.model.block import MAX_IMAGE_SIZE, SampleImage

_CHANNEL_COUNTS = (1, 3)
_MIN_IMAGE_SIZE = 4
"""Samples with a shorter side are not taken for images, unless `image_shape` says so."""


def create_sample_images(
    samples: Array, image_shape: Sequence[int] | None
) -> list[SampleImage | None]:
    """Create the thumbnail of each sample.

    Args:
        samples: Shape (samples, ...). They are images if each is (height, width), with or without
            an axis of 1 or 3 channels before or after.
        image_shape: The shape of one image, for samples that were flattened. With (), there are
            no thumbnails.

    Returns:
        A thumbnail for each sample, or None for each if they are not images. All have one scale,
        from their lowest value as black to their highest as white.

    Raises:
        InputError: If `image_shape` is not the shape of an image of a sample's size.
    """
    if image_shape is not None and not _is_shape(image_shape):
        raise InputError(f"Expected image_shape such as (28, 28), got {format_value(image_shape)}.")
    images = None
    if image_shape is None:
        images = _move_channels_first(samples, _MIN_IMAGE_SIZE)
    elif image_shape:
        value_count = math.prod(samples.shape[1:])
        if math.prod(image_shape) == value_count:
            images = _move_channels_first(samples.reshape(-1, *image_shape), min_size=1)
        if images is None:
            raise InputError(
                "Expected image_shape as (height, width), with 1 or 3 channels before or after, "
                f"for samples of {value_count:,} values, got {tuple(image_shape)}."
            )
    if images is None or not len(images):
        return [None] * len(samples)

    images = (images - images.min()) / (np.ptp(images) or 1.0)
    scale = min(1.0, MAX_IMAGE_SIZE / max(images.shape[2:]))
    height, width = (max(1, round(scale * size)) for size in images.shape[2:])
    resized = functional.adaptive_avg_pool2d(torch.from_numpy(images), (height, width)).numpy()
    levels = (255 * resized).round().astype(np.uint8).transpose(0, 2, 3, 1)
    pixels = np.broadcast_to(levels, (len(images), height, width, 3))
    return [SampleImage(width, height, image.tobytes()) for image in pixels]


def _is_shape(value: object) -> bool:
    return isinstance(value, tuple | list) and all(
        isinstance(size, int | np.integer) and size > 0 for size in value
    )


def _move_channels_first(samples: Array, min_size: int) -> Array | None:
    """Return `samples` as (samples, channels, height, width), or None if they are not images."""
    if samples.ndim == 3:
        samples = samples[:, None]
    if samples.ndim != 4:
        return None
    for images in (samples, samples.transpose(0, 3, 1, 2)):
        if images.shape[1] in _CHANNEL_COUNTS and min(images.shape[2:]) >= min_size:
            return images
    return None
