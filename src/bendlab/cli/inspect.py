"""`bendlab inspect`: the gradients and the units of a Hugging Face model, on a text."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter
from rich.console import Console
from rich.progress import track

from bendlab.engine.validation import as_count
from bendlab.lab.storage.output_files import check_output_path
lazy from bendlab.pytorch import inspection
lazy from bendlab.pytorch.huggingface.loading import (
    get_model_name,
    load_pretrained,
    read_sample_text,
    read_text,
    suppress_logging,
)
lazy from bendlab.pytorch.huggingface.objectives import add_labels, get_loss
lazy from bendlab.pytorch.huggingface.text_batches import build_text_batches, get_device


def inspect(
    model: str,
    *,
    text: Path | None = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    tokens: int = 32_768,
    context: int | None = None,
    device: str = "cpu",
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto",
    gradients: bool = True,
) -> None:
    """Diagnose the gradients of a Hugging Face model, and find its silent and dead units.

    Args:
        model: A name on the Hugging Face Hub, or a directory. Only safetensors weights are read,
            and none of the model's own code is run.
        text: A file of plain text to feed it. By default, a built-in sample of 2,000 words.
        output: Save the report as .json, which `bendlab FILE` opens, or as .html, which a browser
            opens.
        tokens: Read at most this many tokens from the start of the text.
        context: Cut the text into sequences of this many tokens; 128 unless the model takes fewer.
        device: Where the model runs, such as cpu, cuda or mps.
        dtype: The precision of the weights. By default, that of the checkpoint.
        gradients: Backpropagate the language-model loss or, if the model has none, a random
            direction. Skipping this saves time and memory.
    """
    as_count(tokens, "--tokens", 1)
    if context is not None:
        as_count(context, "--context", 4)
    if output is not None:
        input_paths = [] if text is None else [text]
        check_output_path(output, [".json", ".html"], name="--output", input_paths=input_paths)

    passage = read_sample_text() if text is None else read_text(text)
    torch_device = get_device(device)
    console = Console(stderr=True, markup=False, highlight=False)
    with console.status("Loading the model"):
        pretrained = load_pretrained(model, dtype)
        pretrained.model.to(torch_device)
        batches, is_complete = build_text_batches(pretrained, passage, tokens, context)
    if not is_complete:
        console.print(f"Reading the first {tokens:,} tokens of the text; --tokens sets how many.")
    labeled_batches = add_labels(pretrained, batches) if gradients else []
    with suppress_logging():
        report = inspection.inspect(
            pretrained.model,
            track(labeled_batches or batches, "Inspecting", console=console, transient=True),
            loss=get_loss if labeled_batches else None,
            gradients=gradients,
        )
    report = msgspec.structs.replace(report, model=get_model_name(model, pretrained.model))
    try:
        if output is not None:
            report.save(output)  # First, so that a closed pipe does not lose the report.
    finally:
        print(report, flush=True)
    if output is not None and output.suffix.lower() == ".html":
        console.print(f"\nSaved {output}. Open it in a browser.", soft_wrap=True)
    elif output is not None:
        console.print(f"\nSaved. To open it in the lab: bendlab {output}", soft_wrap=True)
