"""The progress bar of long-running commands."""

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TaskProgressColumn

INTERRUPTED_STATUS = 130
"""The conventional exit status after Ctrl-C."""


def create_progress_bar(time_column: ProgressColumn) -> Progress:
    """Return a transient bar on stderr that ends in `time_column`. Only a terminal shows it."""
    console = Console(stderr=True)
    return Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        time_column,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
