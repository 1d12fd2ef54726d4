"""Encoding and decoding of scenes in URL fragments."""

import base64
import zlib
from typing import Any
from urllib.parse import unquote

import msgspec

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.network import Network
from bendlab.lab.model.depth_settings import get_cached_network
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.schema import translate_decode_errors
from bendlab.lab.storage.scene_format import build_scene, encode_scene
from bendlab.lab.storage.seeded_values import SavedDraws, collect_draws, reduce_to_fingerprints

LINK_CHARACTERS = 60_000
"""The maximum length of a fragment."""
LINK_BYTES = 4_000_000
"""The maximum size of a fragment after decompression."""

_PREFIX = "scene="
_FLOAT_BYTES = 8
_TRIAL_COMPRESSION_BYTES = 200_000


def encode_link(scene: Scene) -> str | None:
    """Return the URL fragment of `scene`, without `#`, or None if it exceeds the limits.

    Seeded values are stored if they fit. Otherwise they are replaced by fingerprints, and as a
    last resort so is an unedited network of the Depth view.
    """
    draws = collect_draws(scene)
    network_fits = _is_small_enough(scene.network)
    if network_fits and draws.count_values() * _FLOAT_BYTES <= LINK_CHARACTERS:
        fragment = _encode_fragment(scene, draws)
        if fragment:
            return fragment

    fingerprints = reduce_to_fingerprints(scene, draws)
    if fingerprints is None:
        return None
    if network_fits and fingerprints != draws:
        fragment = _encode_fragment(scene, fingerprints)
        if fragment:
            return fragment

    stack = get_cached_network(scene.depth.stack)
    networks = [scene.network, *(workspace.network for workspace in scene.shelf.values())]
    if stack in networks and all(net == stack or _is_small_enough(net) for net in networks):
        return _encode_fragment(scene, fingerprints, stack)
    return None


def _is_small_enough(network: Network) -> bool:
    return network.parameter_count * _FLOAT_BYTES <= LINK_BYTES


def _encode_fragment(scene: Scene, draws: SavedDraws, stack: Network | None = None) -> str | None:
    content = encode_scene(scene, draws, max_inline_size=16, stack=stack)
    if len(content) > LINK_BYTES:
        return None
    # Compressing a prefix first avoids compressing megabytes that cannot fit.
    if len(zlib.compress(content[:_TRIAL_COMPRESSION_BYTES], level=1)) > 2 * LINK_CHARACTERS:
        return None
    fragment = _PREFIX + base64.urlsafe_b64encode(zlib.compress(content)).decode().rstrip("=")
    return fragment if len(fragment) <= LINK_CHARACTERS else None


def decode_link(link: str) -> Scene:
    """Return the scene in `link`, which is a URL or its fragment.

    Raises:
        InputError: If the link is damaged, exceeds a limit or holds an invalid scene.
    """
    return build_scene(decompress_link(link), "The link")


def decompress_link(link: str) -> Any:
    """Return the JSON value in `link`, a URL or its fragment, for `build_scene`.

    Raises:
        InputError: If the link is damaged or exceeds a limit.
    """
    fragment = unquote(link.rpartition("#")[2])  # Mail and course pages may escape the `=`.
    limits.require_at_most(len(fragment), LINK_CHARACTERS, "characters in a link")
    if fragment.startswith("kept="):
        raise InputError(
            "This scene was too large for a link, and this browser does not have it. "
            "Save it as a file where it was made, and open that."
        )
    if not fragment.startswith(_PREFIX):
        raise InputError(f"Expected a link ending in #{_PREFIX}…, got {format_value(fragment)}.")
    decompressor = zlib.decompressobj()
    try:
        compressed = base64.urlsafe_b64decode(fragment.removeprefix(_PREFIX) + "===")
        content = decompressor.decompress(compressed, LINK_BYTES + 1)
    except ValueError, zlib.error:
        content = b""
    if len(content) > LINK_BYTES:
        raise InputError(f"The link unpacks to more than the limit of {LINK_BYTES:,} bytes.")
    if not decompressor.eof:
        raise InputError("The link is damaged or cut short. Copy the whole of it again.")
    return translate_decode_errors("The link", lambda: msgspec.json.decode(content))
