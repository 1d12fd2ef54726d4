"""The scene of anything that `bl.show`, `bl.plot`, `bl.save` and `bl.Widget` accept."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack, cast

from numpy.typing import ArrayLike

from bendlab.api.class_names import Classes, parse_class_names
from bendlab.api.conversion import SceneLike, convert_to_scene
from bendlab.engine.errors import InputError
from bendlab.lab.model.scene import MEASUREMENT_VIEWS
lazy from bendlab.pytorch.importing.conversion import build_module_scene

if TYPE_CHECKING:
    from torch.nn import Module

type SceneSource = SceneLike | Module


class ModelOptions(TypedDict, total=False):
    """The keywords that describe a model's inputs and outputs.

    Attributes:
        samples: Inputs of a PyTorch module, of shape (N, ...). A module with more than two inputs
            is shown on the plane through the first three.
        labels: A label for each of `samples`. For a classifier, an integer is a class index.
        classes: A classifier's class names, in output order. By default those of the module's
            `config.id2label`, or numbers if it ends in a softmax. With (), it is no classifier.
        image_shape: The shape of one sample as an image, if the samples were flattened. With (),
            there are no thumbnails.
        args: Further positional arguments of `forward`, held fixed, as for a batch of one sample.
        kwargs: Its keyword arguments, likewise.
    """

    samples: ArrayLike | None
    labels: Iterable[object] | None
    classes: Classes | None
    image_shape: Sequence[int] | None
    args: Sequence[object]
    kwargs: Mapping[str, object] | None


def resolve_source(source: SceneSource, **options: Unpack[ModelOptions]) -> SceneLike:
    """Import `source` if it is a PyTorch module, and apply `options`.

    Args:
        source: A scene, a network, a training run, a report, a history or a PyTorch module.
        **options: See `ModelOptions`. Only `classes` applies to a network or a scene too.

    Returns:
        A scene, or `source` itself if there is nothing to do.

    Raises:
        InputError: If the module cannot be imported, or an option does not fit `source`.
        TypeError: If an option is unknown.
    """
    unknown_names = options.keys() - ModelOptions.__optional_keys__
    if unknown_names:
        raise TypeError(f"Got an unexpected keyword argument {min(unknown_names)!r}.")
    # A caller that has a module has already imported PyTorch, so others need not wait for it.
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.nn.Module):
        return build_module_scene(source, **options)
    if options.get("samples") is not None or options.get("labels") is not None:
        raise InputError("Expected samples and labels only with a PyTorch module.")
    for name in ("image_shape", "args", "kwargs"):
        if options.get(name) is not None:
            raise InputError(f"Expected {name} only with a PyTorch module.")
    source = cast(SceneLike, source)
    classes = options.get("classes")
    if classes is None:
        return source
    scene = convert_to_scene(source)
    if scene.view in ("train", *MEASUREMENT_VIEWS):
        raise InputError(f"Expected classes only with a model, got a {scene.view} scene.")
    return scene.replace(classes=parse_class_names(classes))
