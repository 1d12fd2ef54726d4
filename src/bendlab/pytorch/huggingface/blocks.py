"""Conversion of a language model's feed-forward block to a scene."""

import os
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from torch import nn

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.numerics import ignore_float_errors
from bendlab.lab.model.scene import Scene
from bendlab.lab.views.block.slicing import build_block_scene
from bendlab.pytorch.huggingface.block_projection import project_branch
from bendlab.pytorch.huggingface.feed_forward import (
    extract_branch,
    find_text_layers,
    find_transformer_layers,
)
from bendlab.pytorch.huggingface.loading import (
    PretrainedModel,
    get_model_name,
    load_pretrained,
    read_sample_text,
    read_text,
)
from bendlab.pytorch.huggingface.token_selection import encode_text, select_tokens

_MAX_MODEL_NAME_LENGTH = 120
_MAX_LAYER_PATH_LENGTH = 60


@ignore_float_errors
def block(
    model: str | os.PathLike[str] | nn.Module,
    layer: int,
    text: str | os.PathLike[str] | None = None,
    *,
    tokens: Iterable[str | int] = (),
    tokenizer: Any = None,
) -> Scene:
    """Open a language model's feed-forward block on the plane through three tokens of a text.

    Args:
        model: A name on the Hugging Face Hub, a model directory, or a loaded model.
        layer: The layer's index, through an encoder's layers and then a decoder's, excluding
            vision and audio layers. A negative index counts from the end.
        text: The text itself, or the `Path` of a text file. None uses a built-in sample.
        tokens: Up to eight words or token positions. The first three define the initial plane,
            and words from the text fill the remaining slots.
        tokenizer: The model's tokenizer. Required if `model` is a loaded model.

    Returns:
        A scene in the block view, which opens without the model or PyTorch.

    Raises:
        InputError: If the model cannot be loaded or has no supported block at `layer`, `text` is
            too short, or one of `tokens` is not in it.
        ModuleNotFoundError: If `model` must be loaded and Transformers is not installed.
    """
    content = _resolve_text(text)
    pretrained, model_name = _resolve_model(model, tokenizer)
    if not find_transformer_layers(pretrained.model):
        raise InputError(f"Found no transformer layers in {model_name}.")
    inputs = pretrained.build_inputs(encode_text(pretrained, content))
    layer_paths = find_text_layers(pretrained.model, inputs)
    if not layer_paths:
        raise InputError(f"Found no transformer layers that process text in {model_name}.")
    if not isinstance(layer, Integral) or not -len(layer_paths) <= layer < len(layer_paths):
        raise InputError(
            f"Expected a layer from 0 to {len(layer_paths) - 1}, got {format_value(layer)}."
        )

    layer_path = layer_paths[layer]
    branch = extract_branch(pretrained.model, layer_path, inputs)
    token_ids = inputs["input_ids"]
    if "decoder" in layer_path.split("."):
        token_ids = inputs.get("decoder_input_ids", token_ids)
    if len(branch.states) != token_ids.shape[1]:
        raise InputError(
            f"Expected {layer_path} to process the {token_ids.shape[1]} tokens of the text, got "
            f"{len(branch.states)}. Prompt tuning, which adds virtual tokens, is not supported."
        )
    selected = select_tokens(pretrained.tokenizer, token_ids[0].tolist(), branch.states, tokens)
    name = f"{model_name[:_MAX_MODEL_NAME_LENGTH]}, {layer_path[:_MAX_LAYER_PATH_LENGTH]}"
    return build_block_scene(project_branch(name, branch, selected))


def _resolve_model(
    model: str | os.PathLike[str] | nn.Module, tokenizer: Any
) -> tuple[PretrainedModel, str]:
    """Return the loaded model and its display name."""
    if isinstance(model, nn.Module):
        if tokenizer is None:
            raise InputError("Expected the model's tokenizer too: pass tokenizer=.")
        return PretrainedModel(model, tokenizer), type(model).__name__
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"Expected a model, its name or its directory, got {format_value(model)}.")
    pretrained = load_pretrained(model)
    return pretrained, get_model_name(model, pretrained.model).rpartition("/")[2]


def _resolve_text(text: str | os.PathLike[str] | None) -> str:
    if text is None:
        return read_sample_text()
    if isinstance(text, os.PathLike):
        return read_text(text)
    if not isinstance(text, str):
        raise InputError(f"Expected some text or the Path of a file, got {format_value(text)}.")
    if os.path.isfile(text):  # noqa: PTH113 (a Path raises on text too long for a file name)
        raise InputError(
            f"{format_value(text)} names a file. To read it, pass Path({format_value(text)})."
        )
    return text
