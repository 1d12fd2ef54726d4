"""Setting a scene's fields by name. Pages and lessons change scenes only through this module."""

from collections.abc import Mapping
from difflib import get_close_matches
from operator import attrgetter
from typing import Any

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.formulas.formula import parse_number
from bendlab.engine.network import Network
from bendlab.lab.model.scene import LIGHT_FIELDS, Matrix, Number, Point, Scene
from bendlab.lab.model.schema import deserialize, serialize
from bendlab.lab.views.base import Field, index_by_name
from bendlab.lab.views.registry import VIEWS
from bendlab.lab.views.switching import switch_view

_MAX_PATH_DEPTH = 8
_MAX_COMPARED_NAME_LENGTH = 60
_MIN_NAME_SIMILARITY = 0.75
_ZERO_VALUES = ((Number, 0.0), (Point, [0.0, 0.0]), (Matrix, [[0.0, 0.0], [0.0, 0.0]]))


def _create_scene_field(name: str, value_type: Any) -> Field[Any]:
    """Create the field that reads and replaces the `Scene` attribute `name`."""

    def set_value(scene: Scene, value: Any) -> Scene:
        return scene.replace(**{name: value})

    return Field(name, value_type, set_value, attrgetter(name))


def _build_field_registry() -> dict[str, Field[Any]]:
    defaults = {name: _create_scene_field(name, kind) for name, kind in LIGHT_FIELDS.items()}
    fields: list[Field[Any]] = [
        Field("view", str, switch_view, attrgetter("view")),
        Field("network", Network, lambda scene, network: scene.replace(network=network)),
    ]
    for view in VIEWS.values():
        fields.extend(view.fields)
    # A view may replace the default setter of a scene field. Any other duplicate raises.
    return defaults | index_by_name(((field.name, field) for field in fields), "field")


FIELDS = _build_field_registry()
"""Every field that a page or a lesson can set, by name."""


def get_field_values(scene: Scene) -> dict[str, Any]:
    """Return the value of every readable field, as the page's controls show it."""
    return {name: field.get(scene) for name, field in FIELDS.items() if field.get}


def set_field(scene: Scene, path: str, value: object) -> Scene:
    """Set a field, or a part of one.

    Args:
        scene: The scene to change.
        path: A field's name, optionally followed by keys and indices, as in `matrix.0.1`.
        value: The new value. Text that replaces a number is parsed as one, such as "1/3".
            A dict sets only the keys that it has.

    Returns:
        The changed scene.

    Raises:
        InputError: If `path` does not exist, or `value` is invalid for it.
    """
    field_value = parse_field_value(scene, path, value)
    field_name = path.partition(".")[0]
    return FIELDS[field_name].set(scene, field_value)


def set_fields(scene: Scene, values: Mapping[str, object]) -> Scene:
    """Return `scene` after `set_field` with each path and value of `values`, in order."""
    for path, value in values.items():
        scene = set_field(scene, path, value)
    return scene


def parse_field_value(scene: Scene, path: str, value: object) -> Any:
    """Validate an edit without applying it.

    Args:
        scene: Supplies the parts of the field that the edit leaves unchanged.
        path: As for `set_field`.
        value: As for `set_field`.

    Returns:
        The new value of the whole field that contains `path`.

    Raises:
        InputError: If `path` does not exist, or `value` is invalid for it.
    """
    name, *keys = path.split(".", _MAX_PATH_DEPTH)
    field = FIELDS.get(name)
    if field is None:
        raise InputError(f"There is no field {format_value(name)}; {_suggest_field(scene, name)}")
    current_value = serialize(field.get(scene)) if field.get else None
    if current_value is None and not keys:
        # The field is inactive. A zero of its type tells the merge which entries are numbers.
        current_value = next(
            (zero for kind, zero in _ZERO_VALUES if field.value_type == kind), None
        )
    merged_value = _replace_at_keys(current_value, keys, value, path)
    return deserialize(merged_value, field.value_type, path)


def _suggest_field(scene: Scene, unknown_name: str) -> str:
    """Return a clause that names the path closest to `unknown_name`, or else every field."""
    paths_by_name = {name: name for name in FIELDS}
    for name, value in serialize(get_field_values(scene)).items():
        if isinstance(value, dict):
            for key in value:
                paths_by_name.setdefault(key, f"{name}.{key}")
    query = unknown_name[:_MAX_COMPARED_NAME_LENGTH].lower()
    matches = get_close_matches(query, paths_by_name, n=1, cutoff=_MIN_NAME_SIMILARITY)
    if matches:
        return f'did you mean "{paths_by_name[matches[0]]}"?'
    return f"there are {', '.join(FIELDS)}."


def _replace_at_keys(container: Any, keys: list[str], value: Any, path: str) -> Any:
    """Return a copy of the serialized `container`, with `value` merged in at `keys`."""
    if not keys:
        return _merge_values(container, value)
    key, *remaining_keys = keys
    if isinstance(container, dict) and key in container:
        return container | {key: _replace_at_keys(container[key], remaining_keys, value, path)}
    if isinstance(container, list | tuple) and key in map(str, range(len(container))):
        items = list(container)
        index = int(key)
        items[index] = _replace_at_keys(items[index], remaining_keys, value, path)
        return items
    raise InputError(f"This scene has no {format_value(path)} to set.")


def _merge_values(old: Any, new: Any) -> Any:
    """Merge `new` into `old` recursively, parsing text wherever `old` has a number."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge_values(old.get(key), item) for key, item in new.items()}
    if isinstance(old, list | tuple) and isinstance(new, list) and len(old) == len(new):
        return list(map(_merge_values, old, new, strict=True))
    if isinstance(new, str) and type(old) in (int, float):
        number = parse_number(new)
        return int(number) if type(old) is int and number.is_integer() else number
    return new
