"""Conversion of exceptions to the messages that a page shows."""

import logging

from msgspec import Struct

from bendlab.engine.errors import OUT_OF_MEMORY_MESSAGE, FormulaError, InputError

_MAX_DETAIL_LENGTH = 200

logger = logging.getLogger("bendlab")


class ErrorMessage(Struct, frozen=True):
    """An error or a notice for the user.

    Attributes:
        message: The text.
        field: The path of the field whose edit failed, if any.
        position: The index of the invalid character in the text that was typed into `field`.
    """

    message: str
    field: str | None = None
    position: int | None = None


def describe_error(error: Exception, field: str | None = None) -> ErrorMessage:
    """Create the message for an exception, and log the exception if it is unexpected.

    Args:
        error: The exception.
        field: The path of the field whose edit raised it, if any.

    Returns:
        The message for the page.
    """
    if field and isinstance(error, FormulaError):
        return ErrorMessage(error.reason, field, error.position)
    if isinstance(error, InputError):
        return ErrorMessage(str(error), field)
    if isinstance(error, MemoryError):
        return ErrorMessage(OUT_OF_MEMORY_MESSAGE, field)
    logger.error("Could not handle a request from the page", exc_info=error)
    cause = f"{type(error).__name__}: {str(error)[:_MAX_DETAIL_LENGTH]}"
    return ErrorMessage(f"That failed, through a fault in Bendlab ({cause}). Your work is kept.")
