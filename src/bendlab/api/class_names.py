"""The class names of a classifier, from the user or from a model's configuration."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.network import Network
from bendlab.lab.model.scene import MAX_CLASS_NAMES
from bendlab.lab.rendering.classifier import ends_in_softmax, number_classes

type Classes = Iterable[object] | Mapping[Any, object]
"""Class names in output order, or a mapping from output index to name."""

_MAX_NAME_LENGTH = 200
_OTHER_PROBLEM_TYPES = ("regression", "multi_label_classification")


def parse_class_names(classes: Any) -> tuple[str, ...]:
    """Convert the `classes` argument to names in output order.

    Args:
        classes: A sequence or an array of names, or a mapping from output index to name.

    Returns:
        The names as text, cut to the length that a scene holds.

    Raises:
        InputError: If `classes` is none of those, or has more than `MAX_CLASS_NAMES` names.
    """
    values = classes.tolist() if hasattr(classes, "tolist") else classes
    if isinstance(values, Mapping):
        # A configuration that was read from JSON has its indices as text.
        names_by_index = {str(index): name for index, name in values.items()}
        indices = [str(index) for index in range(len(values))]
        if names_by_index.keys() != set(indices):
            raise InputError(
                f"Expected the keys of classes to be the indices 0 to {len(values) - 1}, got "
                f"{format_value(list(values))}."
            )
        values = [names_by_index[index] for index in indices]
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Set):
        raise InputError(
            'Expected classes as names in output order, such as ["cat", "dog"] or range(10), got '
            f"{format_value(classes)}."
        )
    names = tuple(str(value)[:_MAX_NAME_LENGTH] for value in values)
    limits.require_at_most(len(names), MAX_CLASS_NAMES, "classes")
    return names


def infer_class_names(network: Network, config: object) -> tuple[str, ...]:
    """Return the class names of a model that declares itself a classifier, and () for any other.

    The number of outputs is no evidence, since a regression model can have any.

    Args:
        network: The imported model. A final softmax makes it a classifier.
        config: The model's `config` attribute, or None. As in Hugging Face models, its `id2label`
            names the classes, unless its `problem_type` is not single-label classification.
    """
    if not 2 <= network.outputs <= MAX_CLASS_NAMES:
        return ()
    if _get_setting(config, "problem_type") in _OTHER_PROBLEM_TYPES:
        return ()
    names_by_index = _get_setting(config, "id2label")
    if isinstance(names_by_index, Mapping):
        names = {str(index): name for index, name in names_by_index.items()}
        if names.keys() == set(map(str, range(network.outputs))):
            return parse_class_names(names)
    return number_classes(network) if ends_in_softmax(network) else ()


def _get_setting(config: object, name: str) -> object:
    return config.get(name) if isinstance(config, Mapping) else getattr(config, name, None)
