"""The options that resolve an ambiguous data file, and the error that asks for one."""

from collections.abc import Mapping
from typing import Literal

from bendlab.engine.errors import InputError

DecimalMark = Literal[".", ","]
SummaryRows = Literal["skip", "keep"]


class AmbiguousDataError(InputError):
    """A file that can be read in more than one way.

    The message names the argument of `read_data`. The command and the page word their own from
    the attributes.

    Attributes:
        reason: A sentence that names the row and the value.
        option: The argument of `read_data` that resolves the ambiguity.
        choices: Values of that argument, each with its effect, such as "to read it as 1250".
    """

    def __init__(self, reason: str, option: str, choices: Mapping[str | bool, str]) -> None:
        super().__init__(reason, option, choices)
        self.reason = reason
        self.option = option
        self.choices = choices

    def __str__(self) -> str:
        advice = (f"{self.option}={value!r} {effect}" for value, effect in self.choices.items())
        return f"{self.reason} Pass {', or '.join(advice)}."
