"""`bendlab inspect` backpropagates each kind of model's own loss, and needs no text file."""

import pytest
import torch
import transformers
from tiny_models import FAMILIES, TEXT, VOCABULARY_SIZE, build_word_tokenizer

import bendlab as bl
from bendlab.cli.block import block
from bendlab.cli.inspect import inspect


def save_model(directory, family, model_class, dtype=torch.float32):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY_SIZE, **FAMILIES[family].config
    )
    model = model_class.from_config(config).eval().to(dtype)
    model.save_pretrained(directory)
    tokenizer = build_word_tokenizer()
    tokenizer.add_special_tokens({"mask_token": "[MASK]"})
    tokenizer.save_pretrained(directory)
    return model, tokenizer


def run_command(directory, text=TEXT, **options):
    (directory / "text.txt").write_text(text)
    inspect(str(directory), text=directory / "text.txt", output=directory / "r.json", **options)
    return bl.load(directory / "r.json").report


def test_causal_model_reports_next_token_loss(tmp_path):
    model, tokenizer = save_model(tmp_path, "gpt2", transformers.AutoModelForCausalLM)
    token_ids = torch.tensor(tokenizer(TEXT)["input_ids"])
    # The last token is a sequence of its own, which has nothing to predict.
    report = run_command(tmp_path, context=len(token_ids) - 1)
    logits = model(token_ids[None, :-1]).logits[0]
    expected = torch.nn.functional.cross_entropy(logits[:-1], token_ids[1:-1])
    assert report.loss == pytest.approx(expected.item())
    assert all(site.gradient_norm > 0 for site in report.sites)


def test_masked_model_reports_loss_of_masked_tokens(tmp_path):
    model, tokenizer = save_model(tmp_path, "bert", transformers.AutoModelForMaskedLM)
    token_ids = torch.tensor(tokenizer(TEXT)["input_ids"])
    masked_ids = token_ids.clone()
    masked_ids[2::7] = tokenizer.mask_token_id
    logits = model(masked_ids[None]).logits[0]
    expected = torch.nn.functional.cross_entropy(logits[2::7], token_ids[2::7])
    assert run_command(tmp_path).loss == pytest.approx(expected.item())


def test_model_without_head_gets_random_cotangent_unless_disabled(tmp_path):
    save_model(tmp_path, "gpt2", transformers.AutoModel)
    report = run_command(tmp_path)
    assert report.loss is None
    assert all(site.gradient_norm > 0 for site in report.sites)
    assert all(site.gradient_norm is None for site in run_command(tmp_path, gradients=False).sites)


def test_checkpoint_keeps_its_dtype_unless_one_is_given(tmp_path):
    save_model(tmp_path, "gpt2", transformers.AutoModel, torch.bfloat16)
    for dtype, is_bfloat16 in (("auto", True), ("float32", False)):
        largest = run_command(tmp_path, dtype=dtype).sites[0].largest
        assert (torch.tensor(largest).bfloat16().item() == largest) == is_bfloat16


def test_commands_use_sample_text_by_default(tmp_path, capsys):
    save_model(tmp_path, "gpt2", transformers.AutoModelForCausalLM)
    inspect(str(tmp_path), output=tmp_path / "r.html")
    assert "Open it in a browser" in capsys.readouterr().err
    assert "h.1.mlp.act" in (tmp_path / "r.html").read_text()
    block(str(tmp_path), layer=0, output=tmp_path / "block.json")
    assert len(bl.load(tmp_path / "block.json").block.tokens) == 8
