"""Selection of the parts of a frame that the page does not have yet."""

import math
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, astuple


class FrameDiffer:
    """Compares each frame by value with the last one sent to the page."""

    def __init__(self) -> None:
        self._view_name: str | None = None
        self._parts: dict[str, Any] = {}

    def diff_frame(self, view_name: str, frame: Struct) -> dict[str, Any]:
        """Record `frame` as sent, and return the fields to send.

        Args:
            view_name: The view that rendered `frame`.
            frame: The next frame. Its arrays must not be modified afterwards.

        Returns:
            The fields that differ from the previous frame's; all of them after a change of view.
        """
        previous = self._parts if view_name == self._view_name else {}
        self._view_name = view_name
        self._parts = asdict(frame)
        return {
            name: part
            for name, part in self._parts.items()
            if name not in previous or not _is_equal(previous[name], part)
        }


def _is_equal(old: Any, new: Any) -> bool:
    """Compare nested frame values. NaN equals NaN, and a cached value is equal at no cost."""
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(new, np.ndarray):
        is_same_layout = old.shape == new.shape and old.dtype == new.dtype
        return bool(is_same_layout and old.tobytes() == new.tobytes())
    if isinstance(new, Struct):
        return _is_equal(astuple(old), astuple(new))
    if isinstance(new, dict):
        return _is_equal(list(old.items()), list(new.items()))
    if isinstance(new, list | tuple):
        return len(old) == len(new) and all(map(_is_equal, old, new, strict=True))
    if isinstance(new, float) and math.isnan(new):
        return math.isnan(old)
    return bool(old == new)
