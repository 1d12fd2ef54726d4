"""Small random transformers of many families, and a tokenizer for one text."""

from typing import NamedTuple

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

TEXT = (
    "The General Public License is a free license for software and other kinds of works . "
    "You may copy , share and modify the software , provided that these freedoms pass on ."
)
VOCABULARY_SIZE = 40
BASE_CONFIG = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
FEED_FORWARD_CONFIG = BASE_CONFIG | {"intermediate_size": 48}
DECODER_CONFIG = FEED_FORWARD_CONFIG | {"num_key_value_heads": 2, "head_dim": 16}
T5_CONFIG = {"d_model": 32, "d_ff": 48, "d_kv": 8, "num_layers": 2, "num_heads": 2}


class ModelFamily(NamedTuple):
    """The description of one family's test model.

    Attributes:
        config: The sizes in its configuration.
        branch_paths: The submodules of layer 1 that compute its feed-forward branch, in order,
            starting with the norm if that belongs to the branch.
    """

    config: dict[str, int]
    branch_paths: list[str]


LLAMA_BRANCH_PATHS = ["layers.1.post_attention_layernorm", "layers.1.mlp"]
T5_BRANCH_PATHS = ["encoder.block.1.layer.1.layer_norm", "encoder.block.1.layer.1.DenseReluDense"]
FAMILIES = {
    "gpt2": ModelFamily(BASE_CONFIG, ["h.1.ln_2", "h.1.mlp"]),
    "t5": ModelFamily(T5_CONFIG, T5_BRANCH_PATHS),
    "mt5": ModelFamily(T5_CONFIG, T5_BRANCH_PATHS),
    "llama": ModelFamily(DECODER_CONFIG, LLAMA_BRANCH_PATHS),
    "qwen3": ModelFamily(DECODER_CONFIG, LLAMA_BRANCH_PATHS),
    "gemma": ModelFamily(DECODER_CONFIG, LLAMA_BRANCH_PATHS),
    "phi3": ModelFamily(DECODER_CONFIG, LLAMA_BRANCH_PATHS),
    "gpt_neox": ModelFamily(FEED_FORWARD_CONFIG, LLAMA_BRANCH_PATHS),
    "gemma2": ModelFamily(DECODER_CONFIG, ["layers.1.pre_feedforward_layernorm", "layers.1.mlp"]),
    "phi": ModelFamily(FEED_FORWARD_CONFIG, ["layers.1.input_layernorm", "layers.1.mlp"]),
    "olmo2": ModelFamily(DECODER_CONFIG, ["layers.1.mlp"]),
    "bloom": ModelFamily(
        BASE_CONFIG,
        [
            "h.1.post_attention_layernorm",
            "h.1.mlp.dense_h_to_4h",
            "h.1.mlp.gelu_impl",
            "h.1.mlp.dense_4h_to_h",
        ],
    ),
    "opt": ModelFamily(
        BASE_CONFIG | {"ffn_dim": 48, "word_embed_proj_dim": 32},
        [
            "decoder.layers.1.final_layer_norm",
            "decoder.layers.1.fc1",
            "decoder.layers.1.activation_fn",
            "decoder.layers.1.fc2",
        ],
    ),
    "bert": ModelFamily(
        FEED_FORWARD_CONFIG, ["encoder.layer.1.intermediate", "encoder.layer.1.output.dense"]
    ),
    "distilbert": ModelFamily(BASE_CONFIG | {"hidden_dim": 48}, ["transformer.layer.1.ffn"]),
}


def build_word_tokenizer():
    """Return a tokenizer with one token for each word of `TEXT`."""
    words = ["[UNK]", *sorted(set(TEXT.split()))]
    vocabulary = {word: token_id for token_id, word in enumerate(words)}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]")


def build_tiny_model(family, **options):
    """Return a seeded model in eval mode. If given, `options` replace the family's config."""
    torch.manual_seed(0)
    special_ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY_SIZE, **special_ids, **(options or FAMILIES[family].config)
    )
    model = transformers.AutoModel.from_config(config).eval()
    # The noise makes biases nonzero and norm gains unequal.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model
