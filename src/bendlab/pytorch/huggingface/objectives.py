"""Labels that make a language model return its own loss."""

from typing import Any

import torch
from torch import Tensor
lazy from transformers.models.auto import modeling_auto

from bendlab.pytorch.huggingface.loading import PretrainedModel

_IGNORED_LABEL = -100
_MASK_INTERVAL = 7
"""Every seventh token is masked, which is close to the 15% of BERT's training."""


def add_labels(pretrained: PretrainedModel, batches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add the labels of a model's language-modeling objective to batches of text.

    A causal model predicts each next token, an encoder-decoder model reproduces its input, and a
    masked model predicts every seventh token, which is masked.

    Args:
        pretrained: The model and its tokenizer.
        batches: The keyword arguments of each call, without padding.

    Returns:
        The batches that are long enough to have a token to predict, with `labels`. The list is
        empty if the model has no language-modeling head.
    """
    class_name = type(pretrained.model).__name__
    is_seq2seq = class_name in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.values()
    is_causal = class_name in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
    is_masked = class_name in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.values()
    labeled_batches = []
    for batch in batches:
        token_ids = batch["input_ids"]
        inputs = {name: value for name, value in batch.items() if name != "logits_to_keep"}
        if is_seq2seq or (is_causal and not is_masked and token_ids.shape[1] > 1):
            labeled_batches.append(inputs | {"labels": token_ids})
        elif is_masked and pretrained.tokenizer.mask_token_id is not None:
            is_target = _select_masked_tokens(token_ids, pretrained.tokenizer.all_special_ids)
            if is_target.any():
                mask_id = pretrained.tokenizer.mask_token_id
                inputs["input_ids"] = token_ids.masked_fill(is_target, mask_id)
                inputs["labels"] = token_ids.masked_fill(~is_target, _IGNORED_LABEL)
                labeled_batches.append(inputs)
    return labeled_batches


def get_loss(output: Any) -> Any:
    """Return the loss of a model that was called with labels."""
    return output.loss


def _select_masked_tokens(token_ids: Tensor, special_ids: list[int]) -> Tensor:
    is_ordinary = ~torch.isin(token_ids, token_ids.new_tensor(special_ids))
    return is_ordinary & (is_ordinary.cumsum(dim=1) % _MASK_INTERVAL == _MASK_INTERVAL // 2)
