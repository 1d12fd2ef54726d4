"""A pruned copy is smaller, and computes the same outputs on the data."""

import pytest
import torch
import transformers
from repair_models import (
    CASES,
    UNSUPPORTED_CASES,
    Custom,
    assert_state_equal,
    build_mlp,
    copy_state,
    silence_units,
)
from tiny_models import VOCABULARY_SIZE, build_tiny_model
from torch import nn

from bendlab import InputError, prune_units


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("case", CASES)
def test_pruned_copy_matches_and_trains(case, capsys):
    build_case, unit_count = CASES[case]
    model, inputs = build_case()
    state = copy_state(model)
    pruned = prune_units(model, iter(inputs.chunk(2)))
    text = capsys.readouterr().out
    assert f"Removed {unit_count} units: {count_parameters(model):,} parameters became " in text
    assert "does not mean dead" in text
    assert_state_equal(model, state)
    assert model.training and pruned.training
    assert count_parameters(pruned) < count_parameters(model)
    torch.testing.assert_close(pruned.eval()(inputs), model.eval()(inputs), rtol=1e-4, atol=1e-5)

    optimizer = torch.optim.Adam(pruned.parameters(), 1e-3)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = pruned(inputs).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    assert pruned.train()(inputs).shape == (len(inputs), 10)


@pytest.mark.parametrize("case", UNSUPPORTED_CASES)
def test_unsupported_units_are_named_and_kept(case, capsys):
    build_case, reason = UNSUPPORTED_CASES[case]
    model, inputs = build_case()
    pruned = prune_units(model, inputs)
    text = capsys.readouterr().out
    assert "Skipped 2 units" in text
    assert reason in text
    assert pruned is not model
    assert_state_equal(pruned, copy_state(model))


def test_fixed_width_skips_only_its_site(capsys):
    model = Custom(
        lambda m, x: m.c(m.b(m.a(x).relu().view(-1, 8)).relu()),
        a=nn.Linear(4, 8),
        b=nn.Linear(8, 8),
        c=nn.Linear(8, 2),
    )
    silence_units(model.a, [0])
    silence_units(model.b, slice(None), 1)
    silence_units(model.b, [1, 2])
    pruned = prune_units(model, torch.randn(64, 4))
    assert (pruned.b.in_features, pruned.b.out_features, pruned.c.in_features) == (8, 6, 6)
    assert "does not run at a smaller width" in capsys.readouterr().out


def test_unit_that_fires_in_the_last_batch_is_kept():
    model = build_mlp(depth=1)
    silence_units(model[0], [0, 1], -20)
    outlier = 200 * model[0].weight[:1].detach()
    with torch.no_grad():
        model[0].weight[1] = 0
    assert prune_units(model, [torch.randn(256, 16), outlier])[0].out_features == 31


def test_silent_layer_keeps_one_unit():
    model = build_mlp(depth=1)
    silence_units(model[0], slice(None))
    assert prune_units(model, torch.randn(8, 16))[0].out_features == 1


def test_units_of_layer_norm_are_kept(capsys):
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2))
    silence_units(model[1], [3])
    assert prune_units(model, torch.randn(256, 4))[0].out_features == 8
    assert "the norm of 1.weight" in capsys.readouterr().out


def test_copy_that_calls_the_original_is_refused():
    layers = build_mlp()
    with pytest.raises(InputError, match=r"still uses the original's layers\.0\.weight"):
        prune_units(Custom(lambda _, x: layers(x), layers=layers), torch.randn(8, 16))


@pytest.mark.parametrize(
    ("family", "path"),
    [
        ("gpt2", "h.1.mlp.c_fc"),
        ("bert", "encoder.layer.1.intermediate.dense"),
        ("opt", "decoder.layers.1.fc1"),
        ("llama", "layers.1.mlp.gate_proj"),
        ("phi3", "layers.1.mlp.gate_up_proj"),
    ],
)
def test_transformer_feed_forward_units_are_removed(family, path):
    model = build_tiny_model(family)
    layer = model.get_submodule(path)
    if layer.bias is None:
        layer.bias = nn.Parameter(torch.zeros(len(layer.weight)))
    silence_units(layer, [0, 7, 9])
    batch = {"input_ids": torch.randint(1, VOCABULARY_SIZE, (8, 16))}
    pruned = prune_units(model, batch)
    removed_count = len(layer.bias) - len(pruned.get_submodule(path).bias)
    assert removed_count >= (6 if family == "phi3" else 3)
    torch.testing.assert_close(pruned(**batch)[0], model(**batch)[0], rtol=1e-4, atol=1e-4)


def test_transformers_resnet_is_pruned():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config)
    images = torch.randn(16, 3, 32, 32)
    for _ in range(30):  # Sets the running statistics.
        model(images)
    path = "resnet.encoder.stages.1.layers.0.layer.1.normalization"
    silence_units(model.get_submodule(path), [2, 3])
    pruned = prune_units(model.eval(), images)
    assert pruned.get_submodule(path).num_features == 6
    torch.testing.assert_close(pruned(images).logits, model(images).logits)
