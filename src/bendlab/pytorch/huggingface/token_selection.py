"""Selection of the tokens that define a block's planes."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import torch

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.limits import require_at_most
from bendlab.engine.types import Array
from bendlab.lab.model.block import MAX_TOKENS, Token
from bendlab.pytorch.huggingface.loading import PretrainedModel

_MAX_SEQUENCE_LENGTH = 512
_MAX_CHARACTER_COUNT = 100 * _MAX_SEQUENCE_LENGTH
_MAX_NORM_TO_MEDIAN_RATIO = 5
_MIN_LONG_WORD_LENGTH = 6
_CONTEXT_RADIUS = 5
_MAX_LABEL_LENGTH = 200
_MAX_SUGGESTION_COUNT = 4


def encode_text(pretrained: PretrainedModel, text: str) -> torch.Tensor:
    """Tokenize the start of a text.

    Args:
        pretrained: The model and its tokenizer.
        text: The text, which is truncated to 512 tokens or the model's context length.

    Returns:
        Token IDs of shape (1, tokens).

    Raises:
        InputError: If `text` has fewer than four tokens.
    """
    max_length = min(_MAX_SEQUENCE_LENGTH, pretrained.context_length)
    prefix = text[:_MAX_CHARACTER_COUNT]
    token_ids = pretrained.tokenizer(prefix, truncation=True, max_length=max_length)["input_ids"]
    if len(token_ids) < 4:
        raise InputError(f"Expected a text of at least four tokens, got {len(token_ids)}.")
    return torch.tensor([token_ids])


def select_tokens(
    tokenizer: Any, token_ids: list[int], states: Array, requested: Iterable[str | int]
) -> tuple[Token, ...]:
    """Select up to `MAX_TOKENS` tokens of a sequence.

    Args:
        tokenizer: The tokenizer that produced `token_ids`.
        token_ids: The sequence.
        states: The block's input at each token, shape (tokens, width).
        requested: Words or positions that must be selected.

    Returns:
        The `requested` tokens, and then evenly spaced ones, preferably distinct whole words.

    Raises:
        InputError: If `requested` is too long or names a token that is not in the sequence, or
            if fewer than three tokens are usable.
    """
    texts = [tokenizer.decode([token_id]).strip() for token_id in token_ids]
    is_collection = isinstance(requested, Iterable) and not isinstance(requested, str)
    requests: list[object] = list(requested) if is_collection else [requested]
    require_at_most(len(requests), MAX_TOKENS, "tokens to choose among")
    selected: list[int] = []
    for request in requests:
        selected.append(_find_position(request, texts, selected))

    usable = _find_usable_positions(tokenizer, token_ids, states)
    words = [
        position
        for position in usable
        if _is_whole_word(tokenizer, token_ids, position, texts[position])
    ]
    long_words = [position for position in words if len(texts[position]) >= _MIN_LONG_WORD_LENGTH]
    for candidates in (long_words, words, usable):
        distinct = _remove_duplicate_texts(candidates, texts, selected)
        selected += _sample_evenly(distinct, MAX_TOKENS - len(selected))
    remaining = [position for position in usable if position not in selected]
    selected += _sample_evenly(remaining, MAX_TOKENS - len(selected))

    if len(selected) < 3:
        raise InputError(
            f"Expected three ordinary tokens after the first, got {len(selected)}. Give more text."
        )
    return tuple(_create_token(tokenizer, token_ids, position) for position in selected)


def _find_usable_positions(tokenizer: Any, token_ids: list[int], states: Array) -> list[int]:
    # Token 0, and sometimes another, has an outlying norm that would dominate any plane.
    norms = np.linalg.norm(states, axis=1)
    max_norm = _MAX_NORM_TO_MEDIAN_RATIO * np.median(norms)
    special_ids = set(tokenizer.all_special_ids)
    return [
        position
        for position in range(1, len(token_ids))
        if token_ids[position] not in special_ids and norms[position] <= max_norm
    ]


def _remove_duplicate_texts(
    candidates: list[int], texts: list[str], selected: list[int]
) -> list[int]:
    """Return the first candidate with each text that is not yet selected, ignoring case."""
    seen_texts = {texts[position].lower() for position in selected}
    distinct = []
    for position in candidates:
        text = texts[position].lower()
        if text not in seen_texts:
            seen_texts.add(text)
            distinct.append(position)
    return distinct


def _sample_evenly(positions: list[int], max_count: int) -> list[int]:
    indices = np.linspace(0, len(positions) - 1, min(len(positions), max_count))
    return [positions[round(index)] for index in indices]


def _create_token(tokenizer: Any, token_ids: list[int], position: int) -> Token:
    decoded = tokenizer.decode([token_ids[position]])
    text = decoded.strip() or repr(decoded)
    context_ids = token_ids[max(0, position - _CONTEXT_RADIUS) : position + _CONTEXT_RADIUS + 1]
    context = " ".join(tokenizer.decode(context_ids).split())
    return Token(text[:_MAX_LABEL_LENGTH], position, context[:_MAX_LABEL_LENGTH])


def _find_position(request: object, texts: list[str], selected: list[int]) -> int:
    """Return the unselected position that `request` names, by number or by text."""
    last_position = len(texts) - 1
    available = [position for position in range(1, len(texts)) if position not in selected]
    if isinstance(request, Integral):
        if int(request) not in available:
            raise InputError(
                f"Expected different positions from 1 to {last_position}, got {request}. "
                "Token 0 is excluded, because its norm can be far larger than the others."
            )
        return int(request)

    word = str(request).strip()
    matches = [position for position in available if texts[position] == word]
    matches += [position for position in available if texts[position].lower() == word.lower()]
    if matches:
        return matches[0]

    message = f"{format_value(request)} is not among tokens 1 to {last_position}."
    available_texts = {texts[position] for position in available}
    subwords = [text for text in available_texts if len(text) > 1 and text.lower() in word.lower()]
    if subwords:
        suggestions = sorted(subwords, key=len, reverse=True)[:_MAX_SUGGESTION_COUNT]
        message += f" Parts of it are: {format_value(suggestions)}."
    raise InputError(message)


def _is_whole_word(tokenizer: Any, token_ids: list[int], position: int, text: str) -> bool:
    if not text.isalpha():
        return False
    context = tokenizer.decode(token_ids[position - 1 : position + 2])
    words = "".join(character if character.isalnum() else " " for character in context).split()
    return text in words
