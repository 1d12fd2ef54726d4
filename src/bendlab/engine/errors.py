"""The exceptions that invalid input raises."""

OUT_OF_MEMORY_MESSAGE = "There is not enough memory for that. Try a smaller network or less data."

_EXCERPT_RADIUS = 40
"""The number of characters to show on each side of an error in a formula."""


class InputError(ValueError):
    """Invalid input. The message states the expected and the actual value."""


class FormulaError(InputError):
    """A syntax error or an unknown name in a formula.

    Attributes:
        reason: A description of the error.
        text: The formula.
        position: The index in `text` of the offending character.
    """

    def __init__(self, reason: str, text: str, position: int) -> None:
        super().__init__(reason, text, position)
        self.reason = reason
        self.text = text
        self.position = position

    def __str__(self) -> str:
        start = max(0, self.position - _EXCERPT_RADIUS)
        excerpt = self.text[start : self.position + _EXCERPT_RADIUS]
        caret = "^".rjust(self.position - start + 1)
        return f"{self.reason} (character {self.position + 1})\n  {excerpt}\n  {caret}"


def require_function(value: object, name: str) -> None:
    """Check an optional callback.

    Args:
        value: The argument to check.
        name: The name of the argument in error messages.

    Raises:
        InputError: If `value` is neither None nor callable.
    """
    if value is not None and not callable(value):
        raise InputError(f"Expected {name} to be a function, got {format_value(value)}.")


def format_value(value: object, max_length: int = 60) -> str:
    """Return `repr(value)` for an error message, truncated to `max_length` characters."""
    text = repr(value)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
