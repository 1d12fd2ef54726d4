"""`bl.block` on models with adapters, device hooks, half precision or Gemma 3n's extra layers."""

import copy

import accelerate
import numpy as np
import peft
import pytest
import torch
from tiny_models import DECODER_CONFIG, TEXT, build_tiny_model, build_word_tokenizer

import bendlab as bl


def extract_block(model, layer=1):
    return bl.block(model, layer, TEXT, tokenizer=build_word_tokenizer()).block


def assert_same_block(block, expected):
    assert block.units == expected.units
    for name in ("states", "weight", "readout"):
        np.testing.assert_allclose(getattr(block, name), getattr(expected, name), atol=2e-3)


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_lora_block_matches_merged_model(family, use_dora):
    config = peft.LoraConfig(
        r=2,
        target_modules="all-linear",
        init_lora_weights=False,
        use_dora=use_dora,
        fan_in_fan_out=family == "gpt2",
    )
    model = peft.get_peft_model(build_tiny_model(family), config).eval()
    merged = copy.deepcopy(model).merge_and_unload()
    assert_same_block(extract_block(model), extract_block(merged))
    assert not any("forward" in vars(module) for module in model.modules())


def test_block_with_device_hooks_matches_plain_model():
    device_map = dict.fromkeys(["embed_tokens", "layers", "norm", "rotary_emb"], "cpu")
    model = accelerate.dispatch_model(build_tiny_model("llama"), device_map, force_hooks=True)
    assert_same_block(extract_block(model), extract_block(build_tiny_model("llama")))


def test_gemma_3n_block_is_its_mlp():
    model = build_tiny_model(
        "gemma3n_text",
        **DECODER_CONFIG,
        vocab_size_per_layer_input=40,
        hidden_size_per_layer_input=8,
        laurel_rank=4,
        num_kv_shared_layers=0,
        activation_sparsity_pattern=[0.95, 0.0],
        layer_types=["sliding_attention", "full_attention"],
    )
    states = []
    norm = model.layers[1].pre_feedforward_layernorm
    norm.register_forward_pre_hook(lambda _, args: states.append(args[0]))
    block = extract_block(model)
    assert (len(block.weight), block.gate is not None) == (48, True)
    token_states = states[0][0, [token.position for token in block.tokens]]
    np.testing.assert_allclose(block.states @ block.states.T, token_states @ token_states.T, 1e-3)
    with pytest.raises(bl.InputError, match="activation sparsity"):
        extract_block(model, 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_checkpoint_keeps_its_dtype(tmp_path, dtype):
    model = build_tiny_model("gpt2").to(dtype)
    model.save_pretrained(tmp_path)
    build_word_tokenizer().save_pretrained(tmp_path)
    assert_same_block(bl.block(tmp_path, 1, TEXT).block, extract_block(model))
