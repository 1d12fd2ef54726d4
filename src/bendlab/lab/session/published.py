"""Links that refer to a published scene, for scenes that are too large to be in a link.

The fragment is `published=PAGE`, then `&settings=` and the changed light fields if there are any.
"""

import base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, override
from urllib.parse import parse_qsl, urlencode

import msgspec

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.lab.model.scene import LIGHT_FIELDS, Scene
from bendlab.lab.model.schema import deserialize, serialize, translate_decode_errors
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.storage.scene_links import LINK_CHARACTERS
from bendlab.lab.views.base import Action, ActionResult


class PublishedLibrary(list[Scene]):
    """The library of a static site, which every visitor has.

    Args:
        scenes: The published scenes.
        large_pages: For each scene that is too large for a link, its page name and its index.

    Attributes:
        large_scenes: The scenes of `large_pages`, by page name.
    """

    def __init__(self, scenes: Iterable[Scene], large_pages: Mapping[str, int]) -> None:
        super().__init__(scenes)
        self.large_scenes = {page: self[index] for page, index in large_pages.items()}


def _get_large_scenes(library: Sequence[Scene]) -> dict[str, Scene]:
    return library.large_scenes if isinstance(library, PublishedLibrary) else {}


def to_published_link(scene: Scene, library: Sequence[Scene]) -> str | None:
    """Express `scene` as changes to the light fields of a large published scene.

    Args:
        scene: The scene to link to.
        library: The session's library.

    Returns:
        The URL fragment, or None if no large published scene has the heavy fields of `scene`.
    """
    links = []
    for page, source in _get_large_scenes(library).items():
        values = {name: getattr(scene, name) for name in LIGHT_FIELDS}
        changes = {name: value for name, value in values.items() if value != getattr(source, name)}
        if scene.replace(**{name: getattr(source, name) for name in changes}) == source:
            parameters = {"published": page}
            if changes:
                encoded = base64.urlsafe_b64encode(msgspec.json.encode(serialize(changes)))
                parameters["settings"] = encoded.decode().rstrip("=")
            links.append(urlencode(parameters))
    return min(links, key=len, default=None)


class OpenPublished(Action, frozen=True):
    """Open a link that `to_published_link` created."""

    link: str

    @override
    def apply(self, state: SessionState) -> ActionResult:
        limits.require_at_most(len(self.link), LINK_CHARACTERS, "characters in a link")
        parameters = dict(parse_qsl(self.link))
        page = parameters.get("published", "")
        source = _get_large_scenes(state.library).get(page)
        if source is None:
            raise InputError(
                f"This link needs the published scene {format_value(page)}, which is not here. "
                "Open it on the site where it was made."
            )
        encoded = parameters.get("settings")
        scene = source if encoded is None else source.replace(**_decode_settings(encoded))
        return ActionResult(scene, opens_scene=True)


def _decode_settings(encoded: str) -> dict[str, Any]:
    try:
        text = base64.urlsafe_b64decode(encoded + "===")
        fields = translate_decode_errors(
            "The link", lambda: msgspec.json.decode(text, type=dict[str, Any])
        )
    except ValueError, InputError:
        raise InputError("The link is damaged or cut short. Copy the whole of it again.") from None
    unknown_names = fields.keys() - LIGHT_FIELDS.keys()
    if unknown_names:
        raise InputError(f"The link has an unknown setting, {format_value(min(unknown_names))}.")
    return {
        name: deserialize(value, LIGHT_FIELDS[name], f"The link's {name}")
        for name, value in fields.items()
    }
