"""Splitting of a text into batches for a language model."""

import inspect
from itertools import groupby
from typing import Any

import torch

from bendlab.engine.errors import InputError, format_value
from bendlab.pytorch.huggingface.loading import PretrainedModel

_TOKENS_PER_BATCH = 1024
_DEFAULT_SEQUENCE_LENGTH = 128
# Far above any tokenizer's average. It bounds how much of a long file is tokenized.
_MAX_CHARACTERS_PER_TOKEN = 32
# Logits for every position and a key-value cache are expensive, and affect no activation.
_FORWARD_OPTIONS = {"logits_to_keep": 1, "use_cache": False}


def build_text_batches(
    pretrained: PretrainedModel, text: str, max_tokens: int, sequence_length: int | None
) -> tuple[list[dict[str, Any]], bool]:
    """Tokenize the start of a text, and split it into batches without padding.

    Args:
        pretrained: The model and its tokenizer.
        text: The text.
        max_tokens: The maximum total number of tokens, including special tokens.
        sequence_length: The maximum number of tokens in one sequence. None means 128, or the
            model's context length if that is smaller.

    Returns:
        The model's keyword arguments for each batch, and whether the batches cover all of `text`.

    Raises:
        InputError: If `sequence_length` exceeds the context length, or `text` has no tokens.
    """
    context_length = pretrained.context_length
    sequence_length = sequence_length or min(_DEFAULT_SEQUENCE_LENGTH, context_length)
    if sequence_length > context_length:
        raise InputError(
            f"Expected --context to be at most {context_length:,}, got {sequence_length:,}."
        )
    sequence_length = min(sequence_length, max_tokens)

    excerpt = text[: max_tokens * _MAX_CHARACTERS_PER_TOKEN]
    prefix, suffix = _get_special_tokens(pretrained.tokenizer)
    special_count = len(prefix) + len(suffix)
    token_ids = pretrained.tokenizer(excerpt, add_special_tokens=False, verbose=False)["input_ids"]
    chunk_size = max(1, sequence_length - special_count)
    sequences: list[list[int]] = []
    consumed_count = 0
    for start in range(0, len(token_ids), chunk_size):
        remaining_count = max_tokens - start - (len(sequences) + 1) * special_count
        if remaining_count <= 0:
            break
        consumed_count = start + min(chunk_size, remaining_count)
        sequences.append(prefix + token_ids[start:consumed_count] + suffix)
    if not sequences:
        raise InputError("Expected the text to give at least one token, got none.")

    parameters = inspect.signature(pretrained.model.forward).parameters
    options = {name: value for name, value in _FORWARD_OPTIONS.items() if name in parameters}
    batch_size = max(1, _TOKENS_PER_BATCH // sequence_length)
    batches = []
    for _, equal_length_sequences in groupby(sequences, len):
        for batch in torch.split(torch.tensor(list(equal_length_sequences)), batch_size):
            batches.append(pretrained.build_inputs(batch) | options)
    is_complete = consumed_count >= len(token_ids) and len(excerpt) == len(text)
    return batches, is_complete


def get_device(name: str) -> torch.device:
    """Return the device called `name`, after checking that PyTorch can compute on it.

    Raises:
        InputError: If the device is unknown or unavailable.
    """
    try:
        # The copy to the CPU fails for a device that holds no data, such as "meta".
        result = torch.zeros(1, device=name).add(1).cpu()
        return result.to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"Expected a device that PyTorch can use here, got {format_value(name)}."
        ) from error


def _get_special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the IDs that the tokenizer adds before and after each sequence."""
    encoding = tokenizer("a", return_special_tokens_mask=True)
    token_ids = encoding["input_ids"]
    mask = encoding["special_tokens_mask"]
    text_indices = [index for index, is_special in enumerate(mask) if not is_special]
    if not text_indices:
        return token_ids, []
    return token_ids[: text_indices[0]], token_ids[text_indices[-1] + 1 :]
