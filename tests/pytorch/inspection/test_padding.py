"""Padding tokens are excluded from every statistic."""

import pytest
import torch
import transformers
from torch import nn

import bendlab as bl

LENGTHS = torch.tensor([4, 2, 1, 3])
TOKEN_MASK = torch.arange(4) < LENGTHS[:, None]


def assert_same_statistics(padded, unpadded):
    assert padded.sites
    for site, expected in zip(padded.sites, unpadded.sites, strict=True):
        assert site.activity == pytest.approx(expected.activity)
        assert site.mean == pytest.approx(expected.mean, abs=1e-6)
        assert site.gradient == pytest.approx(expected.gradient)
        assert site.silent == expected.silent
    assert (padded.samples, padded.padding, padded.unseen) == (10, 6, [])


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(4, 4, 4)


def split_sequences(x):
    return [row[None, :length] for row, length in zip(x, LENGTHS, strict=True)]


class TokenModel(nn.Module):
    def __init__(self, layout="tokens"):
        super().__init__()
        self.layout = layout
        self.layer = nn.Conv1d(4, 4, 1) if layout == "conv" else nn.Linear(4, 4)

    def forward(self, x, mask=None, **masks):
        arranged = {"tokens": x, "flat": x.flatten(0, 1), "conv": x.mT}[self.layout]
        return self.layer(arranged).relu()


@pytest.mark.parametrize("layout", ["tokens", "flat", "conv"])
@pytest.mark.parametrize(
    "masks",
    [
        {"attention_mask": TOKEN_MASK.long()},
        {"attention_mask": torch.where(TOKEN_MASK, 0, -torch.inf)},
        {"key_padding_mask": ~TOKEN_MASK},
        {"mask": TOKEN_MASK},
        {"mask": ~TOKEN_MASK},
    ],
)
def test_mask_conventions_exclude_padding(x, layout, masks):
    model = TokenModel(layout)
    padded = bl.inspect(model, {"x": x, **masks}, loss=torch.sum)
    expected = bl.inspect(model, split_sequences(x), loss=torch.sum)
    assert_same_statistics(padded, expected)


@pytest.mark.parametrize("batch_first", [True, False])
def test_mask_created_in_call_is_read_in_both_layouts(x, batch_first):
    layer = nn.TransformerEncoderLayer(4, 2, 16, batch_first=batch_first)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)

    def apply_layout(x):
        return x if batch_first else x.transpose(0, 1)

    padded = bl.inspect(model, x, call=lambda model, x: model(apply_layout(x), None, ~TOKEN_MASK))
    expected = bl.inspect(model, map(apply_layout, split_sequences(x)))
    assert_same_statistics(padded, expected)
    assert padded.asleep() == expected.asleep()


def test_encoder_mask_is_not_applied_to_decoder(x):
    model = nn.Transformer(4, 2, 1, 1, 16, batch_first=True)

    class EncoderDecoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x, attention_mask):
            return self.model(x, x, src_key_padding_mask=~attention_mask)

    pre_activations = []
    model.decoder.layers[0].linear1.register_forward_hook(
        lambda _, __, z: pre_activations.append(z)
    )
    decoder = bl.inspect(EncoderDecoder(), {"x": x, "attention_mask": TOKEN_MASK}).sites[1]
    assert decoder.activity == (pre_activations[0] > 0).double().mean((0, 1)).tolist()


def test_embedding_padding_index_is_used_without_mask(x):
    model = nn.Sequential(nn.Embedding(9, 4, padding_idx=0), TokenModel())
    ids = torch.randint(1, 9, (4, 4)) * TOKEN_MASK
    assert_same_statistics(bl.inspect(model, ids), bl.inspect(model, split_sequences(ids)))


def test_mask_shape_mismatch_is_listed_as_unanalyzed(x):
    report = bl.inspect(TokenModel(), {"x": x[:, :3], "attention_mask": TOKEN_MASK})
    assert "padding is counted" in report.unseen[0].reason


def make_padded_batch(padding_side):
    """Return inputs of 4 x 6 tokens with no full row, and the mask of their real tokens."""
    torch.manual_seed(0)
    token_mask = torch.arange(6) < LENGTHS[:, None]
    return torch.randn(4, 6, 4), token_mask.flip(1) if padding_side == "left" else token_mask


def assert_measures_real_tokens(model, x, token_mask, report):
    expected = (model(x)[token_mask] > 0).double().mean(0)
    assert report.sites[0].activity == pytest.approx(expected.tolist())
    assert (report.samples, report.padding) == (token_mask.sum(), (~token_mask).sum())


@pytest.mark.parametrize("name", ["mask", "padding_mask", "pad_mask"])
@pytest.mark.parametrize("padding_side", ["left", "right"])
@pytest.mark.parametrize("polarity", ["real", "padding"])
def test_mask_polarity_is_shown_by_data_or_stated(name, padding_side, polarity):
    x, token_mask = make_padded_batch(padding_side)
    model = TokenModel()
    batch = {"x": x, name: token_mask if polarity == "real" else ~token_mask}
    with pytest.raises(bl.InputError, match=f"`{name}`.*mask_polarity"):
        bl.inspect(model, batch)
    assert_measures_real_tokens(
        model, x, token_mask, bl.inspect(model, batch, mask_polarity=polarity)
    )
    x[~token_mask] = 0
    assert_measures_real_tokens(model, x, token_mask, bl.inspect(model, batch))


def test_empty_sequence_does_not_invert_mask():
    x, token_mask = make_padded_batch("left")
    token_mask[0] = False
    x[~token_mask] = 0
    model = TokenModel()
    assert_measures_real_tokens(
        model, x, token_mask, bl.inspect(model, {"x": x, "mask": token_mask})
    )


def test_inner_mask_name_resolves_outer_ambiguity():
    class OuterModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = TokenModel()

        def forward(self, x, mask):
            return self.inner(x, key_padding_mask=mask)

    x, token_mask = make_padded_batch("left")
    model = OuterModel()
    assert_measures_real_tokens(
        model.inner, x, token_mask, bl.inspect(model, {"x": x, "mask": ~token_mask})
    )


def test_invalid_mask_polarity_is_refused(x):
    with pytest.raises(bl.InputError, match="mask_polarity"):
        bl.inspect(TokenModel(), x, mask_polarity=True)


def build_language_model(auto_class, family, **sizes):
    torch.manual_seed(0)
    token_ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(family, vocab_size=40, **token_ids, **sizes)
    config.decoder_start_token_id = 0
    return auto_class.from_config(config).eval()


def assert_same_activity(report, expected):
    assert report.sites
    for site, expected_site in zip(report.sites, expected.sites, strict=True):
        assert site.values == expected_site.values
        assert site.activity == pytest.approx(expected_site.activity)


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("t5", {"d_ff": 24, "num_layers": 1}),
        ("bart", {"encoder_layers": 1, "decoder_layers": 1, "decoder_ffn_dim": 24}),
    ],
)
@pytest.mark.parametrize("source_length", [4, 7])
def test_labels_mark_decoder_padding(family, sizes, source_length):
    model = build_language_model(transformers.AutoModelForSeq2SeqLM, family, d_model=16, **sizes)
    ids = torch.randint(2, 40, (4, source_length))
    labels = torch.randint(2, 40, (4, 4)).masked_fill(~TOKEN_MASK, -100)
    unpadded = [
        {"input_ids": row[None], "attention_mask": torch.ones_like(row[None]), "labels": target}
        for row, target in zip(ids, split_sequences(labels), strict=True)
    ]
    expected = bl.inspect(model, unpadded)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    assert_same_activity(bl.inspect(model, inputs | {"labels": labels}), expected)
    inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
    assert_same_activity(bl.inspect(model, [(inputs, labels)]), expected)


def test_labels_mark_causal_padding_but_not_prompts_or_unmasked_tokens():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = build_language_model(transformers.AutoModelForCausalLM, "gpt2", **sizes)
    ids = torch.randint(2, 40, (4, 4))
    labels = ids.masked_fill(~TOKEN_MASK, -100)
    labels[0, :2] = -100
    padded = bl.inspect(model, {"input_ids": ids.masked_fill(~TOKEN_MASK, 1), "labels": labels})
    assert_same_activity(padded, bl.inspect(model, split_sequences(ids)))
    assert bl.inspect(model, {"input_ids": ids, "labels": labels}).samples == 16
    model = build_language_model(transformers.AutoModelForMaskedLM, "bert", **sizes)
    assert bl.inspect(model, {"input_ids": ids, "labels": labels}).samples == 16
