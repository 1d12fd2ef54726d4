"""Decoding and filtering of the text that users supply."""

import codecs
import unicodedata

from bendlab.engine.errors import InputError

_UNRENDERABLE_CATEGORIES = ("Cc", "Cs", "Cn")
"""Unicode categories of control characters, surrogates and unassigned code points."""


def decode_text(content: bytes, name: str) -> str:
    """Decode the bytes of a text file. Every reader of users' files calls this function.

    Args:
        content: UTF-8, UTF-16 with a byte order mark, or Windows-1252. Valid UTF-8 is always
            read as UTF-8.
        name: The file name to use in error messages.

    Returns:
        The text, without its byte order mark.

    Raises:
        InputError: If `content` is not text in one of those encodings.
    """
    if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ""  # The library takes an empty result for a failure, and logs a warning.
    from bs4 import UnicodeDammit  # Imported here to keep it out of the lab's start-up time.

    # Latin-1 accepts every byte, so listing it last keeps the library from guessing an encoding.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"])
    text = decoded.unicode_markup or ""
    if decoded.original_encoding == "latin-1" or "\0" in text:
        raise InputError(f"Expected {name} to be plain text in UTF-8, UTF-16 or Windows-1252.")
    return text


def replace_control_characters(
    text: str, replacement: str = "?", *, keep_formatting: bool = False
) -> str:
    """Replace the characters that a terminal would execute, or that SVG forbids.

    Args:
        text: Untrusted text. Line breaks and tabs in it count as control characters.
        replacement: The text to substitute for each such character.
        keep_formatting: Whether to keep the invisible characters that a font can lay out, such
            as joiners, direction marks and no-break spaces. Use it for figures, not terminals.

    Returns:
        The filtered text.
    """

    def is_allowed(character: str) -> bool:
        if keep_formatting:
            return unicodedata.category(character) not in _UNRENDERABLE_CATEGORIES
        return character.isprintable()

    return "".join(character if is_allowed(character) else replacement for character in text)
