"""Hugging Face models: small random ones of many families, and four pretrained ones."""

import pytest
import torch

import bendlab as bl
from bendlab.pytorch.huggingface.loading import load_pretrained
from bendlab.pytorch.huggingface.text_batches import build_text_batches

transformers = pytest.importorskip("transformers")

BASE_OPTIONS = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 50,
}
DECODER_OPTIONS = {"intermediate_size": 24, "num_key_value_heads": 2, "pad_token_id": 0}
LENGTHS = torch.tensor([5, 2, 4])
TEXT = "The river bends twice before it meets the sea, and 17 boats wait there for the tide. " * 20


@pytest.mark.parametrize(
    ("family", "options", "activation"),
    [
        ("gpt2", {"n_inner": 24}, "gelu"),
        ("llama", DECODER_OPTIONS, "swiglu"),
        ("phi3", DECODER_OPTIONS, "swiglu"),
        ("gemma", DECODER_OPTIONS, "geglu"),
        ("nemotron", DECODER_OPTIONS, "relu2"),
        ("opt", {"ffn_dim": 24, "word_embed_proj_dim": 16}, "relu"),
        ("distilbert", {"hidden_dim": 24}, "gelu_exact"),
    ],
)
def test_family_has_one_site_per_layer_and_excludes_padding(family, options, activation):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **BASE_OPTIONS, **options)
    model = transformers.AutoModel.from_config(config)
    token_ids = torch.randint(3, 50, (3, 5))
    mask = (torch.arange(5) < LENGTHS[:, None]).long()
    padded = bl.inspect(model, {"input_ids": token_ids, "attention_mask": mask})
    unpadded = bl.inspect(
        model, [row[None, :length] for row, length in zip(token_ids, LENGTHS, strict=True)]
    )
    assert [(site.activation, site.units) for site in padded.sites] == [(activation, 24)] * 2
    assert (padded.samples, padded.padding, padded.unseen) == (11, 4, [])
    for site, expected in zip(padded.sites, unpadded.sites, strict=True):
        assert site.activity == expected.activity
        assert site.mean == pytest.approx(expected.mean, abs=1e-6)


def test_in_place_cache_is_disabled_for_gradients():
    model = transformers.RwkvForCausalLM(transformers.RwkvConfig(**BASE_OPTIONS))
    token_ids = torch.randint(50, (3, 5))
    batch = {"input_ids": token_ids, "labels": token_ids}
    report = bl.inspect(model, batch, loss=lambda output: output.loss)
    assert all(site.gradient for site in report.sites)
    assert [site.activity for site in report.sites] == [
        site.activity for site in bl.inspect(model, batch).sites
    ]
    with pytest.raises(bl.InputError, match="use_cache=False"):
        bl.inspect(model, batch | {"use_cache": True}, loss=lambda output: output.loss)


def test_grouped_experts_are_listed_as_unanalyzed():
    config = transformers.MixtralConfig(**BASE_OPTIONS, **DECODER_OPTIONS, num_local_experts=4)
    report = bl.inspect(transformers.MixtralModel(config), torch.randint(50, (3, 5)))
    assert "experts" in report.unseen[0].reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "activation", "site_count", "unit_count"),
    [
        ("t5-small", "relu", 12, 2048),
        ("distilgpt2", "gelu", 6, 3072),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "swiglu", 30, 1536),
    ],
)
def test_pretrained_language_model_sites_match_hooks(name, activation, site_count, unit_count):
    loaded = load_pretrained(name)
    batches, _ = build_text_batches(loaded, TEXT, 256, 128)
    report = bl.inspect(loaded.model, batches)
    assert [(site.activation, site.units) for site in report.sites] == [
        (activation, unit_count)
    ] * site_count
    assert (report.samples, report.unseen) == (256, [])
    outputs = {}
    for site in report.sites:
        module = loaded.model.get_submodule(site.name)
        module.register_forward_hook(lambda module, _, y: outputs.update({module: y}))
    with torch.no_grad():
        loaded.model(**batches[0])
    for site, y in zip(report.sites, outputs.values(), strict=True):
        zero_units = (y.amax((0, 1)) == 0).nonzero().flatten().tolist()
        assert site.silent == (zero_units if activation == "relu" else [])


@pytest.mark.slow
def test_resnet_50_has_29_vanished_filters():
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    report = bl.inspect(model, torch.randn(2, 3, 224, 224))
    assert len(report.sites) == 49
    assert sum(len(site.vanished) for site in report.sites) == 29
    assert all(set(site.vanished) <= set(site.silent) - set(site.dead) for site in report.sites)
