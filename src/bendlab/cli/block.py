"""`bendlab block`: a language model's feed-forward block, in the lab."""

import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console

from bendlab.lab.storage.output_files import check_output_path
lazy from bendlab.api.scene_io import save
lazy from bendlab.hosts.show import show
lazy from bendlab.pytorch.huggingface import blocks


def block(
    model: str,
    *,
    layer: int,
    text: Path | None = None,
    tokens: Annotated[tuple[str, ...], Parameter(consume_multiple=True, negative="")] = (),
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    port: int | None = None,
    browser: bool = True,
) -> None:
    """Open a language model's feed-forward block in the lab.

    Args:
        model: A name on the Hugging Face Hub, or a directory. Only safetensors weights are read,
            and none of the model's own code is run.
        layer: Counts from 0, through an encoder's layers and then a decoder's. Vision and audio
            layers are not counted.
        text: A file of plain text, whose first 512 tokens are read. By default, a built-in
            sample.
        tokens: Up to eight words of the text, or positions such as @12. The first three fix the
            opening plane.
        output: Save the scene as JSON, and do not open the lab.
        port: The port to listen on. By default 8642, or a free one if that is taken.
        browser: Open a browser tab.
    """
    if output is not None:
        check_output_path(output, [".json"], name="--output", input_paths=[text] if text else [])

    selected_tokens = [_parse_token(token) for token in tokens]
    with Console(stderr=True).status("Loading the model and reading the text"):
        scene = blocks.block(model, layer, text, tokens=selected_tokens)
    if output is None:
        show(scene, port=port, browser=browser)
    else:
        save(scene, output)
        print(f"Saved. To open it in the lab: bendlab {output}")


def _parse_token(token: str) -> int | str:
    """Return the position that `token` gives as "@12", or else `token` itself."""
    return int(token[1:]) if re.fullmatch(r"@\d{1,9}", token) else token
