"""The types of a diagnosis."""

from typing import Literal

from msgspec import Struct

Level = Literal["fault", "warning", "note", "fine"]
"""A "fault" stops the model from training, a "warning" may harm it, and a "note" does not."""

FindingKind = Literal[
    "non_finite",
    "no_gradient",
    "vanishing_gradient",
    "exploding_gradient",
    "exploding_activations",
    "large_output",
    "constant_output",
    "loss_mismatch",
    "unscaled_data",
    "narrow_data",
    "unused_parameters",
    "frozen_parameters",
    "zero_initialization",
    "identical_units",
    "dead_units",
    "silent_units",
    "saturated_units",
    "saturated_values",
    "vanished_filters",
    "faint_units",
    "weak_gradient",
    "linear_site",
    "batch_statistics",
    "no_sites",
    "no_fault",
]
"""The stable identifier of a finding. A report has at most one finding of each kind."""


class Finding(Struct, frozen=True, kw_only=True):
    """One diagnosis.

    Attributes:
        kind: The stable identifier.
        level: The severity.
        title: A one-line summary, without a final period.
        text: The evidence.
        cause: Why it happens; may be empty.
        advice: What to try; may be empty.
        code: One line of Python that applies the advice; may be empty. It uses the names `bl`,
            `model`, `batches` and `optimizer`.
        location: The first site, parameter or module that has it; may be empty.
        sites: The names of the affected sites, the most relevant first.
        parameters: The names of the affected parameters, in order of first use.
    """

    kind: FindingKind
    level: Level
    title: str
    text: str
    cause: str = ""
    advice: str = ""
    code: str = ""
    location: str = ""
    sites: list[str] = []
    parameters: list[str] = []


class Verdict(Struct, frozen=True):
    """The conclusion of a report.

    Attributes:
        level: "fault" or "warning" if a finding has that level, and otherwise "fine" or, if
            nothing could be checked, "note".
        text: One sentence.
    """

    level: Level
    text: str
