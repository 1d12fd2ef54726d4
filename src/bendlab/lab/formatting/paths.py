"""Short labels for dotted module paths."""

from collections.abc import Sequence
from itertools import takewhile


def abbreviate_paths(names: Sequence[str], max_length: int) -> list[str]:
    """Remove the common prefix and suffix of `names`, and cut each at its start to `max_length`."""
    paths = [name.split(".") for name in names]
    if len(paths) > 1:
        prefix_length = _count_common_prefix(paths)
        if prefix_length > 0 and paths[0][prefix_length].isdigit():
            prefix_length -= 1  # Keep the container's name before an index, as in `layers.3`.
        paths = [path[prefix_length:] for path in paths]
        suffix_length = _count_common_prefix([path[::-1] for path in paths])
        paths = [path[: len(path) - suffix_length] for path in paths]
    labels = [".".join(path) for path in paths]
    return [text if len(text) <= max_length else "…" + text[1 - max_length :] for text in labels]


def _count_common_prefix(paths: list[list[str]]) -> int:
    """Count the leading components that are equal in all `paths`, leaving one in each."""
    columns = zip(*(path[:-1] for path in paths), strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
