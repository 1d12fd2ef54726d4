"""Conversion of a PyTorch module to a network or a scene."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from bendlab.api.class_names import Classes, infer_class_names, parse_class_names
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.geometry.subspaces import Plane, fit_plane
from bendlab.engine.network import Network
from bendlab.engine.types import Array
from bendlab.engine.validation import as_float_array, require_finite
from bendlab.lab.model.block import LabeledPoint
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.displayed_map import fit_sample_window
from bendlab.lab.rendering.scale_fitting import fit_color_scale
from bendlab.pytorch.importing.module_import import import_network
from bendlab.pytorch.importing.sample_images import create_sample_images

_MAX_TITLE_LENGTH = 200


def from_torch(
    module: nn.Module,
    samples: ArrayLike | None = None,
    *,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
) -> Network:
    """Import a PyTorch module as a network, and verify it against the module's forward pass.

    Args:
        module: A module whose first argument is a tensor. It is traced in eval mode and not
            modified. Of several outputs, `logits` or else the first tensor is imported.
        samples: A batch of inputs, shape (samples, ...). Required if the module has more than two
            inputs. The network is then the module on the plane through the first three samples,
            with the origin at their mean.
        args: Further positional arguments of `forward`, held fixed, as for a batch of one sample.
        kwargs: Its keyword arguments, likewise.

    Returns:
        A network with two inputs and its own copy of the weights.

    Raises:
        InputError: If the module uses an unsupported operation, fails to run or disagrees with
            the imported network, or if `samples` do not define a plane.
    """
    return _import_slice(module, samples, args, kwargs).network


def build_module_scene(
    module: nn.Module,
    samples: ArrayLike | None = None,
    labels: Iterable[object] | None = None,
    classes: Classes | None = None,
    image_shape: Sequence[int] | None = None,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
) -> Scene:
    """Import a PyTorch module as a scene.

    Args:
        module: As for `from_torch`.
        samples: As for `from_torch`.
        labels: A label for each of the first three samples. By default they are numbered. For a
            classifier, an integer is the index of a class.
        classes: The class names. By default, those that the module declares, if any.
        image_shape: The shape of one sample as an image, if the samples were flattened.
        args: As for `from_torch`.
        kwargs: As for `from_torch`.

    Returns:
        A scene of the imported network, with the samples marked, and with its window and color
        scale fitted to them.

    Raises:
        InputError: As for `from_torch`, or if `labels`, `classes` or `image_shape` do not fit.
    """
    class_names = None if classes is None else parse_class_names(classes)
    network, batch, sample_points = _import_slice(module, samples, args, kwargs)
    if class_names is None:
        class_names = infer_class_names(network, getattr(module, "config", None))
    scene = Scene(network, title=type(module).__name__[:_MAX_TITLE_LENGTH], classes=class_names)
    sample_labels = _format_labels(labels, len(batch), class_names)
    images = create_sample_images(batch, image_shape)
    if samples is not None:
        markers = tuple(
            LabeledPoint(label, (x, y), image)
            for label, (x, y), image in zip(
                sample_labels, sample_points.tolist(), images, strict=True
            )
        )
        scene = scene.replace(samples=markers, v=markers[0].at)
        scene = scene.replace(window=fit_sample_window(scene))
    return fit_color_scale(scene)


class _ModuleSlice(NamedTuple):
    """A module on a plane, with up to three samples (N, ...) and their positions (N, 2) on it."""

    network: Network
    samples: Array
    sample_points: Array


def _import_slice(
    module: nn.Module,
    samples: ArrayLike | None,
    args: Sequence[object],
    kwargs: Mapping[str, object] | None,
) -> _ModuleSlice:
    if not isinstance(module, nn.Module):
        raise InputError(f"Expected a torch.nn.Module, got {format_value(module)}.")
    batch = np.empty((0, 2)) if samples is None else _as_batch(samples)[:3]
    input_shape = batch.shape[1:]
    flat_samples = batch.reshape(-1, math.prod(input_shape))
    if flat_samples.shape[1] > 2:
        plane = _fit_sample_plane(flat_samples)
    else:
        plane = Plane(np.zeros(2), np.eye(2))
    sample_points = plane.project_points(flat_samples)
    network = import_network(module, input_shape, plane, sample_points, args, kwargs)
    return _ModuleSlice(network, batch, sample_points)


def _as_batch(samples: Any) -> Array:
    if isinstance(samples, list | tuple):
        samples = [as_float_array(sample, "a sample") for sample in samples]
    batch = as_float_array(samples, "samples")
    if batch.ndim < 2 or not len(batch) or batch[0].size < 2:
        raise InputError(
            f"Expected a batch of samples with two or more inputs each, got shape {batch.shape}."
        )
    require_finite(batch[:3], "samples")
    return batch


def _fit_sample_plane(samples: Array) -> Plane:
    if len(samples) < 3:
        raise InputError(f"Expected three samples to define a plane, got {len(samples)}.")
    if np.linalg.matrix_rank(samples[1:] - samples[0], rtol=1e-6) < 2:
        raise InputError("The first three samples lie on one line, so they do not define a plane.")
    return fit_plane(samples)


def _format_labels(labels: Any, sample_count: int, classes: tuple[str, ...]) -> list[str]:
    if labels is None:
        return [f"sample {index}" for index in range(sample_count)]
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(values, Iterable):
        texts = [_format_label(value, classes) for value in islice(values, sample_count)]
        if len(texts) == sample_count:
            return texts
    raise InputError(
        f"Expected a label for each of {sample_count} samples, got {format_value(labels)}."
    )


def _format_label(label: Any, classes: tuple[str, ...]) -> str:
    value = label.tolist() if hasattr(label, "tolist") else label
    # Classes named 1 to 10 are not indexed by their names.
    is_index = type(value) is int and 0 <= value < len(classes) and str(value) not in classes
    return classes[value] if is_index else str(value)[:_MAX_TITLE_LENGTH]
