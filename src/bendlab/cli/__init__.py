"""The `bendlab` command. Each subcommand is a module, loaded only when it runs."""

import io
import sys

from cyclopts import App

from bendlab.cli.lab import lab
from bendlab.engine.errors import OUT_OF_MEMORY_MESSAGE, InputError

_COMMANDS = {
    "render": "Draw a scene as a figure or an animation.",
    "regions": "Find a network's exact linear regions.",
    "train": "Train a network on a data file.",
    "publish": "Write the lab as a static web site.",
    "inspect": "Find the silent and dead units of a Hugging Face model.",
    "block": "Open a language model's feed-forward block in the lab.",
}


def main() -> None:
    """Run the command in `sys.argv`. An expected error exits with a one-line message."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A pipe's encoding may lack some characters.
            stream.reconfigure(errors="backslashreplace")
    app = App(name="bendlab", help="See how activation functions bend space.")
    app.default(lab)
    for name, summary in _COMMANDS.items():
        app.command(f"bendlab.cli.{name}:{name}", name=name, help=summary)
    try:
        app()
    except InputError as error:
        sys.exit(f"bendlab: {error}")
    except MemoryError:
        sys.exit(f"bendlab: {OUT_OF_MEMORY_MESSAGE}")
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(f"bendlab: {prefix}{error.strerror or error}")
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "transformers"):
            raise
        sys.exit("bendlab: this needs PyTorch and Transformers: pip install torch transformers")
