"""The markup of lesson text: TeX, emphasis and metric names."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

# As in Pandoc, a dollar sign is no delimiter if it has a space on its inner side, or closes before
# a digit. "$5 or $6" is therefore plain text.
_MARKUP_PATTERN = re.compile(
    r"(?P<delimiter>\$\$?)(?P<math>[^$\s](?:[^$]*[^$\s])?)(?P=delimiter)(?!\d)"
    r"|\*\*(?P<strong>[^*]+)\*\*"
    r"|\{(?P<metric>[a-z_0-9]+)\}"
)


class TextSpan(Struct, frozen=True):
    """A run of lesson text with one style."""

    kind: Literal["text", "math", "strong", "number"]
    text: str


def parse_markup(text: str, default_kind: Literal["text", "strong"] = "text") -> Iterator[TextSpan]:
    """Split lesson text into spans.

    Args:
        text: Text with `$TeX$`, `**emphasis**` and `{metric}` markup.
        default_kind: The kind of the spans outside any markup.

    Yields:
        The spans in order, some of them empty. A "number" span holds the name of its metric.
    """
    position = 0
    for match in _MARKUP_PATTERN.finditer(text):
        yield TextSpan(default_kind, text[position : match.start()])
        if match["strong"]:
            yield from parse_markup(match["strong"], "strong")
        elif match["math"]:
            yield TextSpan("math", match["math"])
        else:
            yield TextSpan("number", match["metric"])
        position = match.end()
    yield TextSpan(default_kind, text[position:])
