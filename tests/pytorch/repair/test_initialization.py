"""Deep models that stay at chance train after a data-dependent initialization."""

import pytest
import torch
import transformers
from repair_models import (
    Custom,
    assert_state_equal,
    build_clusters,
    build_mlp,
    build_resnet,
    build_swiglu,
    copy_state,
    train_model,
)
from tiny_models import VOCABULARY_SIZE, build_tiny_model
from torch import nn

from bendlab import InputError, initialize_weights

DEEP_MODELS = {
    "relu": lambda: build_mlp(nn.ReLU, depth=20),
    "gelu": lambda: build_mlp(nn.GELU, depth=20),
    "tanh": lambda: build_mlp(nn.Tanh, depth=20),
    "swiglu": lambda: nn.Sequential(
        build_swiglu(16, 32), *(build_swiglu(32, 32) for _ in range(5)), nn.Linear(32, 10)
    ),
}


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def compute_rms(tensor):
    return float(tensor.detach().square().mean().sqrt())


@pytest.mark.parametrize("name", DEEP_MODELS)
def test_deep_model_leaves_chance(name):
    inputs, labels = build_clusters()
    model = DEEP_MODELS[name]()
    optimizer = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9)
    assert train_model(model, optimizer, inputs, labels, 150) < 0.2
    initialize_weights(model, inputs)
    optimizer = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9)
    assert train_model(model, optimizer, inputs, labels, 150) > 0.9


def test_layers_are_orthogonal_with_unit_outputs_over_small_batches():
    inputs = 1000 * build_clusters(128)[0]
    model = build_mlp(depth=3)
    nn.init.constant_(model[2].weight, torch.nan)
    initialize_weights(model, iter(inputs.split(50)))
    for index in (0, 2, 4):
        assert compute_rms(model[: index + 1](inputs)) == pytest.approx(1, rel=1e-4)
        singular_values = torch.linalg.svdvals(model[index].weight.detach())
        assert float(singular_values.max() / singular_values.min()) == pytest.approx(1, rel=1e-4)


def test_residual_stream_stays_bounded():
    inputs = 0.1 * build_clusters()[0]
    blocks = [
        Custom(lambda m, x: x + m.b(m.a(x).relu()), a=nn.Linear(16, 32), b=nn.Linear(32, 16))
        for _ in range(12)
    ]
    model = nn.Sequential(*blocks)
    initialize_weights(model, inputs)
    assert compute_rms(model[0](inputs) - inputs) == pytest.approx(
        compute_rms(inputs) / 12**0.5, rel=1e-4
    )
    assert 1 < compute_rms(model(inputs)) / compute_rms(inputs) < 2.5


def test_resnet_branches_are_scaled_in_their_last_norm():
    model = build_resnet()
    images = 5 * torch.randn(64, 3, 8, 8) + 3
    initialize_weights(model, images)
    assert model.training
    torch.testing.assert_close(model[3].bn2.weight.detach(), torch.full((12,), 0.5**0.5))
    assert (model[3].shortcut[1].weight == 1).all()
    expected = model.eval()(images)
    torch.testing.assert_close(model.train()(images), expected, rtol=1e-3, atol=1e-3)


def test_repeated_layer_keeps_the_signal():
    inputs, _ = build_clusters()
    layer = nn.Linear(16, 16)
    model = nn.Sequential(*[layer, nn.ReLU()] * 12, layer)
    assert initialize_weights(model, inputs).weights == ["0.weight"]
    assert compute_rms(model(inputs)) == pytest.approx(1, rel=0.01)


def test_frozen_layer_is_named_and_unchanged():
    model = build_mlp()
    model[2].requires_grad_(False)
    state = copy_state(model[2])
    summary = initialize_weights(model, build_clusters())
    assert summary.skipped == [("2.weight", "frozen", ())]
    assert_state_equal(model[2], state)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_language_model_keeps_its_tied_embedding_and_trains(family):
    config = build_tiny_model(family).config
    config.tie_word_embeddings = True
    model = transformers.AutoModelForCausalLM.from_config(config)
    embedding = model.get_input_embeddings().weight.clone()
    tokens = (torch.arange(16) + torch.arange(16)[:, None]) % VOCABULARY_SIZE
    batch = {"input_ids": tokens, "labels": tokens}
    summary = initialize_weights(model, batch)
    assert "Scaled down 4 residual branch outputs" in summary.title
    assert "tied to a weight of `embedding`" in str(summary)
    assert torch.equal(model.lm_head.weight, embedding)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(25):
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
    assert loss < 1


def test_non_finite_data_leaves_the_model_unchanged():
    model = build_mlp()
    state = copy_state(model)
    with pytest.raises(InputError, match=r"finite values at 0\.weight"):
        initialize_weights(model, torch.full((8, 16), torch.inf))
    assert_state_equal(model, state)
