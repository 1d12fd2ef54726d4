"""Font fallback for users' text. Matplotlib's default font covers Latin, Greek and Cyrillic."""

from functools import lru_cache

from matplotlib.artist import Artist
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

_REGULAR_WEIGHT = 400


def add_fallback_fonts(artist: Artist) -> None:
    """Add installed fonts to each text in `artist` whose own font lacks one of its characters."""
    for text in artist.findobj(Text):
        content = text.get_text()
        if content.isascii():
            continue
        font = get_font(findfont(text.get_fontproperties()))
        missing = frozenset(
            char for char in content if char != "\n" and not font.get_char_index(ord(char))
        )
        if missing:
            text.set_fontfamily([*text.get_fontfamily(), *_find_font_families(missing)])
            # Matplotlib warns if a font lacks the weight, and most fallbacks have only this one.
            text.set_fontweight("normal")


@lru_cache(maxsize=64)
def _find_font_families(characters: frozenset[str]) -> tuple[str, ...]:
    """Return installed families that together have as many of `characters` as possible."""
    paths = {
        font.name: font.fname
        for font in fontManager.ttflist
        # The Last Resort font has a placeholder glyph for every character.
        if font.weight == _REGULAR_WEIGHT and not font.name.startswith("Last Resort")
    }
    families = []
    # Sans-serif fonts come first, to match the default font.
    for name in sorted(paths, key=lambda name: ("Sans" not in name, name)):
        if not characters:
            break
        try:
            font = get_font(paths[name])
        except OSError, RuntimeError:
            continue
        supported = {char for char in characters if font.get_char_index(ord(char))}
        if supported:
            families.append(name)
            characters -= supported
    return tuple(families)
