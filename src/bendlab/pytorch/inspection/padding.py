"""Determines which positions of a batch are real tokens, and which are padding."""

import inspect
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

_KEY_PADDING_MASK_NAMES = ("src_key_padding_mask", "tgt_key_padding_mask", "key_padding_mask")
_AMBIGUOUS_MASK_NAMES = ("padding_mask", "pad_mask", "mask")
_MASK_NAMES = ("attention_mask", *_KEY_PADDING_MASK_NAMES, *_AMBIGUOUS_MASK_NAMES)
_ENCODER_OUTPUT_NAMES = ("encoder_hidden_states", "memory")
_ARGUMENT_NAMES = frozenset((*_MASK_NAMES, *_ENCODER_OUTPUT_NAMES, "labels"))
_IGNORE_INDEX = -100

MaskPolarity = Literal["real", "padding"]


class Padding(NamedTuple):
    """What is known about the padding inside a call of a module.

    Attributes:
        token_mask: Shape (sequences, tokens), True at real tokens; None if there is no mask.
        is_decoder: Whether the call is inside a decoder that attends to an encoder's output.
        is_time_first: Whether tensors have shape (tokens, sequences, ...).
        polarity: What True marks in a mask with an ambiguous name, if the user has stated it.
        labels: The batch's labels, which mark a decoder's padding if it has no mask.
        ambiguous_name: The name of the mask in `token_mask`, if its polarity is unknown.
        mask_cache: The interpretation of each mask in this pass. Every layer receives the same
            mask, and reading it makes the host wait for an accelerator.
    """

    token_mask: Tensor | None = None
    is_decoder: bool = False
    is_time_first: bool = False
    polarity: MaskPolarity | None = None
    labels: Tensor | None = None
    ambiguous_name: str | None = None
    mask_cache: dict[tuple[object, ...], tuple[object, Padding | None]] | None = None

    def enter_module(
        self, module: Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Padding:
        """Derive the padding inside a call from the padding of its caller.

        Args:
            module: The module that is called.
            args: The call's positional arguments.
            kwargs: The call's keyword arguments.

        Returns:
            The padding that the call's masks or labels mark, or else the caller's.
        """
        arguments = _bind_arguments(module, args, kwargs)
        if not arguments:
            return self
        padding = self
        inputs = [*args, *kwargs.values()]
        labels = arguments.get("labels")
        if isinstance(labels, Tensor):
            padding = padding._replace(labels=labels)
            if padding.token_mask is None and _is_causal_language_model(module):
                token_mask = _infer_mask_from_labels(labels)
                # Real tokens can also be excluded from the loss, but their values vary.
                if token_mask is not None and _is_constant_where(~token_mask, inputs):
                    padding = padding._replace(token_mask=token_mask)

        has_encoder_output = any(arguments.get(name) is not None for name in _ENCODER_OUTPUT_NAMES)
        if has_encoder_output and not self.is_decoder:
            # The encoder's mask does not apply to the decoder's tokens.
            token_mask = None
            if "encoder_hidden_states" in arguments:
                token_mask = _infer_mask_from_labels(padding.labels)
            padding = padding._replace(token_mask=token_mask, is_decoder=True, ambiguous_name=None)

        attention = getattr(module, "self_attn", None)
        if isinstance(attention, torch.nn.MultiheadAttention):
            padding = padding._replace(is_time_first=not attention.batch_first)
        for name in _MASK_NAMES:
            masked = padding._apply_mask(name, arguments.get(name), inputs)
            if masked is not None:
                return masked
        return padding

    def find_token_indices(self, row_shape: tuple[int, ...]) -> Tensor | None:
        """Find the real tokens among a site's rows.

        Args:
            row_shape: The shape of the site's tensors without their unit axis.

        Returns:
            Flat indices into `row_shape`, ordered by sequence and then by token. None if there is
            no mask, or if it does not fit `row_shape`.
        """
        if self.token_mask is None:
            return None
        sequence_count, token_count = self.token_mask.shape
        is_transposed = row_shape == (token_count, sequence_count) and (
            self.is_time_first or token_count != sequence_count
        )
        is_batch_first = row_shape[:2] == (sequence_count, token_count)
        is_flattened = row_shape == (sequence_count * token_count,)
        if not (is_transposed or is_batch_first or is_flattened):
            return None
        indices = torch.arange(math.prod(row_shape), device=self.token_mask.device)
        if is_transposed:
            indices = indices.view(row_shape).T
        else:
            indices = indices.view(sequence_count, token_count, -1)
        return indices[self.token_mask].flatten()

    def _apply_mask(self, name: str, mask: object, inputs: list[Any]) -> Padding | None:
        """Return the padding that `mask` marks, or None if it is not a padding mask."""
        if not isinstance(mask, Tensor) or mask.ndim != 2 or not mask.numel():
            return None
        if self.mask_cache is None or mask.is_inference():
            return self._interpret_mask(name, mask, inputs)
        known_mask = self.token_mask if name in _AMBIGUOUS_MASK_NAMES else None
        key = (name, id(mask), mask._version, id(known_mask))
        if key not in self.mask_cache:  # Each entry keeps its tensors alive, so no ID is reused.
            self.mask_cache[key] = ((mask, known_mask), self._interpret_mask(name, mask, inputs))
        _, masked = self.mask_cache[key]
        if masked is None:
            return None
        return self._replace(token_mask=masked.token_mask, ambiguous_name=masked.ambiguous_name)

    def _interpret_mask(self, name: str, mask: Tensor, inputs: list[Any]) -> Padding | None:
        is_set = mask != 0
        is_additive = mask.is_floating_point() and bool((mask < 0).any())
        if name not in _AMBIGUOUS_MASK_NAMES:
            marks_padding = is_additive or name in _KEY_PADDING_MASK_NAMES
            return self._replace(
                token_mask=~is_set if marks_padding else is_set, ambiguous_name=None
            )

        is_square = mask.shape[0] == mask.shape[1]
        if name == "mask" and is_square and (is_additive or _is_causal_mask(is_set)):
            return None
        if self.token_mask is not None and not self.ambiguous_name:
            known_mask = self.token_mask.to(is_set.device)
            if known_mask.equal(is_set) or known_mask.equal(~is_set):
                return self
        polarity = "padding" if is_additive else self.polarity
        if polarity is None:
            # A row of a padding mask is at most two runs, so it has at most one transition.
            transition_counts = (is_set[:, 1:] != is_set[:, :-1]).sum(dim=1)
            if transition_counts.max() > 1:
                return None
            polarity = _infer_polarity(is_set, inputs)
        return self._replace(
            token_mask=~is_set if polarity == "padding" else is_set,
            ambiguous_name=None if polarity else name,
        )


def _bind_arguments(
    module: Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments of a call whose names are in `_ARGUMENT_NAMES`."""
    arguments = {name: kwargs[name] for name in _ARGUMENT_NAMES.intersection(kwargs)}
    if len(args) > 1:
        for name, position in _find_argument_positions(type(module).forward):
            if position < len(args):
                arguments.setdefault(name, args[position])
    return arguments


@lru_cache(maxsize=1024)
def _find_argument_positions(forward: Any) -> tuple[tuple[str, int], ...]:
    """Return the name and position of each positional parameter that is in `_ARGUMENT_NAMES`."""
    try:
        parameters = list(inspect.signature(forward).parameters.values())[1:]
    except TypeError, ValueError:
        return ()
    return tuple(
        (parameter.name, position)
        for position, parameter in enumerate(parameters)
        if parameter.name in _ARGUMENT_NAMES and parameter.kind is not parameter.KEYWORD_ONLY
    )


def _is_causal_language_model(module: Module) -> bool:
    config = getattr(module, "config", None)
    return hasattr(module, "generate") and getattr(config, "is_encoder_decoder", None) is False


def _infer_mask_from_labels(labels: Tensor | None) -> Tensor | None:
    """Return a mask of the positions up to each row's last label, or None if no row ends in -100.

    Earlier positions with -100, such as a prompt's, are real: later tokens attend to them.
    """
    if labels is None or labels.ndim != 2 or labels.is_floating_point():
        return None
    remaining_label_counts = (labels != _IGNORE_INDEX).flip(1).cumsum(1).flip(1)
    token_mask = remaining_label_counts > 0
    return token_mask if token_mask.any() and not token_mask.all() else None


def _is_causal_mask(square_mask: Tensor) -> bool:
    lower_triangle = torch.ones_like(square_mask).tril()
    return square_mask.equal(lower_triangle) or square_mask.equal(~lower_triangle)


def _infer_polarity(mask: Tensor, inputs: list[Any]) -> MaskPolarity | None:
    """Return what True marks in `mask`, or None if the batch does not show it.

    Position is no evidence, since padding can be left or right. Padding repeats one value where
    real tokens vary, and a row with no padding is far more common than a row with no tokens.
    """
    if min(mask.sum(), (~mask).sum()) > 1:
        is_constant_where_true = _is_constant_where(mask, inputs)
        if is_constant_where_true != _is_constant_where(~mask, inputs):
            return "padding" if is_constant_where_true else "real"
    has_true_row = bool(mask.all(dim=1).any())
    has_false_row = bool((~mask).all(dim=1).any())
    if has_true_row != has_false_row:
        return "real" if has_true_row else "padding"
    return None


def _is_constant_where(mask: Tensor, inputs: list[Any]) -> bool:
    """Whether the first input of shape (sequences, tokens, ...) has one value where `mask`."""
    for value in inputs:
        if isinstance(value, Tensor) and not value.is_nested and value.shape[:2] == mask.shape:
            if value.ndim == 2 and ((value == 0) | (value == 1)).all():
                continue  # This input is itself a mask.
            rows = value[mask.to(value.device)]
            return bool((rows == rows[:1]).all())
    return False
