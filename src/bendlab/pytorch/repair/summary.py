"""The description of what a repair changed, and of what it skipped."""

from dataclasses import dataclass, field
from typing import NamedTuple

_MAX_LISTED_COUNT = 12


class SkippedPart(NamedTuple):
    """A weight, or some units of a site, that a repair left unchanged.

    Attributes:
        name: The name of the weight in the model, or of the site in `inspect`'s report.
        reason: Why it was skipped.
        units: The indices of the site's units, or () for a weight.
    """

    name: str
    reason: str
    units: tuple[int, ...] = ()


@dataclass(frozen=True)
class RepairSummary:
    """The result of a repair. `str` gives a description.

    Attributes:
        title: One or two sentences on what was done.
        weights: The names of the weights that `initialize_weights` set.
        units: The indices of the repaired units, by site name.
        skipped: The parts that were left unchanged.
        output_change: The largest change of an output value on the data, as a fraction of the
            largest magnitude in its tensor. None if outputs were not meant to be preserved.
    """

    title: str
    weights: list[str] = field(default_factory=list)
    units: dict[str, list[int]] = field(default_factory=dict)
    skipped: list[SkippedPart] = field(default_factory=list)
    output_change: float | None = None

    def __str__(self) -> str:
        lines = [self.title]
        if self.units:
            counts = [f"{len(units):,} in {name}" for name, units in self.units.items()]
            lines.append(f"Units by site: {_join_items(counts)}.")
        if self.units and self.output_change is not None:
            lines.append(f"Largest relative change of an output: {self.output_change:.2g}.")
        parts_by_reason: dict[str, list[str]] = {}
        for part in self.skipped:
            label = part.name
            if part.units:
                label = f"{format_count(len(part.units), 'unit')} in {part.name}"
            parts_by_reason.setdefault(part.reason, []).append(label)
        for reason, labels in parts_by_reason.items():
            lines.append(f"Skipped {_join_items(labels)}: {reason}.")
        return "\n".join(lines)


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _join_items(items: list[str]) -> str:
    text = ", ".join(items[:_MAX_LISTED_COUNT])
    hidden_count = len(items) - _MAX_LISTED_COUNT
    return f"{text} and {hidden_count} more" if hidden_count > 0 else text
